"""Imports the modules that confs name. A stored run may be someone else's, and importing runs its code."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType

from framework.core.errors import UserError

OWN_PACKAGES = ("framework", "algorithms", "envs")
_TRUSTED_PACKAGES = (*OWN_PACKAGES, "highway_env")

_stored_file: ContextVar[object] = ContextVar("stored_file", default=None)
_is_allowed = ContextVar("is_allowed", default=True)


@contextlib.contextmanager
def named_by(stored_file: object) -> Iterator[None]:
    """Within the block, say on standard error what this file has `import_named` import."""
    with contextlib.ExitStack() as stack:
        stack.callback(_stored_file.reset, _stored_file.set(stored_file))
        yield


@contextlib.contextmanager
def allowing_imports(is_allowed: bool) -> Iterator[None]:
    """With False, refuse those imports for the block."""
    with contextlib.ExitStack() as stack:
        stack.callback(_is_allowed.reset, _is_allowed.set(is_allowed and _is_allowed.get()))
        yield


def import_named(module: str) -> ModuleType:
    package, stored_file = module.partition(".")[0], _stored_file.get()
    if stored_file and package and package not in _TRUSTED_PACKAGES and module not in sys.modules:
        spec = importlib.util.find_spec(package)  # which for a top-level name runs nothing
        place = f", from {spec.origin or next(iter(spec.submodule_search_locations or ['']))}" if spec else ""
        if not _is_allowed.get():
            raise UserError(
                f"{stored_file} would import the module {module}{place}. If you trust its code, leave out "
                "--no_imports, or in Python allow_imports=False."
            )
        print(f"{stored_file} imports the module {module}{place}", file=sys.stderr, flush=True)
    return importlib.import_module(module)
