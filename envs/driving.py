"""What the driving suites measure in the same way, so that their scorecards compare."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from framework.core.errors import UserError

Term = TypeVar("Term")

OUTCOMES = ("success", "crash", "off_road", "timeout")  # each episode has exactly one, or else the next
OTHER_ENDING = "other_ending"  # a user's subclass ended it, and did not say why
METRIC_UNITS = {"speed": "m/s", "route_completion": "%", "comfort": "%", "jerk": "m/s³"}
CREEPING_M_PER_S = 2.0  # a brisk walk

_COMFORTABLE_M_PER_S2 = 3.0


class Ride:
    """Accumulates an episode's comfort, jerk and distance. Velocities are complex, vx + i·vy, in m/s."""

    def __init__(self, velocity: complex) -> None:
        self._velocity, self._acceleration = velocity, 0j
        self._count = self._num_comfortable = 0
        self._jerk_sum = self.distance_m = 0.0

    def add(self, velocity: complex, interval_seconds: float) -> None:
        acceleration = (velocity - self._velocity) / interval_seconds
        self._count += 1
        self._num_comfortable += abs(acceleration) <= _COMFORTABLE_M_PER_S2
        self._jerk_sum += abs(acceleration - self._acceleration) / interval_seconds
        self.distance_m += abs(velocity) * interval_seconds
        self._velocity, self._acceleration = velocity, acceleration

    def metrics(self) -> dict[str, float]:
        """Return the share of the time with a mild acceleration in any direction, and the mean jerk."""
        return {"comfort": self._num_comfortable / self._count, "jerk": self._jerk_sum / self._count}


def own_verdict(info: Mapping[str, Any]) -> bool | None:
    """Return whether a task calls the episode that ends with this info a success, if it says."""
    verdict = info.get("episode_metrics", {}).get("success", info.get("is_success"))
    return None if verdict is None else bool(verdict)


def outcome_flags(outcome: str) -> dict[str, bool]:
    return dict.fromkeys(OUTCOMES, False) | {outcome: True}


def refuse_nan(action: Any) -> None:
    """A simulator would carry it into the car's position, or clip it to a full turn."""
    values = np.asarray(action)
    if values.dtype.kind == "f" and np.isnan(values).any():
        values = values[np.isnan(values).any(-1)][0] if values.ndim > 1 else values  # of a batch, the first
        raise UserError(f"the action {values} holds NaN. Check the policy's inputs and weights.")


def name_terms(terms: Sequence[Term], taken: Collection[str]) -> dict[str, Term]:
    """Return reward terms by snake-case name, with a number added to a name that is taken."""
    named: dict[str, Term] = {}
    for number, term in enumerate(terms, 1):
        name = snake_case_name(term)
        named[f"{name}_{number}" if name in (*named, *taken) else name] = term
    return named


def snake_case_name(function: Any) -> str:
    """Return the name of a function, or of a callable object's class."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", getattr(function, "__name__", type(function).__name__)).lower()
