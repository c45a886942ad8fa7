"""Finds bindings into `**kwargs` that nothing reads. Python itself accepts any key there."""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from framework.config import registry
from framework.config.conf import Conf
from framework.core.errors import suggest


def refuse_unread_keywords(conf: Conf) -> None:
    for binding in conf.bindings.values():
        if binding.is_macro or binding.parameter in (named := registry.parameters(binding.name)):
            continue
        target, key = registry.target(binding.name), binding.parameter
        read, is_passed_on = _keys_read(target.__init__ if inspect.isclass(target) else target)
        known = {*named, *read}
        # Where the dict goes is out of sight, so there only a near miss is taken for a mistake.
        if key not in known and (not is_passed_on or any(_is_slip(key, each) for each in known)):
            raise binding.error(f"{binding.name} has no parameter '{key}'. {suggest(key, known)}")


def _is_slip(key: str, name: str) -> bool:
    """Return whether they differ in the spelling of one word. 'x_limit' and 'y_limit' are two names."""
    words = set(re.findall(r"[^\W\d_]+|\d+", key)) ^ set(re.findall(r"[^\W\d_]+|\d+", name))
    return len(words) == 2 and difflib.SequenceMatcher(None, *sorted(words)).ratio() >= 0.8


def _keys_read(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """Return the keys that a function looks up in its `**kwargs`, and whether it uses that dict otherwise."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):  # it was typed at a prompt, say
        return set(), True
    if not (isinstance(definition, ast.FunctionDef) and definition.args.kwarg):
        return set(), True
    name, keys, num_uses = definition.args.kwarg.arg, [], 0
    for node in ast.walk(definition):
        match node:
            case ast.Name(id=used) if used == name:
                num_uses += 1
            case (
                ast.Subscript(ast.Name(id=used), ast.Constant(str(key)))
                | ast.Call(ast.Attribute(ast.Name(id=used), "get" | "pop"), [ast.Constant(str(key)), *_])
                | ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()], [ast.Name(id=used)])
            ) if used == name:
                keys.append(key)
    return set(keys), num_uses > len(keys)
