"""The reward, term by term. One beyond MetaDrive's own is any callable from a `DrivingState` to a reward."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import gin
import numpy as np

from framework.core.annotations import NonNegative, Scored

STEP_SECONDS = 0.1
MAX_SPEED = 80 / 3.6  # above it the engine gives nothing
# Near a standstill the simulator's brakes judder, which is no fault of the driver's.
_COMFORT_MIN_SPEED = 1.5


# Central differences over the latest three speeds or five headings, oldest first. The twin compiles them.
def acceleration_of(speeds: Sequence[float]) -> float:
    return (speeds[2] - speeds[0]) / (2 * STEP_SECONDS)


def longitudinal_jerk_of(speeds: Sequence[float]) -> float:
    return (speeds[2] - 2 * speeds[1] + speeds[0]) / STEP_SECONDS**2


def lateral_jerk_of(headings: Sequence[float]) -> float:
    return (headings[4] - 2 * headings[3] + 2 * headings[1] - headings[0]) / (2 * STEP_SECONDS**3)


class DrivingState:
    """The ego car after a simulator step of 0.1 s, as a reward term sees it.

    Rates are central differences over the latest steps. `vehicle` is MetaDrive's own ego vehicle.
    """

    def __init__(self, vehicle: Any) -> None:
        self.vehicle = vehicle  # MetaDrive's own object
        # NumPy's scalars, so that `~` on a comparison means what it does on the twin's arrays.
        self._speeds = deque([np.float64(vehicle.speed)] * 3, maxlen=3)
        self._headings = deque([np.float64(vehicle.heading_theta)] * 5, maxlen=5)

    def advance(self) -> None:
        self._speeds.append(np.float64(self.vehicle.speed))
        # Unwrapped, or driving through ±π would look like a violent turn.
        turn = math.remainder(self.vehicle.heading_theta - self._headings[-1], math.tau)
        self._headings.append(self._headings[-1] + turn)

    @property
    def speed(self) -> float:
        """The speed in m/s."""
        return self._speeds[-1]

    @property
    def acceleration(self) -> float:
        """The rate of change of the speed, in m/s². It is negative when braking."""
        return acceleration_of(self._speeds)

    @property
    def longitudinal_jerk(self) -> float:
        """The second derivative of the speed, in m/s³."""
        return longitudinal_jerk_of(self._speeds)

    @property
    def lateral_jerk(self) -> float:
        """The third derivative of the heading, in rad/s³."""
        return lateral_jerk_of(self._headings)

    @property
    def crashed_vehicle(self) -> Any:
        """Whether the car has hit another."""
        return np.bool_(self.vehicle.crash_vehicle)

    @property
    def on_broken_line(self) -> Any:
        return np.bool_(self.vehicle.on_broken_line)


RewardTerm = Callable[[DrivingState], float]
Term = TypeVar("Term")


def array_term(term: Term) -> Term:
    """Mark a reward term, a function or a class, as one that the twin can follow.

    There the state's attributes are NumPy arrays over many environments and steps, and it has no `vehicle`.
    """
    term.works_on_arrays = True  # type: ignore[attr-defined]
    return term


@dataclass(frozen=True)
class RouteReward:
    """The weights of MetaDrive's own reward, as in `suite_metadrive.load`."""

    driving_reward: float
    speed_reward: float
    success_reward: float
    crash_penalty: float
    out_of_road_penalty: float


ROUTE_TERMS = ("progress", "speed", "arrival", "off_road", "crash")


def route_terms(
    weights: RouteReward, progress_m: Any, speed: Any, has_arrived: Any, is_off_road: Any, has_crashed: Any
) -> dict[str, Any]:
    """Return MetaDrive's own reward term by term, for one step or for arrays of them.

    An ending replaces the first two, and of several endings only the first counts.
    """
    is_off_road = is_off_road & ~has_arrived
    has_crashed = has_crashed & ~has_arrived & ~is_off_road
    goes_on = ~(has_arrived | is_off_road | has_crashed)
    values = (
        weights.driving_reward * progress_m * goes_on,
        weights.speed_reward * speed / MAX_SPEED * goes_on,
        weights.success_reward * has_arrived,
        -weights.out_of_road_penalty * is_off_road,
        -weights.crash_penalty * has_crashed,
    )
    return dict(zip(ROUTE_TERMS, values, strict=True))


@gin.configurable
@array_term
@dataclass(frozen=True)
class VehicleCrashCost:
    """Charges `cost` for hitting a vehicle, on top of the crash penalty."""

    cost: Scored[NonNegative] = 20.0

    def __call__(self, state: DrivingState) -> float:
        return -self.cost * state.crashed_vehicle


@gin.configurable
@array_term
@dataclass(frozen=True)
class BrokenLineCost:
    """Charges `cost` for each simulator step on a broken lane line."""

    cost: Scored[NonNegative] = 0.05

    def __call__(self, state: DrivingState) -> float:
        return -self.cost * state.on_broken_line


@array_term
@dataclass(frozen=True)
class ComfortCost:
    """Charges min(weight · excess², max_cost) a step, where excess is the discomfort above `threshold`.

    Nothing is charged near a standstill.
    """

    weight: Scored[NonNegative] = 0.001
    threshold: Scored[NonNegative] = 4.0
    max_cost: Scored[NonNegative] = 0.8

    def _reward(self, state: DrivingState, discomfort: float) -> float:
        cost = np.minimum(self.weight * np.maximum(0.0, discomfort - self.threshold) ** 2, self.max_cost)
        return -cost * (state.speed > _COMFORT_MIN_SPEED)


@gin.configurable
@dataclass(frozen=True)
class HarshBrakingCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for deceleration above `threshold`, in m/s²."""

    weight: Scored[NonNegative] = 2.0
    threshold: Scored[NonNegative] = 1.2
    max_cost: Scored[NonNegative] = 1.0

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, -state.acceleration)


@gin.configurable
@dataclass(frozen=True)
class LongitudinalJerkCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute longitudinal jerk above `threshold`, in m/s³."""

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, abs(state.longitudinal_jerk))


@gin.configurable
@dataclass(frozen=True)
class LateralJerkCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute lateral jerk above `threshold`, in rad/s³."""

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, abs(state.lateral_jerk))


COSTS = (VehicleCrashCost, BrokenLineCost, HarshBrakingCost, LongitudinalJerkCost, LateralJerkCost)
