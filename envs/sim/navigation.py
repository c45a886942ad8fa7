"""Which lane a car is on, and how far it has come along its route."""

import math

from envs.sim.compiling import kernel
from envs.sim.geometry import FAR_M, is_within, wrap
from envs.sim.grid import items_near, rows_near
from envs.sim.lanes import lane_coordinates, lane_covers, lane_heading
from envs.sim.scenario import PATCH_M, PATCHES, Record, Scenario

_ENTRY_M = 5.0  # a car goes on to a later leg only within so much of that road's start
_MOST_LEGS_SKIPPED = 32
_PATCH_REACH_M = PATCH_M / 2 + 6  # from a patch's middle to the farthest point that it counts as covering


@kernel
def is_on_route(car: Record, lane: int) -> bool:
    """Return whether a lane belongs to the road of the car's leg. The car may have strayed from that."""
    return (car.first_lane <= lane) & (lane < car.first_lane + car.num_lanes)


@kernel
def route_coordinates(scenario: Scenario, car: Record) -> tuple[float, float]:
    """Return the car's coordinates on the leftmost lane of its leg."""
    return lane_coordinates(scenario.pieces, scenario.lanes[car.first_lane], car.position, car.along_m + 0.0)


@kernel
def put_on_lane(scenario: Scenario, car: Record, lane: int, along_m: float, aside_m: float) -> None:
    record = scenario.lanes[lane]
    car.lane, car.start_joint, car.end_joint = lane, record.start_joint, record.end_joint
    car.lane_length_m, car.along_m, car.aside_m = record.length_m, along_m, aside_m


@kernel
def put_on_leg(scenario: Scenario, car: Record, leg: int) -> None:
    road = scenario.roads[scenario.legs[leg].road]
    car.leg, car.first_lane, car.num_lanes = leg, road.first_lane, road.num_lanes
    car.first_through, car.num_through = 0, road.num_lanes
    if leg < scenario.legs[leg].last_leg:
        following = scenario.roads[scenario.legs[leg + 1].road]
        car.num_through = min(road.num_lanes, following.num_lanes)
        if scenario.lanes[road.first_lane].end_joint != scenario.lanes[following.first_lane].start_joint:
            car.first_through = road.num_lanes - car.num_through


@kernel
def locate(scenario: Scenario, car: Record) -> bool:
    """Update a car's lane and leg after a step. Return whether it is on any lane at all."""
    lane, is_on_a_lane = scenario.lanes[car.lane], True
    along_m, aside_m = lane_coordinates(scenario.pieces, lane, car.position, car.along_m + 0.0)
    car.along_m, car.aside_m = along_m, aside_m
    is_inside = (along_m >= 0) & (along_m <= lane.length_m) & (abs(aside_m) < lane.width_m / 2)
    if not (is_inside & is_on_route(car, car.lane) & _faces_along(scenario, car, lane, along_m)):
        is_on_a_lane = _find_lane(scenario, car)
        if car.along_m < _ENTRY_M and not is_on_route(car, car.lane):
            _follow_route(scenario, car)
    return is_on_a_lane


@kernel
def _faces_along(scenario: Scenario, car: Record, lane: Record, along_m: float) -> bool:
    return abs(wrap(lane_heading(scenario.pieces, lane, along_m) - car.heading)) < math.pi / 2


@kernel
def _find_lane(scenario: Scenario, car: Record) -> bool:
    """Put the car on the nearest lane under it that runs its way, and return whether any lane is under it.

    The road of its leg goes first, and then the next.
    """
    near_m, nearest_m = car.along_m + 0.0, FAR_M
    for leg in range(car.leg, min(car.leg + 1, scenario.legs[car.leg].last_leg) + 1):
        road = scenario.roads[scenario.legs[leg].road]
        for lane in range(road.first_lane, road.first_lane + road.num_lanes):
            nearest_m = _try_lane(scenario, car, lane, near_m * (leg == car.leg), nearest_m)[0]
        if nearest_m < FAR_M:
            return True
    is_covered = False
    for row in rows_near(scenario.grid, car.position, _PATCH_REACH_M):
        for number in items_near(scenario.grid, PATCHES, row, car.position, _PATCH_REACH_M):
            patch = scenario.patches[number]
            if is_within(car.position, patch.middle, _PATCH_REACH_M):
                nearest_m, is_under = _try_lane(
                    scenario, car, int(patch.lane), patch.start_m + PATCH_M / 2, nearest_m
                )
                is_covered |= is_under
    return is_covered


@kernel
def _try_lane(
    scenario: Scenario, car: Record, number: int, near_m: float, best_m: float
) -> tuple[float, bool]:
    """Put the car on a lane that fits better than `best_m`. Return the best, and whether the car is on it."""
    lane = scenario.lanes[number]
    along_m, aside_m = lane_coordinates(scenario.pieces, lane, car.position, near_m)
    if not lane_covers(scenario.pieces, lane, along_m, aside_m):
        return best_m, False
    distance_m = abs(aside_m) + max(0.0, -along_m, along_m - lane.length_m)
    if distance_m < best_m and _faces_along(scenario, car, lane, along_m):
        put_on_lane(scenario, car, number, along_m, aside_m)
        return distance_m, True
    return best_m, True


@kernel
def _follow_route(scenario: Scenario, car: Record) -> None:
    """Go on to the later leg that starts at the same node as the car's lane, if there is one."""
    node = scenario.roads[scenario.lanes[car.lane].road].start_node
    for leg in range(car.leg + 1, min(car.leg + _MOST_LEGS_SKIPPED, scenario.legs[car.leg].last_leg) + 1):
        if scenario.roads[scenario.legs[leg].road].start_node == node:
            put_on_leg(scenario, car, leg)
            return
