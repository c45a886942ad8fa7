"""An axis with round ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_STEPS = 6
_PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3}


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]  # it runs from the first to the last

    def share(self, values: np.ndarray | float) -> np.ndarray:
        """Return how far along the axis the values lie, from 0 to 1."""
        return (np.asarray(values) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    @property
    def labels(self) -> list[str]:
        step = self.ticks[1] - self.ticks[0]
        prefix, size = next(((name, size) for name, size in _PREFIXES.items() if step >= size / 2), ("", 1))
        return [f"{tick / size:,.10g}{prefix}" if tick else "0" for tick in self.ticks]


def axis_over(low: float, high: float) -> Axis:
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        margin = abs(low) / 10
        low, high = (low - margin, high + margin) if margin > 1e-12 else (0, 1)
    least = (high - low) / _MAX_STEPS
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    # Rounded, or a mean of 500.00000000001 would add a tick.
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return Axis([index * step for index in range(first, last + 1)])
