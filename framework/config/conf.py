"""A conf whose names and values have been checked."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gin

from framework.config import registry
from framework.config.syntax import Binding, Import, Macro, Reference, Statement, leaves, map_leaves
from framework.config.values import Mismatch, conform, describe
from framework.core.errors import UserError, suggest
from framework.core.imports import import_named, require_allowed

MAX_MACRO_DEPTH = 50
# The gin scope in which training builds its environments. Validation and scoring build theirs outside it.
TRAINING_SCOPE = "training"


@dataclass(frozen=True)
class Conf:
    imports: Sequence[str]
    history: Sequence[Binding]  # in the order read, with those that a later line overrides

    @cached_property
    def bindings(self) -> dict[str, Binding]:
        """The binding in force for each key."""
        return {binding.key: binding for binding in self.history}

    @property
    def warnings(self) -> list[str]:
        """Warnings for bindings that a later include overrides, which is most likely a slip."""
        return [
            f"{lost.where}: {lost} has no effect, as {kept.where} is included after it and sets it again. "
            "Move the line below the include."
            for lost in self.history
            if (kept := self.bindings[lost.key]).depth > lost.depth > 0 and kept.value != lost.value
        ]

    @property
    def has_ambiguous_names(self) -> bool:
        """Whether a module that was imported since the check has a configurable of one of its names."""
        references = (
            leaf for leaf in leaves([each.value for each in self.history]) if isinstance(leaf, Reference)
        )
        names = {each.name for each in self.history if not each.is_macro} | {each.name for each in references}
        return any(len(registry.matches(name)) > 1 for name in names)

    def expand(self, binding: Binding, inside: tuple[str, ...] = ()) -> Any:
        """Return a binding's value with each macro replaced by the macro's value."""

        def expand_leaf(leaf: Any) -> Any:
            if len(inside) > MAX_MACRO_DEPTH:
                raise binding.error(f"macros refer to macros over {MAX_MACRO_DEPTH} deep. Give this a value.")
            if not isinstance(leaf, Macro) or registry.is_constant(leaf.name):
                return leaf
            if leaf.name in inside:
                raise binding.error(f"the macro {leaf} is defined by itself. Give it a value.")
            if leaf.name not in self.bindings:
                defined = [other.key for other in self.history if other.is_macro]
                hint = suggest(leaf.name, defined) or f"Add a line '{leaf.name} = ...'."
                raise binding.error(f"the macro {leaf} is not defined. {hint}")
            return self.expand(self.bindings[leaf.name], (*inside, leaf.name))

        return map_leaves(expand_leaf, binding.effective_value)

    def text(self) -> str:
        """Return the conf as one flat gin file."""
        blocks: dict[str, list[str]] = {"import": [f"import {module}" for module in self.imports]}
        for binding in sorted(self.bindings.values(), key=lambda b: (not b.is_macro, b.name, b.key)):
            blocks.setdefault("%" if binding.is_macro else binding.name, []).append(str(binding))
        return "\n\n".join("\n".join(lines) for lines in blocks.values() if lines) + "\n"

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Load this conf into gin. A `UserError` in the block that names a setting gains its line."""
        registry.clear_bindings()
        gin.parse_config(
            Conf(self.imports, [_with_tasks_options(b, self) for b in self.bindings.values()]).text()
        )
        try:
            yield
        except UserError as error:
            blamed = [b for b in self.history if error.setting in _settings_of(b)]
            raise blamed[-1].error(error.message) if blamed else UserError(error.message) from None
        except TypeError as error:  # only a call shows which keys a configurable's **kwargs can take
            for binding in self.bindings.values():
                if f"keyword argument '{binding.parameter}'" in str(error) and not _is_named(binding):
                    raise _unknown_parameter(binding) from None
            raise


def check_conf(statements: Iterable[Statement], roots: Sequence[str] = ()) -> Conf:
    """Import the conf's modules and check its names and values. `roots` will be called with no arguments."""
    statements = list(statements)
    imports = {each.module: each for each in statements if isinstance(each, Import)}
    require_allowed(imports)
    for statement in imports.values():
        _import(statement)
    packages = {"framework", *(module.partition(".")[0] for module in imports)}
    named = Conf(list(imports), [_resolve_names(b, packages) for b in statements if isinstance(b, Binding)])
    conf = Conf(
        named.imports, [_check_value(b, named) if named.bindings[b.key] is b else b for b in named.history]
    )
    for root in roots:
        _check_required(Reference("", root, evaluate=True), conf, "the conf")
    for binding in conf.bindings.values():
        for leaf in leaves(binding.value):
            if isinstance(leaf, Reference):
                _check_required(leaf, conf, f"{binding.where}: {leaf}")
    return conf


def _settings_of(binding: Binding) -> set[str]:
    references = {f"@{leaf.name}" for leaf in leaves(binding.value) if isinstance(leaf, Reference)}
    return {f"{binding.name}.{binding.parameter}", *references}


