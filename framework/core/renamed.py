"""Keeps released names working after their code has moved or been renamed."""

import functools
import importlib
import importlib.abc
import importlib.util
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar, cast

from framework.core.released_modules import MOVED_MODULES, RENAMED_MEMBERS

Function = TypeVar("Function", bound=Callable[..., Any])


def serve_released_modules() -> None:
    """Make the modules in `MOVED_MODULES` answer to `import` and to `python -m`."""
    sys.meta_path.append(_Finder())


def forward_module(name: str, running_as: str) -> None:
    """Act as the body of the released module `name`. `running_as` is its `__name__`."""
    if running_as == "__main__":
        runpy.run_module(MOVED_MODULES[name][0], run_name="__main__", alter_sys=True)
    else:
        _successors(name)  # importing one may register configurables or environments
        sys.modules[name].__class__ = _ForwardingModule


def forwarded_attribute(name: str) -> Any:
    """Return a property that reads and writes the object's attribute `name`."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def renamed_argument(**new_names: str) -> Callable[[Function], Function]:
    """Let callers pass a function's arguments under their released names, given here as old='new'."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{new_names.get(key, key): each for key, each in keywords.items()})

        return cast(Function, call)

    return decorate


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if fullname in MOVED_MODULES else None

    def is_package(self, fullname: str) -> bool:
        return any(name.startswith(f"{fullname}.") for name in MOVED_MODULES)

    def get_source(self, fullname: str) -> str:
        return f"from {__name__} import forward_module as _forward; _forward({fullname!r}, __name__)"


class _ForwardingModule(ModuleType):
    """Looks each name up in the modules that succeeded it."""

    def __getattr__(self, name: str) -> Any:
        successors = _successors(self.__name__)
        if name == "__all__":
            return [
                key for each in successors for key in (*vars(each), *RENAMED_MEMBERS) if self._exports(key)
            ]
        # A released submodule must be imported under its own released name.
        if not name.startswith("__") and f"{self.__name__}.{name}" not in MOVED_MODULES:
            for module in successors:
                if hasattr(
                    module, new_name := name if hasattr(module, name) else RENAMED_MEMBERS.get(name, name)
                ):
                    return getattr(module, new_name)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def _exports(self, name: str) -> bool:
        return not name.startswith("_") and hasattr(self, name)


def _successors(name: str) -> list[ModuleType]:
    return [importlib.import_module(each) for each in MOVED_MODULES[name]]
