"""Reward terms to add to highway-env's own. A term is any callable from a `HighwayState` to a reward."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gin

from framework.core.annotations import NonNegative, Positive

LaneIndex = tuple[
    str, str, int
]  # a stretch of road from one node to another, and a lane counted from the left


class HighwayState:
    """The scene after a step, in metres and seconds. It is made before the step, to know what changed."""

    def __init__(self, simulator: Any, action: Any) -> None:
        self.action = action
        self.vehicle, self.road = simulator.vehicle, simulator.road  # highway-env's own objects
        self._lane_before = self._intended_lane
        self._positions_before = {each: each.position.copy() for each in self.road.vehicles}

    @property
    def speed(self) -> float:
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
        """The cars in lanes to the left that were ahead before this step, and no longer are."""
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
        """From bumper to bumper, ahead and behind, in a lane (default: the ego's). Infinite with no car."""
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
    """Rises from 0, at a gap of `headway_seconds` to the car ahead, to `cost` with no gap at all."""

    cost: NonNegative = 0.3
    headway_seconds: Positive = 1.0

    def __call__(self, state: HighwayState) -> float:
        safe_gap, gap = self.headway_seconds * state.speed, state.gaps()[0]
        return -self.cost * (1 - gap / safe_gap) if gap < safe_gap else 0.0


@gin.configurable
@dataclass(frozen=True)
class RightOvertakingCost:
    """For each car overtaken on its right."""

    cost: NonNegative = 0.3

    def __call__(self, state: HighwayState) -> float:
        return -self.cost * state.num_passed_on_the_right


@gin.configurable
@dataclass(frozen=True)
class KeepRightCost:
    """For each step while the lane to the right is free for so many seconds ahead and behind."""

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
    """For each lane change."""

    cost: NonNegative = 0.05

    def __call__(self, state: HighwayState) -> float:
        return -self.cost * state.changed_lane