def _import(statement: Import) -> None:
    if statement.module.startswith("__gin__"):
        raise UserError(
            f"{statement.where}: gin's dynamic registration is unsupported. Remove this line, mark your own "
            "classes and functions @gin.configurable, and import their modules."
        )
    try:
        import_named(statement.module)
    except ImportError as error:
        raise UserError(
            f"{statement.where}: cannot import {statement.module}: {error}. Check the name; your own "
            "modules must lie in the working folder or on PYTHONPATH."
        ) from None


def _resolve_names(binding: Binding, packages: set[str]) -> Binding:
    """Return the binding with canonical configurable names. Raise `UserError` for an unknown name."""

    def resolve(name: str) -> str:
        found = registry.matches(name)
        if len(found) > 1:  # a program that loads a policy may use the same name for a class of its own
            found = [match for match in found if registry.package_of(match) in packages] or found
        if len(found) > 1:
            raise binding.error(f"'{name}' is ambiguous. Write one of: {', '.join(sorted(found))}.")
        if not found:
            raise binding.error(
                f"there is no configurable '{name}'. {suggest(name, registry.names())} "
                "A name from another module needs an 'import' line for it."
            )
        return found[0]

    def resolve_leaf(leaf: Any) -> Any:
        if isinstance(leaf, float) and not math.isfinite(leaf):
            raise binding.error(f"{binding.key} must be finite.")
        return replace(leaf, name=resolve(leaf.name)) if isinstance(leaf, Reference) else leaf

    binding = replace(binding, value=map_leaves(resolve_leaf, binding.value))
    if binding.is_macro:
        return binding
    binding = replace(binding, name=resolve(binding.name))
    if not (_is_named(binding) or registry.takes_any_keyword(binding.name, binding.parameter)):
        raise _unknown_parameter(binding)
    return binding


def _is_named(binding: Binding) -> bool:
    return binding.parameter in registry.parameters(binding.name)


def _unknown_parameter(binding: Binding) -> UserError:
    name, key = binding.name, binding.parameter
    owners = [other for other in registry.names() if key in registry.parameters(other)]
    elsewhere = f" It is a parameter of {' and of '.join(sorted(owners))}." if 0 < len(owners) < 4 else ""
    return binding.error(
        f"{name} has no parameter '{key}'. {suggest(key, registry.parameters(name))}{elsewhere}"
    )


def _check_value(binding: Binding, conf: Conf) -> Binding:
    value = conf.expand(binding)
    if any(isinstance(leaf, Macro) and registry.is_required(leaf.name) for leaf in leaves(binding.value)):
        raise binding.error(
            f"{binding.key} still needs a value. Add a line or a --gin_param '{binding.key} = ...'."
        )
    if binding.is_macro:
        return binding
    parameter = registry.parameter(binding.name, binding.parameter)
    if repr(value) == repr(parameter.default):
        return binding
    try:
        conformed = conform(value, parameter.annotation)
    except Mismatch as mismatch:
        problem = f"{binding.key} must be {describe(parameter.annotation)}, not {value!r}. {mismatch}"
        if isinstance(binding.value, Macro):  # the line to mend is the macro's
            macro = conf.bindings[binding.value.name]
            raise macro.error(f"{macro.key} does not fit: {problem}") from None
        raise binding.error(problem) from None
    return binding if repr(conformed) == repr(value) else replace(binding, conformed=conformed)


def _with_tasks_options(binding: Binding, conf: Conf) -> Binding:
    """Let a dict for training add to the task's. Replacing it would drop the task's other options unseen."""
    tasks = conf.bindings.get(binding.key.removeprefix(f"{TRAINING_SCOPE}/"))
    if binding.scope != TRAINING_SCOPE or not tasks:
        return binding
    under, over = conf.expand(tasks), conf.expand(binding)
    are_dicts = isinstance(under, dict) and isinstance(over, dict)
    return replace(binding, conformed=under | over) if are_dicts else binding


def _check_required(reference: Reference, conf: Conf, subject: str) -> None:
    bound = {
        binding.parameter
        for binding in conf.history
        if binding.name == reference.name and (not reference.scope or within(reference.scope, binding.scope))
    }
    for name, parameter in registry.parameters(reference.name).items():
        # The caller of an unevaluated reference supplies the parameters that have no default.
        required = parameter.default is gin.REQUIRED or (
            reference.evaluate and parameter.default is registry.NO_DEFAULT
        )
        if required and name not in bound:
            raise UserError(
                f"{subject} needs a line '{reference.name}.{name} = ...', "
                f"with {describe(parameter.annotation)}."
            )


def within(scope: str, outer: str) -> bool:
    """Return whether a binding in the scope `outer` applies to a call in `scope`."""
    return not outer or f"{scope}/".startswith(f"{outer}/")
