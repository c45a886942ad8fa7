"""What the driving suites measure in the same way, so that their scorecards compare."""

import re
from collections.abc import Collection, Sequence
from typing import TypeVar

Term = TypeVar("Term")

OUTCOMES = ("success", "crash", "off_road", "timeout")  # each episode has exactly one
METRIC_UNITS = {"speed": "m/s", "route_completion": "%", "comfort": "%", "jerk": "m/s³"}
CREEPING_M_PER_S = 2.0  # a brisk walk

_COMFORTABLE_M_PER_S2 = 3.0


class Ride:
    """Accumulates an episode's comfort, jerk and distance. Velocities are complex, vx + i·vy, in m/s."""

    def __init__(self, velocity: complex, interval_seconds: float) -> None:
        self._velocity, self._acceleration, self._interval = velocity, 0j, interval_seconds
        self._count = self._num_comfortable = 0
        self._jerk_sum = self.distance_m = 0.0

    def add(self, velocity: complex) -> None:
        acceleration = (velocity - self._velocity) / self._interval
        self._count += 1
        self._num_comfortable += abs(acceleration) <= _COMFORTABLE_M_PER_S2
        self._jerk_sum += abs(acceleration - self._acceleration) / self._interval
        self.distance_m += abs(velocity) * self._interval
        self._velocity, self._acceleration = velocity, acceleration

    def metrics(self) -> dict[str, float]:
        """Return the share of the time with a mild acceleration in any direction, and the mean jerk."""
        return {"comfort": self._num_comfortable / self._count, "jerk": self._jerk_sum / self._count}


def name_terms(terms: Sequence[Term], taken: Collection[str]) -> dict[str, Term]:
    """Return reward terms by snake-case name, with a number added to a name that is taken."""
    named: dict[str, Term] = {}
    for number, term in enumerate(terms, 1):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", getattr(term, "__name__", type(term).__name__)).lower()
        named[f"{name}_{number}" if name in (*named, *taken) else name] = term
    return named
