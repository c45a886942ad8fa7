"""Parses gin files into plain statements that keep their file and line. Nothing is imported or bound."""

import re
import tokenize
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from framework.core.errors import UserError, suggest
from framework.core.migrations import migrate_conf_file

PACKAGED_CONFS = Path(__file__).resolve().parents[2] / "confs"
MAX_CONF_BYTES = 1_000_000


@dataclass(frozen=True)
class Reference:
    """A gin reference: `@scope/name`, or `@scope/name()` when it is evaluated."""

    scope: str
    name: str
    evaluate: bool = False

    def __repr__(self) -> str:
        return f"@{scoped(self.scope, self.name)}{'()' * self.evaluate}"


@dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclass(frozen=True)
class Import:
    module: str
    where: str


@dataclass(frozen=True)
class Binding:
    """A gin binding: `scope/name.parameter = value`. A macro's definition has no parameter."""

    scope: str
    name: str
    parameter: str
    value: Any
    where: str = ""
    conformed: Any = None  # the value in its parameter's type, where that differs from the one written
    depth: int = 0  # the length of the chain of files that led to it

    @property
    def effective_value(self) -> Any:
        return self.value if self.conformed is None else self.conformed

    @property
    def is_macro(self) -> bool:
        return not self.parameter

    @property
    def key(self) -> str:
        target = scoped(self.scope, self.name)
        return target if self.is_macro else f"{target}.{self.parameter}"

    def __str__(self) -> str:
        return f"{self.key} = {self.effective_value!r}"

    def error(self, message: str) -> UserError:
        return UserError(f"{self.where}: {message}".strip())


Statement = Import | Binding


