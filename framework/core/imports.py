"""Imports the modules that confs name. A stored run may be someone else's, and importing runs its code.

So what a stored file names is imported only if this user has trained with that very file, or allows it.
"""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from framework.core.errors import UserError

OWN_PACKAGES = ("framework", "algorithms", "envs")
_TRUSTED_PACKAGES = (*OWN_PACKAGES, "highway_env")

_stored_file: ContextVar[Path | None] = ContextVar("stored_file", default=None)
_is_allowed: ContextVar[bool | None] = ContextVar("is_allowed", default=None)
_imported: set[str] = set()  # by `import_named`


@contextlib.contextmanager
def named_by(stored_file: Path | None) -> Iterator[None]:
    """Within the block, `import_named` works for this stored file, and so checks each module.

    A simulator may import what a setting names by itself, so modules that lie beside the file or in the
    working folder are checked too, whoever imports them.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_stored_file.reset, _stored_file.set(stored_file))
        if not any(isinstance(each, _LocalImports) for each in sys.meta_path):
            sys.meta_path.insert(0, watcher := _LocalImports())
            stack.callback(sys.meta_path.remove, watcher)
        yield


@contextlib.contextmanager
def allowing_imports(is_allowed: bool | None) -> Iterator[None]:
    """Let stored files import any module (True), none (False), or those trained with before (None)."""
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def import_named(module: str) -> ModuleType:
    require_allowed([module])
    if (stored_file := _stored_file.get()) and _is_foreign(module):
        _announce(stored_file, module)
    with named_by(None):  # what the module imports in turn is its own affair
        found = importlib.import_module(module)
    _imported.add(module)
    return found


def import_env_module(module: str) -> ModuleType:
    """Import the module of a 'module:Name-v0', which registers that environment."""
    try:
        return import_named(module)
    except (ImportError, TypeError) as error:  # TypeError: a name that starts with a dot
        raise UserError(
            f"cannot import {module}: {error}. Write the module's name without .py, and keep it in the "
            "working folder or on PYTHONPATH."
        ) from None


def require_allowed(modules: Iterable[str]) -> None:
    """Raise `UserError`, naming them all, if the stored file may not import some of these modules."""
    stored_file, is_allowed = _stored_file.get(), _is_allowed.get()
    if not stored_file or is_allowed:
        return
    refused = [
        _describe(each)
        for each in filter(_is_foreign, modules)
        if is_allowed is False or not all(mark.exists() for mark in _trust_marks(each))
    ]
    if refused:
        reason = (
            "You have not trained with that code as it is now, and importing runs it. If you trust it,"
            if is_allowed is None
            else "If you trust that code, leave out --no_imports, and"
        )
        raise UserError(
            f"{stored_file} would import {', and '.join(refused)}. {reason} add --allow_imports, or in "
            "Python allow_imports=True."
        )


def trust_imported(modules: Iterable[str]) -> None:
    """Note that this user trains with these modules, with all that confs have named, and with their own."""
    files = {
        name: getattr(each, "__file__", None) for name, each in sys.modules.copy().items() if "." not in name
    }
    local = {name for name, file in files.items() if isinstance(file, str) and not is_installed(file)}
    with contextlib.suppress(OSError):  # then the run needs --allow_imports, as its refusal will say
        for module in {*modules, *_imported, *local}:
            for mark in () if module.partition(".")[0] in _TRUSTED_PACKAGES else _trust_marks(module):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()


def is_installed(place: str) -> bool:
    """Return whether a module's file belongs to Python or to its environment's packages."""
    return place.startswith(
        tuple(f"{each}{os.sep}" for each in (sys.prefix, sys.base_prefix, site.getuserbase()))
    )


class _LocalImports(MetaPathFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        stored_file = _stored_file.get()
        if stored_file and path is None and name not in _TRUSTED_PACKAGES:
            place = _place_of(PathFinder.find_spec(name))
            folders = Path.cwd(), stored_file.absolute().parent
            if place and any(map(Path(place).is_relative_to, folders)) and not is_installed(place):
                require_allowed([name])
                _announce(stored_file, name)


def _is_foreign(module: str) -> bool:
    return module.partition(".")[0] not in ("", *_TRUSTED_PACKAGES) and module not in sys.modules


def _specs(module: str) -> list[ModuleSpec]:
    """Find a module and the packages above it, outermost first, without running any."""
    package, *parts = module.split(".")
    specs = []
    with named_by(None), contextlib.suppress(ValueError):  # which a script's __main__ raises
        spec = importlib.util.find_spec(package)
        while spec:
            specs.append(spec)
            folders = list(spec.submodule_search_locations or ())
            spec = PathFinder.find_spec(parts.pop(0), folders) if parts else None
    return specs


def _trust_marks(module: str) -> Iterator[Path]:
    """Yield the file that vouches for each file that the import would run, by its path and its content.

    They lie in the user's state folder, as whoever made a run folder could have written anything there.
    """
    for spec in _specs(module):
        if spec.origin:
            file = Path(spec.origin)
            identity = bytes(file.resolve()) + file.read_bytes() if file.is_file() else spec.name.encode()
            yield (
                platformdirs.user_state_path("phasedrive") / "trusted" / hashlib.sha256(identity).hexdigest()
            )


def _place_of(spec: ModuleSpec | None) -> str:
    return (spec.origin or next(iter(spec.submodule_search_locations or [""]))) if spec else ""


def _describe(module: str) -> str:
    return f"the module {module}" + "".join(f", from {_place_of(each)}" for each in _specs(module)[-1:])


def _announce(stored_file: Path, module: str) -> None:
    print(f"{stored_file} imports {_describe(module)}", file=sys.stderr, flush=True)
