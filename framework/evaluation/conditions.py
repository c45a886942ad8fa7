"""A grid of conditions to score one policy under, such as three densities by three maps."""

import itertools
import math
from collections.abc import Sequence

from framework.config.syntax import Binding, parse
from framework.core.errors import UserError

MAX_CONDITIONS = 1000
# Those that a table shows.
CONDITION_COLUMNS = "mean_return", "success_rate", "crash_rate", "off_road_rate", "timeout_rate", "mean_cost"

Condition = dict[str, str]  # values as a conf spells them, by their settings' names


def conditions_of(grid: Sequence[str]) -> list[Condition]:
    """Return each combination of the values in lines such as 'suite_metadrive.load.map = ["S", "O"]'."""
    axes: dict[str, list[str]] = {}
    for line in grid:
        match list(parse(line, "--grid")):
            case [Binding(value=[_, *_] as values) as binding] if binding.key not in axes:
                axes[binding.key] = list(dict.fromkeys(map(repr, values)))
            case [Binding() as binding] if binding.key in axes:
                raise UserError(f"--grid has {binding.key} twice. Put all its values into one list.")
            case _:
                raise UserError(
                    f"--grid takes one setting and a list, as in 'name = [0.1, 0.3]', not {line!r}."
                )
    if (count := math.prod(map(len, axes.values()))) > MAX_CONDITIONS:
        raise UserError(
            f"--grid makes {count:,} conditions, and the limit is {MAX_CONDITIONS:,}. Give fewer."
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()) if axes]


def short_names(condition: Condition) -> list[str]:
    """Return the settings' names without their configurables, if that keeps them apart."""
    names = [key.rpartition(".")[2] for key in condition]
    return names if len(set(names)) == len(names) else list(condition)


def as_bindings(condition: Condition) -> list[str]:
    return [f"{key} = {value}" for key, value in condition.items()]
