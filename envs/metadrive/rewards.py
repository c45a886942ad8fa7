"""Reward terms beyond MetaDrive's own. A term is any callable from a `DrivingState` to a reward."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gin

from framework.core.annotations import NonNegative

STEP_SECONDS = 0.1
# Near a standstill the simulator's brakes judder, which is no fault of the driver's.
_COMFORT_MIN_SPEED = 1.5


class DrivingState:
    """The ego car after a simulator step of 0.1 s, as a reward term sees it.

    Rates are central differences over the latest steps. `vehicle` is MetaDrive's own ego vehicle.
    """

    def __init__(self, vehicle: Any) -> None:
        self.vehicle = vehicle  # MetaDrive's own object
        self._speeds = deque([float(vehicle.speed)] * 3, maxlen=3)
        self._headings = deque([float(vehicle.heading_theta)] * 5, maxlen=5)

    def advance(self) -> None:
        self._speeds.append(float(self.vehicle.speed))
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
        return (self._speeds[2] - self._speeds[0]) / (2 * STEP_SECONDS)

    @property
    def longitudinal_jerk(self) -> float:
        """The second derivative of the speed, in m/s³."""
        return (self._speeds[2] - 2 * self._speeds[1] + self._speeds[0]) / STEP_SECONDS**2

    @property
    def lateral_jerk(self) -> float:
        """The third derivative of the heading, in rad/s³."""
        h = self._headings
        return (h[4] - 2 * h[3] + 2 * h[1] - h[0]) / (2 * STEP_SECONDS**3)


RewardTerm = Callable[[DrivingState], float]


@gin.configurable
@dataclass(frozen=True)
class VehicleCrashCost:
    """Charges `cost` for hitting a vehicle, on top of the crash penalty."""

    cost: NonNegative = 20.0

    def __call__(self, state: DrivingState) -> float:
        return -self.cost * state.vehicle.crash_vehicle


@gin.configurable
@dataclass(frozen=True)
class BrokenLineCost:
    """Charges `cost` for each simulator step on a broken lane line."""

    cost: NonNegative = 0.05

    def __call__(self, state: DrivingState) -> float:
        return -self.cost * state.vehicle.on_broken_line


@dataclass(frozen=True)
class _ComfortCost:
    """Charges min(weight · excess², max_cost) a step, where excess is the discomfort above `threshold`.

    Nothing is charged near a standstill.
    """

    weight: NonNegative = 0.001
    threshold: NonNegative = 4.0
    max_cost: NonNegative = 0.8

    def _reward(self, state: DrivingState, discomfort: float) -> float:
        if state.speed <= _COMFORT_MIN_SPEED:
            return 0.0
        return -min(self.weight * max(0.0, discomfort - self.threshold) ** 2, self.max_cost)


@gin.configurable
@dataclass(frozen=True)
class HarshBrakingCost(_ComfortCost):
    """Charges min(weight · excess², max_cost) for deceleration above `threshold`, in m/s²."""

    weight: NonNegative = 2.0
    threshold: NonNegative = 1.2
    max_cost: NonNegative = 1.0

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, -state.acceleration)


@gin.configurable
@dataclass(frozen=True)
class LongitudinalJerkCost(_ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute longitudinal jerk above `threshold`, in m/s³."""

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, abs(state.longitudinal_jerk))


@gin.configurable
@dataclass(frozen=True)
class LateralJerkCost(_ComfortCost):
    """Charges min(weight · excess², max_cost) for absolute lateral jerk above `threshold`, in rad/s³."""

    def __call__(self, state: DrivingState) -> float:
        return self._reward(state, abs(state.lateral_jerk))


COSTS = (VehicleCrashCost, BrokenLineCost, HarshBrakingCost, LongitudinalJerkCost, LateralJerkCost)