def scoped(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def leaves(value: Any) -> Iterator[Any]:
    """Yield every item inside a value's nested lists, tuples and dicts, including dict keys."""
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return dict(map_leaves(function, item) for item in value.items())
    if isinstance(value, list | tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def read_statements(conf: Path, overrides: Sequence[str] = ()) -> list[Statement]:
    """Return the statements of a conf and its includes in order, followed by those of `--gin_param`."""
    statements = list(_read_file(_find(conf, Path(), "--conf"), ()))
    for override in overrides:
        statements += parse(override, f"--gin_param {override!r}")
    return statements


def read_include(name: str, includer: Binding) -> list[Statement]:
    """Return the statements of the conf `name`, as if it were included at the line of `includer`."""
    return list(_read_file(find_include(name, includer), _files_of(includer)))


def find_include(name: str, includer: Binding) -> Path:
    files = _files_of(includer)
    return _find(Path(name), files[0].parent if files else Path(), includer.where, files)


def _files_of(binding: Binding) -> tuple[Path, ...]:
    return (Path(binding.where.rpartition(":")[0]),) if binding.depth else ()


def parse(text: str, source: str, files: tuple[Path, ...] = ()) -> Iterator[Statement]:
    """Yield the statements of `text`. `files` is the chain of includes that led to it, its own file last."""

    def where(line: int | None) -> str:
        return f"{source}:{line}" if files else source

    for statement in _parse_gin(text, where):
        place = where(statement.location.line_num)
        if isinstance(statement, config_parser.BindingStatement):
            name = statement.scope, statement.selector, statement.arg_name
            yield Binding(*name, statement.value, place, depth=len(files))
        elif isinstance(statement, config_parser.ImportStatement):
            yield Import(statement.module, place)
        elif isinstance(statement, config_parser.IncludeStatement):
            included = _find(Path(statement.filename), files[-1].parent if files else Path(), place, files)
            if any(included.samefile(file) for file in files):
                raise UserError(f"{place}: {included} ends up including itself. Remove this include.")
            yield from _read_file(included, files)


def _find(name: Path, folder: Path, where: str, includers: tuple[Path, ...] = ()) -> Path:
    packaged = PACKAGED_CONFS / (name.relative_to("confs") if name.is_relative_to("confs") else name)
    found = [path for path in (folder / name, packaged) if path.is_file()]
    if not found:
        nearby = [*(folder / name).parent.glob("*.gin"), *packaged.parent.glob("*.gin")]
        hint = suggest(name.name, (path.name for path in nearby or PACKAGED_CONFS.glob("*.gin")))
        raise UserError(f"{where}: there is no conf file '{name}', packaged or in {folder.resolve()}. {hint}")
    # A user's ppo_cartpole.gin may include the packaged file of the same name.
    return found[-1] if includers and found[0].samefile(includers[-1]) else found[0]


def _read_file(path: Path, includers: tuple[Path, ...]) -> Iterator[Statement]:
    if path.stat().st_size > MAX_CONF_BYTES:
        raise UserError(f"{path} is larger than {MAX_CONF_BYTES:,} bytes, the limit for a conf.")
    if path.suffix == ".py":
        raise UserError(
            f"{path} is Python, and confs here are gin files. docs/from-alf.md shows how to port ALF's."
        )
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return parse(migrate_conf_file(text, path), str(path), (*includers, path))


class _RepeatedKey(Exception):
    """Its arguments are the line and the key."""


class _Parser(config_parser.ConfigParser):  # type: ignore[misc]
    """gin's own grammar, with references and macros left unresolved."""

    def __init__(self, text: str) -> None:
        super().__init__(text, parser_delegate=self)
        self._open_dicts: list[dict[Any, Any]] = []

    def configurable_reference(self, scoped_name: str, evaluate: bool) -> Reference:
        scope, _, name = scoped_name.rpartition("/")
        return Reference(scope, name, evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)

    def _maybe_parse_container(self) -> tuple[bool, Any]:
        self._open_dicts.append({})
        parsed = super()._maybe_parse_container()
        self._open_dicts.pop()
        return parsed

    def _parse_dict_item(self) -> tuple[Any, Any]:
        line, (key, value) = self.current_token.start[0], super()._parse_dict_item()
        if self._open_dicts[-1].setdefault(key, value) != value:  # gin would drop the first
            raise _RepeatedKey(line, key)
        return key, value

    def _maybe_parse_basic_type(self) -> tuple[bool, Any]:
        negated = self.current_token.string == "-"
        parsed, value = super()._maybe_parse_basic_type()
        if negated and not parsed:  # gin would drop the sign of -%MACRO
            self._raise_syntax_error("Only a number can be negated.")
        return parsed, value


def _parse_gin(text: str, where: Callable[[int | None], str]) -> list[Any]:
    statements: list[Any] = []
    try:
        statements.extend(_Parser(text))
    except _RepeatedKey as error:
        line, key = error.args
        raise UserError(f"{where(line)}: a dict has the key {key!r} twice. Keep one, or join them.") from None
    except SyntaxError as error:
        if bare := re.fullmatch(
            r"\s*([\w./]+)\s*=\s*(?![Tt]rue|[Ff]alse|[Nn]one)([A-Za-z][\w:/-]*)\s*", error.text or ""
        ):
            raise UserError(
                f"{where(error.lineno)}: cannot read {bare[0].strip()!r}, as text needs quotes. Write "
                f"{bare[1]} = '{bare[2]}', and in a shell put double quotes round it all. A @reference or a "
                "%MACRO needs its sign."
            ) from None
        raise UserError(
            f"{where(error.lineno)}: cannot read {(error.text or '').strip()!r}. Write Name.parameter = "
            "value, where a value is a number, a 'quoted string', True, False, None, a list, a @reference or "
            "a %MACRO. gin has no arithmetic."
        ) from None
    except (tokenize.TokenError, TypeError, RecursionError):
        line = statements[-1].location.line_num + 1 if statements else 1
        raise UserError(f"{where(line)}: a bracket or quote from here on is unclosed or misused.") from None
    return statements
