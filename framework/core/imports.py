"""Imports the modules that confs name. A stored run may be someone else's, and importing runs its code."""

import contextlib
import importlib
import importlib.util
import site
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from framework.core.errors import UserError

OWN_PACKAGES = ("framework", "algorithms", "envs")
_TRUSTED_PACKAGES = (*OWN_PACKAGES, "highway_env")

_stored_file: ContextVar[Path | None] = ContextVar("stored_file", default=None)
_is_allowed = ContextVar("is_allowed", default=True)


@contextlib.contextmanager
def named_by(stored_file: Path | None) -> Iterator[None]:
    """Within the block, say on standard error what this file has `import_named` import.

    A simulator may import what a setting names by itself, so modules that lie beside the file or in the
    working folder are named too, whoever imports them.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_stored_file.reset, _stored_file.set(stored_file))
        if not any(isinstance(each, _LocalImports) for each in sys.meta_path):
            sys.meta_path.insert(0, watcher := _LocalImports())
            stack.callback(sys.meta_path.remove, watcher)
        yield


@contextlib.contextmanager
def allowing_imports(is_allowed: bool) -> Iterator[None]:
    """With False, refuse those imports for the block."""
    with contextlib.ExitStack() as stack:
        stack.callback(_is_allowed.reset, _is_allowed.set(is_allowed and _is_allowed.get()))
        yield


def import_named(module: str) -> ModuleType:
    package, stored_file = module.partition(".")[0], _stored_file.get()
    with named_by(None):  # what the module imports in turn is its own affair
        if stored_file and package and package not in _TRUSTED_PACKAGES and module not in sys.modules:
            # For a top-level name, finding it runs nothing.
            _announce(stored_file, module, _place_of(importlib.util.find_spec(package)))
        return importlib.import_module(module)


def is_installed(place: str) -> bool:
    """Return whether a module's file belongs to Python or to its environment's packages."""
    return any(Path(place).is_relative_to(each) for each in (sys.prefix, sys.base_prefix, site.getuserbase()))


class _LocalImports(MetaPathFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        stored_file = _stored_file.get()
        if stored_file and path is None and name not in _TRUSTED_PACKAGES:
            place = _place_of(PathFinder.find_spec(name))
            folders = Path.cwd(), stored_file.absolute().parent
            if place and any(map(Path(place).is_relative_to, folders)) and not is_installed(place):
                _announce(stored_file, name, place)


def _place_of(spec: ModuleSpec | None) -> str:
    return (spec.origin or next(iter(spec.submodule_search_locations or [""]))) if spec else ""


def _announce(stored_file: Path, module: str, place: str) -> None:
    what = f"the module {module}{f', from {place}' if place else ''}"
    if not _is_allowed.get():
        raise UserError(
            f"{stored_file} would import {what}. If you trust its code, leave out --no_imports, or in Python "
            "allow_imports=False."
        )
    print(f"{stored_file} imports {what}", file=sys.stderr, flush=True)


def import_env_module(module: str) -> None:
    """Import the module of a 'module:Name-v0', which registers that environment."""
    try:
        import_named(module)
    except (ImportError, TypeError) as error:  # TypeError: a name that starts with a dot
        raise UserError(
            f"cannot import {module}: {error}. Write the module's name without .py, and keep it in the "
            "working folder or on PYTHONPATH."
        ) from None
