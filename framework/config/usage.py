"""Decides, from what a run really built, which bindings take effect, were displaced or are wrong."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from framework.config import registry
from framework.config.conf import Conf, within
from framework.config.registry import Calls
from framework.config.syntax import Binding, Macro, Reference, leaves, scoped
from framework.core.annotations import ChosenBy
from framework.core.errors import UserError, suggest

Node = tuple[str, str]  # a configurable's scope and name


@dataclass(frozen=True)
class Usage:
    """A conf's bindings in force, classified by their effect on the run."""

    active: list[Binding]
    switched_off: list[Binding]  # the conf still reaches their configurable, but the run does not build it
    displaced: list[Binding]  # a later line replaced whatever reached them
    unused: list[Binding]


def find_usage(conf: Conf, calls: Calls) -> Usage:
    """Classify the bindings in force, given the calls that building the run made."""
    usage = Usage([], [], [], [])
    reachable = _reachable(conf, calls, len(conf.history))
    in_force = [(position, b) for position, b in enumerate(conf.history) if conf.bindings[b.key] is b]
    for position, binding in in_force:
        if binding.is_macro:
            continue
        if scopes := [node[0] for node in calls if _applies(binding, node)]:
            read_in = [scope for scope in scopes if binding.parameter in calls[scope, binding.name]]
            if any(_narrowest(conf, binding, scope) for scope in read_in):
                usage.active.append(binding)
            elif not read_in and any(_is_subclass(name, binding.name) for _, name in calls):
                usage.displaced.append(binding)  # the subclass gives its own value
            else:
                (usage.switched_off if read_in else usage.unused).append(binding)
        elif any(_applies(binding, node) for node in reachable):
            # Classes are built before training; a function may be called at any time.
            is_class = inspect.isclass(registry.target(binding.name))
            (usage.switched_off if is_class else usage.active).append(binding)
        elif any(_applies(binding, node) for node in _reachable(conf, calls, position)):
            usage.displaced.append(binding)
        else:
            usage.unused.append(binding)

    active_macros = macros_in(conf, usage.active)
    for position, binding in in_force:
        if binding.is_macro and binding.key in active_macros:
            usage.active.append(binding)
        elif binding.is_macro:
            was_read = binding.key in macros_in(conf, _standing(conf, position))
            (usage.displaced if was_read else usage.unused).append(binding)
    return usage


def unused_error(binding: Binding, conf: Conf, calls: Calls) -> UserError:
    """Return an error that says why an unused binding does nothing, and what to do about it."""
    if binding.is_macro:
        hint = suggest(binding.key, macros_in(conf, conf.bindings.values())) or "Remove the line."
        return binding.error(f"nothing reads the macro '{binding.key}'. {hint}")
    if any(_applies(binding, node) for node in calls):
        return binding.error(
            f"{binding.key} has no effect: the code that builds it sets it. Remove the line."
        )
    reachable = _reachable(conf, calls, len(conf.history))
    if scopes := {scope for scope, name in reachable if name == binding.name}:
        hint = suggest(
            binding.key, (f"{scoped(scope, binding.name)}.{binding.parameter}" for scope in scopes)
        )
        return binding.error(f"nothing builds {binding.name} in the scope '{binding.scope}'. {hint}")
    twins = {f"{name}.{binding.parameter}" for (_, name), read in calls.items() if binding.parameter in read}
    return binding.error(
        f"{binding.key} has no effect: nothing in this run builds {binding.name}. Remove the line, or "
        f"pass @{binding.name} to the part that should use it. {suggest(binding.key, twins)}"
    )


def macros_in(conf: Conf, bindings: Iterable[Binding]) -> set[str]:
    """Return the names of the macros that the bindings read, directly or through other macros."""
    found: set[str] = set()
    for binding in bindings:
        for leaf in leaves(binding.value):
            if isinstance(leaf, Macro) and leaf.name in conf.bindings:
                found |= {leaf.name, *macros_in(conf, [conf.bindings[leaf.name]])}
    return found


def _applies(binding: Binding, node: Node) -> bool:
    return binding.name == node[1] and within(node[0], binding.scope) and not binding.is_macro


def _is_subclass(name: str, base: str) -> bool:
    return registry.target(base) in getattr(registry.target(name), "__mro__", ())[1:]


def _narrowest(conf: Conf, binding: Binding, scope: str) -> bool:
    """Whether no binding in a narrower scope hides this one from a call in `scope`."""
    return not any(
        _applies(other, (scope, binding.name))
        and other.parameter == binding.parameter
        and len(other.scope) > len(binding.scope)
        for other in conf.history
    )


def _standing(conf: Conf, position: int) -> list[Binding]:
    """Return the bindings that are in force at `position` of the history, or at any later one."""
    return [*{binding.key: binding for binding in conf.history[:position]}.values(), *conf.history[position:]]


def _reachable(conf: Conf, calls: Calls, position: int) -> set[Node]:
    """Return the configurables that were called, and all they can reach with the conf from `position` on."""
    found = set(calls)
    pending = list(calls)
    while pending:
        fresh = set(_children(pending.pop(), conf, calls, position)) - found
        found |= fresh
        pending += fresh
    return found


def _children(node: Node, conf: Conf, calls: Calls, position: int) -> Iterator[Node]:
    scope, name = node
    standing = _standing(conf, position)
    values = [binding.value for binding in standing if _applies(binding, node)]
    macros = macros_in(conf, (binding for binding in standing if _applies(binding, node)))
    values += [binding.value for binding in standing if binding.key in macros]
    values += getattr(registry.target(name), "built_parts", ())

    bound = {binding.parameter for binding in conf.history[:position] if _applies(binding, node)}
    changed_later = {binding.key for binding in conf.history[position:]}
    for key, parameter in registry.parameters(name).items():
        deciders = {marker.setting for marker in parameter.markers if isinstance(marker, ChosenBy)}
        ruled_out = node in calls and deciders and not deciders & changed_later
        if key not in bound and not ruled_out:
            values.append(parameter.default)

    for leaf in leaves(values):
        if isinstance(leaf, Reference):
            # A function that is only called later has by then left the scope in which it was handed on.
            is_late = not (
                leaf.evaluate or (scope, leaf.name) in calls or inspect.isclass(registry.target(leaf.name))
            )
            yield leaf.scope or ("" if is_late and node in calls else scope), leaf.name
        elif child := registry.name_of(leaf):
            yield scope, child
