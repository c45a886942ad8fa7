"""Reward terms to add to highway-env's own. A term is any callable from a `HighwayState` to a reward."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gin

from framework.core.annotations import NonNegative, Positive

# A road's start and end nodes, and the lane's number, counted from the left.
LaneIndex = tuple[str, str, int]


class HighwayState:
    """The scene after a step, as a reward term sees it, in metres and seconds.

    It is built before the step, so that it can tell what changed.

    Attributes:
        action: the action of this step.
        vehicle: highway-env's own ego vehicle.
        road: highway-env's own road, with its `network` and `vehicles`.
    """

    def __init__(self, simulator: Any, action: Any) -> None:
        self.action = action
        self.vehicle, self.road = simulator.vehicle, simulator.road  # highway-env's own objects
        self._lane_before = self._intended_lane
        self._positions_before = {each: each.position.copy() for each in self.road.vehicles}

    @property
    def speed(self) -> float:
        """The ego's speed in m/s."""
        return float(self.vehicle.speed)

    @property
    def changed_lane(self) -> bool:
        """Whether this step began a lane change. With continuous steering, whether it crossed a line."""
        before, now = self._lane_before, self._intended_lane
        lanes_before, lanes_now = (len(self.road.network.all_side_lanes(lane)) for lane in (before, now))
        return before[2] != now[2] and lanes_before == lanes_now  # else the road itself renumbers its lanes

    @property
    def right_lane(self) -> LaneIndex | None:
        """The lane to the right, if there is one that may be entered."""
        start, end, number = self.vehicle.lane_index
        lanes = self.road.network.graph[start][end]
        return (
            (start, end, number + 1) if number + 1 < len(lanes) and not lanes[number + 1].forbidden else None
        )

    @property
    def num_passed_on_the_right(self) -> int:
        """The number of cars in lanes to the left that were ahead before this step, and no longer are."""
        ego, before = self.vehicle, self._positions_before

        def along(position: Any) -> float:
            return ego.lane.local_coordinates(position)[0]

        return sum(
            bool(along(before[other]) > along(before[ego]) and along(other.position) <= along(ego.position))
            for other in self.road.vehicles
            if other in before
            and other.lane_index[:2] == ego.lane_index[:2]
            and other.lane_index[2] < ego.lane_index[2]
        )

    def gaps(self, lane: LaneIndex | None = None) -> tuple[float, float]:
        """Return the gaps to the cars ahead and behind in `lane` (default: the ego's).

        Each is in metres from bumper to bumper, and infinite where there is no car.
        """
        ego = self.vehicle

        def gap(other: Any) -> float:
            if other is None:
                return math.inf
            return max(0.0, float(abs(ego.lane_distance_to(other)) - (ego.LENGTH + other.LENGTH) / 2))

        ahead, behind = self.road.neighbour_vehicles(ego, lane)
        return gap(ahead), gap(behind)

    @property
    def _intended_lane(self) -> LaneIndex:
        return getattr(self.vehicle, "target_lane_index", self.vehicle.lane_index)


RewardTerm = Callable[[HighwayState], float]


@gin.configurable
@dataclass(frozen=True)
class SafeDistanceCost:
    """A cost for following the car ahead too closely.

    Args:
        cost: the cost of a step with no gap at all.
        headway_seconds: the time gap at which the cost has fallen, linearly, to 0.
    """

    cost: NonNegative = 0.3
    headway_seconds: Positive = 1.0

    def __call__(self, state: HighwayState) -> float:
        safe_gap, gap = self.headway_seconds * state.speed, state.gaps()[0]
        return -self.cost * (1 - gap / safe_gap) if gap < safe_gap else 0.0


@gin.configurable
@dataclass(frozen=True)
class RightOvertakingCost:
    """Charges `cost` for each car that the ego overtakes on the right."""

    cost: NonNegative = 0.3

    def __call__(self, state: HighwayState) -> float:
        return -self.cost * state.num_passed_on_the_right


@gin.configurable
@dataclass(frozen=True)
class KeepRightCost:
    """Charges `cost` for each step in which the lane to the right is free.

    Args:
        free_ahead_seconds: the gap ahead that a free lane exceeds, in seconds at the ego's speed.
        free_behind_seconds: the same for the gap behind.
    """

    cost: NonNegative = 0.05
    free_ahead_seconds: NonNegative = 2.0
    free_behind_seconds: NonNegative = 0.5

    def __call__(self, state: HighwayState) -> float:
        if state.right_lane is None:
            return 0.0
        ahead, behind = state.gaps(state.right_lane)
        is_free = (
            ahead > self.free_ahead_seconds * state.speed and behind > self.free_behind_seconds * state.speed
        )
        return -self.cost * is_free


@gin.configurable
@dataclass(frozen=True)
class LaneChangeCost:
    """Charges `cost` for each lane change."""

    cost: NonNegative = 0.05

    def __call__(self, state: HighwayState) -> float:
        return -self.cost * state.changed_lane
