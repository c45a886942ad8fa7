"""The resolved settings of a run: what it saves, and which of them decide its identity."""

import sys
from collections.abc import Mapping
from typing import Any

from framework.config import registry
from framework.config.conf import Conf, within
from framework.config.registry import Calls
from framework.config.syntax import Binding, Macro, Reference, leaves, map_leaves
from framework.config.usage import find_usage, macros_in
from framework.core.annotations import OPERATIONAL
from framework.core.imports import OWN_PACKAGES, is_installed


def snapshot(conf: Conf, calls: Calls) -> Conf:
    """Return a conf of the bindings that the calls can reach, with the defaults that they took spelt out."""
    usage = find_usage(conf, calls)
    kept = [binding for binding in usage.active + usage.switched_off if not binding.is_macro]
    # Where a macro's value had to be converted, the converted value is written in its place.
    macros = macros_in(conf, (binding for binding in kept if binding.conformed is None))
    defaults = [
        Binding("", name, parameter, value)
        for (scope, name), arguments in calls.items()
        for parameter, value in arguments.items()
        if not any((b.name, b.parameter) == (name, parameter) and within(scope, b.scope) for b in kept)
    ]
    resolved = Conf(conf.imports, [*(conf.bindings[name] for name in sorted(macros)), *defaults, *kept])
    return Conf([*conf.imports, *_missing_imports(resolved)], resolved.history)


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
    for key, binding in sorted(conf.bindings.items()):
        if binding.is_macro:
            continue
        parameter = registry.parameter(binding.name, binding.parameter)
        value = _canonical(conf.expand(binding))
        is_default = not binding.scope and value == _canonical(parameter.default)
        if not is_default and not any(marker is OPERATIONAL for marker in parameter.markers):
            settings[key] = value
    return settings


def describe_changes(there: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return a line for each difference between two runs' `learning_settings`."""
    return [
        f"{key}: {there.get(key, 'the default')} there, {now.get(key, 'the default')} now"
        for key in sorted({*there, *now})
        if there.get(key) != now.get(key)
    ]


def _canonical(value: Any) -> str:
    def plain(leaf: Any) -> Any:
        if name := registry.name_of(leaf):
            return Reference("", name)
        return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf

    return repr(map_leaves(plain, list(value) if isinstance(value, tuple) else value))
