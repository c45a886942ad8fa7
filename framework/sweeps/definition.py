"""A sweep conf: the lines of `Sweep`, and the statements that its trials share."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import gin

from framework.config.conf import Conf, check_conf
from framework.config.syntax import Binding, Import, Macro, Statement, parse, read_include, read_statements
from framework.config.usage import macros_in
from framework.core.annotations import NonNegativeInt, Positive, PositiveInt, Range
from framework.core.errors import UserError

MAX_TRIALS = 10_000
INCLUDE = "include"  # the key whose values are conf files

_SET_BY_SWEEP = {"TrainerConfig.random_seed": "Set Sweep.seeds", "TrainerConfig.evaluate": "It is always on"}
_BAD_MEASURES = ("mean_cost", "crash_rate", "off_road_rate", "timeout_rate", "mean_jerk")
_TABLES = ("Sweep.grid", "Sweep.search")
_SEARCH_OPTIONS = ("num_settings", "settings_per_round", "pruning")


@gin.configurable
@dataclass(frozen=True)
class Sweep:
    """The settings of a sweep. docs/sweeps.md explains each."""

    grid: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    seeds: Annotated[int, Range(1, MAX_TRIALS)] | Sequence[Annotated[int, Range(0, 2**32 - 1)]] = 3

    num_settings: PositiveInt = 20
    settings_per_round: PositiveInt = 4
    pruning: bool = True

    cores_per_trial: PositiveInt | None = None
    gpus_per_trial: Annotated[float, Range(0, 1)] | None = None
    max_cores: PositiveInt | None = None
    max_gpus: NonNegativeInt | None = None
    max_memory_gb: Positive | None = None
    max_retries: NonNegativeInt = 2

    rank_by: str = "average_return"
    lower_is_better: bool | None = None

    @property
    def measure(self) -> "Measure":
        is_bad = self.rank_by in _BAD_MEASURES if self.lower_is_better is None else self.lower_is_better
        return Measure(self.rank_by, is_bad)


@dataclass(frozen=True)
class Measure:
    """The metric of the validation episodes that ranks a sweep."""

    name: str = "average_return"
    lower_is_better: bool = False

    @property
    def is_reward(self) -> bool:
        return self.name == "average_return" or self.name.startswith("mean_reward_")

    @property
    def label(self) -> str:
        return "validation " + self.name.removeprefix("average_").removeprefix("mean_").replace("_", " ")


@dataclass(frozen=True)
class Span:
    """A range to search."""

    low: float
    high: float
    is_logarithmic: bool

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __str__(self) -> str:
        scale = ", on a log scale" if self.is_logarithmic else ""
        return f"{'integers' if self.is_whole else 'numbers'} from {self.low} to {self.high}{scale}"


@dataclass(frozen=True)
class SweepConf:
    name: str
    options: Sweep
    is_search: bool
    axes: dict[str, list[Any] | Span]  # references and macros among the values stay as written
    axes_line: Binding
    statements: list[Statement]  # of the trials, with `axes_line` in its place
    own_macros: set[str]  # those that the sweep's lines read

    def statements_for(self, values: Mapping[str, Any]) -> list[Statement]:
        """Return the conf's statements for one combination of swept values.

        A swept include stands where the sweep's line does, and any other value overrides the whole conf.
        """
        line, included = self.axes_line, values.get(INCLUDE)
        in_place = read_include(included, line) if included else []
        return [
            *(part for each in self.statements for part in (in_place if each is line else [each])),
            *(_binding(key, value, line.where) for key, value in values.items() if key != INCLUDE),
            _binding("TrainerConfig.evaluate", True, line.where),
        ]


def read_sweep(path: Path, gin_params: Sequence[str]) -> SweepConf:
    statements = read_statements(path, gin_params)
    own = {each.parameter: each for each in statements if isinstance(each, Binding) and _is_own(each)}
    if not own:
        check_conf(statements)  # which finds a misspelt name
        raise UserError(
            f"{path} sweeps nothing. Add a line such as Sweep.grid = {{'GAMMA': [0.98, 0.99]}}, or train "
            "it with python -m framework.train."
        )
    _refuse_repeated(statements)
    macros = Conf([], [each for each in statements if isinstance(each, Binding) and each.is_macro])
    lines = [own[name] for name in ("grid", "search") if name in own and own[name].value is not None]
    if len(lines) > 1:
        raise lines[1].error("give Sweep.grid or Sweep.search, not both. A search takes lists of values too.")
    line = lines[0] if lines else replace(next(iter(own.values())), value={})
    is_search = bool(lines) and line.parameter == "search"
    if not is_search and (idle := [own[name] for name in _SEARCH_OPTIONS if name in own]):
        raise idle[0].error(f"{idle[0].key} has no effect without Sweep.search. Remove the line.")

    plain = [replace(each, value=macros.expand(each)) for each in own.values() if each not in lines]
    with check_conf([*(each for each in statements if isinstance(each, Import)), *plain]).applied():
        options = Sweep()
    if not re.fullmatch(r"average_(return|episode_length)|mean_.+|.+_rate", options.rank_by):
        raise own["rank_by"].error(
            f"'{options.rank_by}' is no metric of episodes. Spell it as metrics.jsonl does, such as "
            "'success_rate' or 'mean_cost'."
        )
    axes = _read_axes(line, macros, is_search)
    _check_size(options, axes, is_search, own.get("seeds", line), line)
    shared = [
        each for each in statements if each is line or not (isinstance(each, Binding) and _is_own(each))
    ]
    _refuse_overridden(shared, axes)
    return SweepConf(path.stem, options, is_search, axes, line, shared, macros_in(macros, own.values()))


def _is_own(binding: Binding) -> bool:
    return binding.key == f"Sweep.{binding.parameter}"


def _binding(key: str, value: Any, where: str) -> Binding:
    (binding,) = parse(f"{key} = None", where)
    assert isinstance(binding, Binding)
    return replace(binding, value=value)


def _read_axes(line: Binding, macros: Conf, is_search: bool) -> dict[str, list[Any] | Span]:
    def unwrapped(value: Any) -> Any:
        return macros.expand(replace(line, value=value)) if isinstance(value, Macro) else value

    if not isinstance(table := unwrapped(line.value), dict) or (is_search and not table):
        raise line.error(f"{line.key} must map names to values, as {{'GAMMA': [0.98, 0.99]}} does.")
    axes: dict[str, list[Any] | Span] = {}
    for key, written in table.items():
        if not isinstance(key, str) or not re.fullmatch(r"\w+([./]\w+)*", key):
            raise line.error(f"{key!r} is no name to sweep. Write it as 'Adam.lr' or 'GAMMA', in quotes.")
        if key in _SET_BY_SWEEP:
            raise line.error(f"{key} cannot be swept. {_SET_BY_SWEEP[key]}.")
        values = unwrapped(written)
        if is_search and isinstance(values, tuple) and key != INCLUDE:
            axes[key] = _read_span(key, tuple(map(unwrapped, values)), line)
        elif not isinstance(values, list | tuple) or not values:
            raise line.error(f"'{key}' needs a list of values, not {values!r}.")
        elif len(values) == 3 and values[2] == "log" and not isinstance(values[0], str):
            raise line.error(f"'{key}': write a range in round brackets, and in Sweep.search.")
        elif key == INCLUDE and not all(isinstance(each, str) and each for each in values):
            raise line.error(f"'{INCLUDE}' needs the names of conf files, in quotes, not {values!r}.")
        else:
            axes[key] = list(values)
    return axes


def _read_span(key: str, values: tuple[Any, ...], line: Binding) -> Span:
    match values:
        case (int() as low, int() as high) if high == low + 1:
            raise line.error(
                f"'{key}': {values} would try two integers. Write {(float(low), float(high))} for all "
                f"numbers between them, or {[low, high]} for just those."
            )
        case (int() | float() as low, int() | float() as high) if low < high:
            return Span(low, high, is_logarithmic=False)
        case (int() | float() as low, int() | float() as high, "log") if 0 < low < high:
            return Span(low, high, is_logarithmic=True)
    raise line.error(
        f"'{key}' needs a range (low, high), a range (low, high, 'log') above 0, or a [list] of values, "
        f"not {values!r}."
    )


def _check_size(
    options: Sweep, axes: Mapping[str, Any], is_search: bool, seeds: Binding, line: Binding
) -> None:
    if not options.seeds or not (
        isinstance(options.seeds, int) or len({*options.seeds}) == len(options.seeds)
    ):
        raise seeds.error("Sweep.seeds needs a count, or a list in which no seed repeats.")
    num_seeds = options.seeds if isinstance(options.seeds, int) else len(options.seeds)
    count = num_seeds * (options.num_settings if is_search else math.prod(map(len, axes.values())))
    if count > MAX_TRIALS:
        raise line.error(f"that makes {count:,} trials, and the limit is {MAX_TRIALS:,}. Sweep fewer values.")


def _refuse_repeated(statements: Sequence[Statement]) -> None:
    """Refuse a second grid or search line. One expects it to add keys, but gin keeps only the last."""
    tables = [each for each in statements if isinstance(each, Binding) and each.key in _TABLES and each.depth]
    for first, second in pairwise(tables):
        if (first.key, first.depth) == (second.key, second.depth):
            raise second.error(f"{second.key} would replace that of {first.where}. Put all keys in one.")


def _refuse_overridden(statements: Sequence[Statement], axes: Mapping[str, Any]) -> None:
    """Refuse a user's binding that the sweep would override. Those of an included conf may be."""
    for each in statements:
        if isinstance(each, Binding) and each.depth == 0 and each.key in axes:
            raise each.error(f"the sweep sets {each.key}. Change its values in Sweep.grid or Sweep.search.")
        if isinstance(each, Binding) and each.depth <= 1 and str(each) == "TrainerConfig.evaluate = False":
            raise each.error("a sweep ranks its trials on validation episodes, so remove this line.")
