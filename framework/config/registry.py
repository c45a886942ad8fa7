"""What gin knows of configurables and of the calls made to them. The only reader of gin's private state."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

import gin
from gin import config as gin_state

from framework.core.imports import OWN_PACKAGES

# For each (scope, name) that was called, the parameters that its caller left to gin.
Calls = dict[tuple[str, str], dict[str, Any]]

NO_DEFAULT = inspect.Parameter.empty
_STORES = (gin_state._CONFIG, gin_state._OPERATIVE_CONFIG, gin_state._IMPORTS, gin_state._SINGLETONS)


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    default: Any

    @property
    def markers(self) -> tuple[Any, ...]:
        return get_args(self.annotation)[1:] if get_origin(self.annotation) is Annotated else ()


def names() -> list[str]:
    return [
        _short(selector) for selector, _ in gin_state._REGISTRY.items() if not selector.startswith("gin.")
    ]


def matches(name: str) -> list[str]:
    """Return the shortest unambiguous name of each configurable that `name` could mean."""
    return [_short(selector) for selector in gin_state._REGISTRY.matching_selectors(name)]


def name_of(value: Any) -> str | None:
    """Return the gin name of a class or function, or None if it is not a configurable."""
    found = gin_state._inverse_lookup(value) if inspect.isclass(value) or inspect.isfunction(value) else None
    return found and _short(found.selector)


def target(name: str) -> Callable[..., Any]:
    return gin_state._REGISTRY.get_match(name).wrapped


def package_of(name: str) -> str:
    return target(name).__module__.partition(".")[0]


def is_constant(name: str) -> bool:
    return bool(gin_state._CONSTANTS.matching_selectors(name))


def is_required(macro_name: str) -> bool:
    """Return whether this is `%gin.REQUIRED`, which stands for a value that is still to be given."""
    return gin_state._CONSTANTS.matching_selectors(macro_name) == ["gin.REQUIRED"]


def parameters(name: str) -> dict[str, Parameter]:
    """Return the parameters that a conf may bind by name. `**kwargs` adds those of base classes."""
    entry = gin_state._REGISTRY.get_match(name)
    functions = [entry.wrapped]
    if inspect.isclass(entry.wrapped):
        functions = [vars(base)["__init__"] for base in entry.wrapped.__mro__ if "__init__" in vars(base)]
    found: dict[str, Parameter] = {}
    for function in functions:
        declared = inspect.signature(function).parameters.values()
        for parameter in declared:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                found.setdefault(
                    parameter.name, Parameter(_annotation(parameter, function), parameter.default)
                )
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
            break
    allowed = set(entry.allowlist or found) - {"self", *(entry.denylist or ())}
    return {key: parameter for key, parameter in found.items() if key in allowed}


def parameter(name: str, key: str) -> Parameter:
    """Return one of `parameters`, or for any other key one that accepts all values."""
    return parameters(name).get(key, Parameter(Any, NO_DEFAULT))


def takes_any_keyword(name: str, key: str) -> bool:
    """Return whether a configurable has `**kwargs`, into which gin may pass this key."""
    entry = gin_state._REGISTRY.get_match(name)
    function = entry.wrapped.__init__ if inspect.isclass(entry.wrapped) else entry.wrapped
    is_allowed = key in (entry.allowlist or [key]) and key not in (entry.denylist or ())
    declared = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    return is_allowed and any(each.kind is each.VAR_KEYWORD for each in declared)


def needs_caller(name: str) -> bool:
    """Return whether a configurable has a required parameter that no conf may bind, so gin cannot call it."""
    declared = inspect.signature(target(name)).parameters
    denied = gin_state._REGISTRY.get_match(name).denylist or ()
    return any(declared[key].default is NO_DEFAULT for key in denied if key in declared)


@contextlib.contextmanager
def recording_calls() -> Iterator[Calls]:
    """Yield a dict that, once the block ends, holds the calls to configurables made in it."""
    calls: Calls = {}
    gin_state._OPERATIVE_CONFIG.clear()
    with _constructor_defaults_bound():
        yield calls
    for (scope, selector), arguments in gin_state._OPERATIVE_CONFIG.items():
        if selector not in ("gin.macro", "gin.constant"):
            calls[scope, _short(selector)] = dict(arguments)


@contextlib.contextmanager
def _constructor_defaults_bound() -> Iterator[None]:
    """Bind each default that is a configurable, for the block, as gin records only literal defaults."""
    added = [
        (("", selector), key, default)
        for selector, entry in gin_state._REGISTRY.items()
        for key, default in _constructor_defaults(selector, entry.wrapped).items()
        if key not in gin_state._CONFIG.get(("", selector), ())
    ]
    for node, key, default in added:
        gin_state._CONFIG.setdefault(node, {})[key] = default
    try:
        yield
    finally:
        for node, key, _ in added:
            del gin_state._CONFIG[node][key]
            if not gin_state._CONFIG[node]:
                del gin_state._CONFIG[node]


@functools.cache
def _constructor_defaults(selector: str, wrapped: Any) -> dict[str, Any]:
    function = inspect.unwrap(wrapped.__init__ if inspect.isclass(wrapped) else wrapped)
    # Binding an inherited default would override what the conf gives the base class.
    bases = filter(name_of, getattr(wrapped, "__mro__", ())[1:])
    if not inspect.isfunction(function) or any(inspect.unwrap(base.__init__) is function for base in bases):
        return {}
    packages, bindable = (*OWN_PACKAGES, package_of(selector)), parameters(selector)  # sure to be imported
    return {
        key: each.default
        for key, each in inspect.signature(function).parameters.items()
        if key in bindable and (name := name_of(each.default)) and package_of(name) in packages
    }


def defining_modules() -> set[str]:
    """Return the names of the Python modules that define the registered configurables."""
    return {entry.wrapped.__module__ for _, entry in gin_state._REGISTRY.items()}


def copy_gin_state() -> list[Any]:
    """Return gin's current bindings, for `isolated_gin` to bring back later."""
    return [store.copy() for store in _STORES]


@contextlib.contextmanager
def isolated_gin(state: Sequence[Any] = ()) -> Iterator[None]:
    """Give the block an unlocked gin that is empty or holds `state`, and restore the caller's afterwards."""
    with contextlib.ExitStack() as restore:
        restore.callback(gin_state._set_config_is_locked, gin.config_is_locked())
        for store in _STORES:
            restore.callback(store.update, store.copy())
            restore.callback(store.clear)
        restore.enter_context(gin.config_scope(None))
        clear_bindings()
        for store, content in zip(_STORES, state, strict=False):
            store.update(content)
        yield


def clear_bindings() -> None:
    # gin.clear_config() also re-registers constants, and fails on two that share a suffix.
    gin_state._set_config_is_locked(False)
    for store in _STORES:
        store.clear()


def _short(selector: str) -> str:
    entry = gin_state._REGISTRY[selector]
    short = gin_state._REGISTRY.minimal_selector(selector)
    # An owner given by hand is part of the name: suite_gym.load, ReplayBuffer.gather_all.
    has_owner = entry.module not in (None, "", entry.wrapped.__module__) and not selector.startswith(
        "framework."
    )
    if "." not in short and has_owner:
        return ".".join(selector.split(".")[-2:])
    return short


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return bool | None if isinstance(parameter.default, bool) else Any
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        return eval(parameter.annotation, inspect.unwrap(function).__globals__)
    except NameError:  # a name that is imported for type checkers only
        return Any
