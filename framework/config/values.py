"""Checks a conf's value against the annotation of the parameter that it is bound to."""

import inspect
import types
from collections import abc
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from framework.config import registry
from framework.config.syntax import Macro, Reference
from framework.core.annotations import Range
from framework.core.errors import suggest

_SCALARS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a quoted string",
    types.NoneType: "None",
}
_SEQUENCES = (list, tuple, abc.Sequence, abc.Iterable)
_MAPPINGS = (dict, abc.Mapping)
_UNIONS = (Union, types.UnionType)


class Mismatch(Exception):
    """The value does not fit. The message is a remedy, when there is one beyond the expected type."""


def conform(value: Any, annotation: Any) -> Any:
    """Return `value` converted to the annotated type (`1e5` becomes a whole number), or raise `Mismatch`."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(value, Macro):  # a gin constant: its value is the program's, not the conf's
        return value
    if kind is Annotated:
        value = conform(value, arguments[0])
        ranges = [marker for marker in arguments[1:] if isinstance(marker, Range)]
        _require(not isinstance(value, int | float) or all(value in limits for limits in ranges))
        return value
    if kind in _UNIONS:
        return _conform_to_any(value, arguments)
    if isinstance(value, Reference):
        _check_reference(value, kind, arguments)
    elif kind is Literal:
        _require(value in arguments, suggest(str(value), map(str, arguments)))
    elif kind in _SCALARS:
        return _conform_scalar(value, kind)
    elif kind in _SEQUENCES:
        return _conform_sequence(value, kind, arguments)
    elif kind in _MAPPINGS:
        _require(isinstance(value, dict))
        key_type, item_type = arguments or (Any, Any)
        return {conform(key, key_type): conform(item, item_type) for key, item in value.items()}
    else:
        _require(kind not in (abc.Callable, type) and (not _is_checkable(kind) or isinstance(value, kind)))
    return value


def describe(annotation: Any) -> str:
    """Return in words what an annotation accepts, for an error message."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        ranges = [str(marker) for marker in arguments[1:] if isinstance(marker, Range)]
        return " ".join([describe(arguments[0]), *ranges])
    if kind in _UNIONS:
        return ", or ".join(map(describe, arguments))
    if kind is Literal:
        return " or ".join(map(repr, arguments))
    if kind is tuple and arguments and arguments[-1] is not ...:
        return f"({', '.join(map(describe, arguments))})"
    if kind in _SEQUENCES:
        return f"a list (each item {describe(arguments[0])})" if arguments else "a list"
    if kind is abc.Callable:
        constructs = arguments and arguments[0] is ... and _is_checkable(arguments[1])
        return f"a @reference to a kind of {arguments[1].__name__}" if constructs else "a @function"
    if kind in _MAPPINGS:
        return "a dict"
    name = str(getattr(kind, "__name__", kind))
    return _SCALARS.get(kind) or f"{'an' if name[0] in 'AEIO' else 'a'} {name}"


def _require(condition: bool, remedy: str = "") -> None:
    if not condition:
        raise Mismatch(remedy)


def _is_checkable(kind: Any) -> bool:
    return inspect.isclass(kind) and kind is not Any and not getattr(kind, "_is_protocol", False)


def _conform_to_any(value: Any, options: tuple[Any, ...]) -> Any:
    remedy = ""
    # The value's own type comes first, so that `float | int` leaves 3 and 3.0 as they are.
    for option in sorted(options, key=lambda option: option is not type(value)):
        try:
            return conform(value, option)
        except Mismatch as mismatch:
            remedy = remedy or str(mismatch)
    raise Mismatch(remedy)


def _conform_scalar(value: Any, kind: type) -> Any:
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    _require(type(value) is kind or (kind is float and type(value) is int))
    return value


def _conform_sequence(value: Any, kind: Any, arguments: tuple[Any, ...]) -> Any:
    _require(isinstance(value, list | tuple))
    if kind is tuple and arguments and arguments[-1] is not ...:
        _require(len(value) == len(arguments))
        return tuple(map(conform, value, arguments))
    items = [conform(item, arguments[0] if arguments else Any) for item in value]
    return (kind if kind in (list, tuple) else type(value))(items)


def _check_reference(reference: Reference, kind: Any, arguments: tuple[Any, ...]) -> None:
    """Raise `Mismatch` unless a @reference fits the annotation.

    `Callable[..., T]` asks for a constructor of T; any other `Callable`, for something to call.
    """
    target = registry.target(reference.name)
    built = target if inspect.isclass(target) else None  # what a function returns is not checked
    _require(not (reference.evaluate and registry.needs_caller(reference.name)), "Leave out the ().")
    if kind is abc.Callable:
        accepted, returned = arguments or (None, Any)
        if reference.evaluate:
            _require(built is None or accepted is not ..., "Leave out the ().")
            _require(built is None or issubclass(built, abc.Callable))
        elif built and _is_checkable(returned := returned or types.NoneType):
            _require(issubclass(built, returned), "" if accepted is ... else "Add () after its name.")
    elif kind is type:
        _require(built is not None and not reference.evaluate)
    elif kind is Literal or (_is_checkable(kind) and kind is not object):
        fits = built is None or (kind is not Literal and issubclass(built, kind))
        _require(fits and reference.evaluate, "Add () after its name." if fits else "")
