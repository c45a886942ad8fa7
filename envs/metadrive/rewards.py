"""The reward, term by term. One beyond MetaDrive's own is a function of a `Scene` or a `DrivingState`."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gin
import numpy as np

from envs.sim.rates import acceleration_of, lateral_jerk_of, longitudinal_jerk_of
from envs.sim.scene import Scene, array_term, no_such_field
from envs.sim.state import MAX_SPEED
from framework.core.annotations import NonNegative, Scored

# Near a standstill the simulator's brakes judder, which is no fault of the driver's.
_COMFORT_MIN_SPEED = 1.5
_MOTION = ("speed", "acceleration", "longitudinal_jerk", "lateral_jerk", "crashed_vehicle", "on_broken_line")


class DrivingState:
    """The ego car after a simulator step of 0.1 s, as a reward term without `@array_term` sees it.

    Rates are central differences over the latest steps. `vehicle` is MetaDrive's own ego vehicle.
    """

    def __init__(self, vehicle: Any) -> None:
        self.vehicle, self._heading = vehicle, vehicle.heading_theta
        # NumPy's scalars, so that `~` on a comparison means what it does on a scene's arrays.
        self._speeds = deque([np.float64(vehicle.speed)] * 3, maxlen=3)
        self._turns = deque([np.float64(0)] * 4, maxlen=4)

    def advance(self) -> None:
        self._speeds.append(np.float64(self.vehicle.speed))
        before, self._heading = self._heading, self.vehicle.heading_theta
        self._turns.append(np.float64(math.remainder(self._heading - before, math.tau)))

    def copy_into(self, seat: Any) -> None:
        seat["speeds"], seat["turns"] = self._speeds, self._turns
        for name in _MOTION:
            seat[name] = getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        raise no_such_field("without @array_term, a reward term's state", name, [*_MOTION, "vehicle"])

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
        return lateral_jerk_of(self._turns)

    @property
    def crashed_vehicle(self) -> Any:
        """Whether the car has hit another."""
        return np.bool_(self.vehicle.crash_vehicle)

    @property
    def on_broken_line(self) -> Any:
        return np.bool_(self.vehicle.on_broken_line)


RewardTerm = Callable[[Any], Any]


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

    def __call__(self, scene: Scene) -> np.ndarray:
        return -self.cost * scene.crashed_vehicle


@gin.configurable
@array_term
@dataclass(frozen=True)
class BrokenLineCost:
    """Charges `cost` for each simulator step on a broken lane line."""

    cost: Scored[NonNegative] = 0.05

    def __call__(self, scene: Scene) -> np.ndarray:
        return -self.cost * scene.on_broken_line


@array_term
@dataclass(frozen=True)
class ComfortCost:
    """Charges min(weight · excess², max_cost) a step, where excess is the discomfort above `threshold`.

    Nothing is charged near a standstill.
    """

    weight: Scored[NonNegative] = 0.001
    threshold: Scored[NonNegative] = 4.0
    max_cost: Scored[NonNegative] = 0.8

    def _reward(self, scene: Scene, discomfort: np.ndarray) -> np.ndarray:
        cost = np.minimum(self.weight * np.maximum(0.0, discomfort - self.threshold) ** 2, self.max_cost)
        return -cost * (scene.speed > _COMFORT_MIN_SPEED)


@gin.configurable
@dataclass(frozen=True)
class HarshBrakingCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for deceleration above `threshold`, in m/s²."""

    weight: Scored[NonNegative] = 2.0
    threshold: Scored[NonNegative] = 1.2
    max_cost: Scored[NonNegative] = 1.0

    def __call__(self, scene: Scene) -> np.ndarray:
        return self._reward(scene, -scene.acceleration)


@gin.configurable
@dataclass(frozen=True)
class LongitudinalJerkCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute longitudinal jerk above `threshold`, in m/s³."""

    def __call__(self, scene: Scene) -> np.ndarray:
        return self._reward(scene, abs(scene.longitudinal_jerk))


@gin.configurable
@dataclass(frozen=True)
class LateralJerkCost(ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute lateral jerk above `threshold`, in rad/s³."""

    def __call__(self, scene: Scene) -> np.ndarray:
        return self._reward(scene, abs(scene.lateral_jerk))


COSTS = (VehicleCrashCost, BrokenLineCost, HarshBrakingCost, LongitudinalJerkCost, LateralJerkCost)
