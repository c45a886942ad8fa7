"""The resolved settings of a run: what it saves, and which of them decide its identity."""

import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from framework.config import registry
from framework.config.conf import Conf, within
from framework.config.registry import Calls
from framework.config.syntax import Binding, Macro, Reference, leaves, map_leaves
from framework.config.usage import find_usage, macros_in
from framework.core.annotations import OPERATIONAL
from framework.core.imports import OWN_PACKAGES, is_installed
from framework.core.migrations import FIRST_DEFAULTS


def snapshot(conf: Conf, calls: Calls) -> Conf:
    """Return a conf of the bindings that the calls can reach, with the defaults that they took spelt out."""
    usage = find_usage(conf, calls)
    kept = [binding for binding in usage.active + usage.switched_off if not binding.is_macro]
    # Where a macro's value had to be converted, the converted value is written in its place.
    macros = macros_in(conf, (binding for binding in kept if binding.conformed is None))
    defaults = [
        Binding("", name, parameter, _as_written(value))
        for (scope, name), arguments in (_later_calls(conf, kept) | calls).items()
        for parameter, value in arguments.items()
        if not any((b.name, b.parameter) == (name, parameter) and within(scope, b.scope) for b in kept)
    ]
    resolved = Conf(conf.imports, [*(conf.bindings[name] for name in sorted(macros)), *defaults, *kept])
    return Conf([*conf.imports, *_missing_imports(resolved), *_missing_suites(resolved)], resolved.history)


def _later_calls(conf: Conf, bindings: Sequence[Binding]) -> Calls:
    """Return the plain defaults of the functions that the bindings hand on, such as reward terms."""
    return {
        (leaf.scope, leaf.name): {
            key: each.default
            for key, each in registry.parameters(leaf.name).items()
            if _is_literal(each.default)
        }
        for leaf in leaves([conf.expand(each) for each in bindings])
        if isinstance(leaf, Reference) and inspect.isfunction(registry.target(leaf.name))
    }


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _as_written(value: Any) -> Any:
    return Reference("", name) if (name := registry.name_of(value)) else value


def self_contained(conf: Conf) -> Conf:
    """Return the conf without the imports that none of its configurables and constants needs."""
    needed = set(_packages(conf).values()) - {"framework"}
    imports = {module: module.partition(".")[0] for module in conf.imports}
    if not needed <= set(imports.values()):  # registered by another package, and any import may be the one
        return conf
    return Conf([module for module, package in imports.items() if package in needed], conf.history)


def script_warnings(conf: Conf) -> list[str]:
    """Warn of names that only the running program defines, as no other can then load the run."""
    has_own_imports = any(module.partition(".")[0] not in OWN_PACKAGES for module in conf.imports)
    return [
        f"no import line of the conf defines {name}, so evaluate, play, export and others cannot load "
        "this run. Define it in a module, and add an 'import' line for that to the conf."
        for name, package in sorted(_packages(conf).items())
        if package == "__main__" or not (has_own_imports or package in OWN_PACKAGES)
    ]


def _missing_imports(conf: Conf) -> list[str]:
    """Return the user's modules that define the conf's names, where the program imported them for it."""
    imported = {"__main__", *OWN_PACKAGES, *(module.partition(".")[0] for module in conf.imports)}
    names = [name for name, package in _packages(conf).items() if package and package not in imported]
    modules = {registry.target(name).__module__ for name in names}
    files = {module: getattr(sys.modules.get(module), "__file__", None) for module in sorted(modules)}
    return [module for module, file in files.items() if file and not is_installed(file)]


def _missing_suites(conf: Conf) -> list[str]:
    """Return the suites whose settings the conf has, where a user's loader brought them along."""
    defining = (
        registry.target(name).__module__ for name, package in _packages(conf).items() if package == "envs"
    )
    needed, imported = ({".".join(each.split(".")[:2]) for each in some} for some in (defining, conf.imports))
    return sorted(needed - imported)


def _packages(conf: Conf) -> dict[str, str]:
    """Return the package of each configurable in the conf. A constant's is unknown, and given as ''."""
    values = list(leaves([binding.value for binding in conf.bindings.values()]))
    names = {binding.name for binding in conf.history if not binding.is_macro}
    names |= {each.name for each in values if isinstance(each, Reference)}
    constants = {repr(each) for each in values if isinstance(each, Macro) and registry.is_constant(each.name)}
    return {name: registry.package_of(name) for name in names} | dict.fromkeys(constants, "")


def learning_settings(conf: Conf) -> dict[str, str]:
    """Return the settings that affect learning and differ from their defaults, in a canonical spelling."""
    settings = {}
    for key, value in all_settings(conf).items():
        binding = conf.bindings[key]
        parameter = registry.parameter(binding.name, binding.parameter)
        is_default = not binding.scope and value == FIRST_DEFAULTS.get(key, _canonical(parameter.default))
        if not is_default and not _is_marked(binding, OPERATIONAL):
            settings[key] = value
    return settings


def all_settings(conf: Conf) -> dict[str, str]:
    """Return every binding's value in a canonical spelling. The conf need not have been checked."""
    return {
        key: _canonical(conf.expand(each)) for key, each in sorted(conf.bindings.items()) if not each.is_macro
    }


def shared_settings(stored: Conf, now: Conf) -> dict[str, tuple[str, str]]:
    """Return both values of each setting that affects learning and that both confs spell out."""
    there = all_settings(stored)
    return {
        key: (there[key], value)
        for key, value in all_settings(now).items()
        if key in there and not _is_marked(now.bindings[key], OPERATIONAL)
    }


def marked_settings(conf: Conf, *markers: object) -> dict[str, str]:
    """Return the `learning_settings` that have one of the markers, and those of the parts that such name."""
    marked = [each for each in conf.bindings.values() if not each.is_macro and _is_marked(each, *markers)]
    parts = {
        leaf.name for leaf in leaves([conf.expand(each) for each in marked]) if isinstance(leaf, Reference)
    }
    return {
        key: value
        for key, value in learning_settings(conf).items()
        if conf.bindings[key] in marked or conf.bindings[key].name in parts
    }


def describe_task(conf: Conf) -> dict[str, Any]:
    """Return what a scorecard or a dataset says of its task: its parts, and their settings."""
    parts = {key.rpartition(".")[0] for key, binding in conf.bindings.items() if not binding.is_macro}
    return {"configurables": sorted(parts), "settings": learning_settings(conf)}


def describe_changes(there: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return a line for each difference between two runs' `learning_settings`."""
    return [
        f"{key}: {value_in(there, key)} there, {value_in(now, key)} now"
        for key in differing_keys([there, now])
    ]


def differing_keys(several: Sequence[Mapping[str, str]]) -> list[str]:
    keys = sorted({key for each in several for key in each})
    return [key for key in keys if len({each.get(key) for each in several}) > 1]


def value_in(settings: Mapping[str, str], key: str) -> str:
    """Return a setting's value for a message, from `learning_settings` that may leave it out."""
    return settings.get(key, FIRST_DEFAULTS.get(key, "the default"))


def _is_marked(binding: Binding, *markers: object) -> bool:
    return any(each in markers for each in registry.parameter(binding.name, binding.parameter).markers)


def _canonical(value: Any) -> str:
    def plain(leaf: Any) -> Any:
        if name := registry.name_of(leaf):
            return Reference("", name)
        return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf

    return repr(map_leaves(plain, list(value) if isinstance(value, tuple) else value))
