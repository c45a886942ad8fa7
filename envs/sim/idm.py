"""The rule-based driver: IDM for the throttle, PID steering, and lane changes, as MetaDrive has them.

Like that one, it works in km/h.
"""

import math

import numpy as np

from envs.sim.compiling import float32, kernel
from envs.sim.geometry import dot, wrap
from envs.sim.lanes import lane_coordinates, lane_heading
from envs.sim.navigation import is_on_route
from envs.sim.neighbours import (
    ALONG_M,
    END_JOINT,
    LANE,
    START_JOINT,
    TO_END_M,
    Neighbours,
    cell_near,
    in_chunks,
    num_cells_near,
)
from envs.sim.random_numbers import uniform
from envs.sim.scenario import Record, Scenario
from envs.sim.state import NONE

CRUISE_KM_H, _CREEP_KM_H = 30.0, 5.0
STEPS_BETWEEN_LANE_CHANGES = 50

_KM_H = 3.6
_SIGHT_M = float32(30)
# The search for a leader takes the least of whole numbers, which hold a gap and in their last bits a slot.
_RANKS_PER_M, _SLOTS, _NO_RANK = float32(2**25), np.int32(2**15 - 1), np.int32(2**30)
_SAFE_GAP_M, _MIN_GAP_AHEAD_M = float32(15), 5.0
_WORTHWHILE_GAIN_KM_H, _CRUISE_TOLERANCE_KM_H, _FREE_LANE_KM_H = 10.0, 3.0, 100.0
_JAM_DISTANCE_M, _HEADWAY, _BRAKING = 10.0, 1.5, 2 * math.sqrt(5.0)
_HEADING_GAINS, _ASIDE_GAINS = (1.7, 0.01, 3.5), (0.3, 0.002, 0.05)  # proportional, integral, derivative


@kernel
def drive(scenario: Scenario, world: Record, traffic: Neighbours, slot: int) -> tuple[float, float]:
    """Return the steering and the throttle that IDM chooses for an agent. The index needs its columns."""
    lane, leader, gap_m = choose_lane(scenario, world, traffic, slot)
    car = traffic.agents[slot]
    crowding = 0.0
    if leader != NONE:
        crowding = _crowding(car, traffic.agents[leader].velocity + 0j, gap_m)
    throttle = 1 - (car.speed * _KM_H / car.target_speed_km_h) ** 10 - crowding
    return _steer(scenario, car, lane), throttle


@kernel
def choose_lane(scenario: Scenario, world: Record, traffic: Neighbours, slot: int) -> tuple[int, int, float]:
    """Return the lane to steer for, the agent to follow on it or `NONE`, and the distance to that one."""
    car = traffic.agents[slot]
    has_route = _retarget(scenario, world, car)
    lane = int(car.target_lane)
    leader, gap_m = agent_ahead(scenario, traffic, slot, lane)
    if not has_route:
        return lane, leader, gap_m

    first = car.first_lane + car.first_through
    last = first + car.num_through - 1
    must_merge = not first <= lane <= last  # its lane ends
    if must_merge or (leader != NONE and _wants_to_overtake(car, traffic.agents[leader])):
        for beside in range(lane - 1, lane + 2, 2):
            if (beside < lane) == (lane > last) if must_merge else first <= beside <= last:
                other, other_gap_m = agent_ahead(scenario, traffic, slot, beside)
                # With a car ahead on that lane, one that overtakes does not heed those behind.
                is_clear_behind = (must_merge or other == NONE) and _is_clear_behind(
                    scenario, traffic, slot, beside
                )
                if must_merge:
                    may_go = is_clear_behind and other_gap_m >= _MIN_GAP_AHEAD_M
                    car.target_speed_km_h = car.cruise_km_h if may_go else _CREEP_KM_H
                    return (beside, other, other_gap_m) if may_go else (lane, leader, gap_m)
                pace_km_h = (
                    _FREE_LANE_KM_H * is_clear_behind
                    if other == NONE
                    else traffic.agents[other].speed * _KM_H
                )
                if (pace_km_h - traffic.agents[leader].speed * _KM_H) * car.eagerness > _WORTHWHILE_GAIN_KM_H:
                    return beside, other, other_gap_m
    car.target_speed_km_h = car.cruise_km_h
    car.steps_in_lane = min(car.steps_in_lane + 1, 2**15 - 1)
    return lane, leader, gap_m


@kernel
def agent_ahead(scenario: Scenario, traffic: Neighbours, slot: int, lane: int) -> tuple[int, float]:
    """Return the nearest agent ahead on a lane or on one that follows it, and the distance to that agent."""
    car, record = traffic.agents[slot], scenario.lanes[lane]
    along_m, number, joint = (
        float32(_coordinates_on(scenario, car, lane)[0]),
        float32(lane),
        float32(record.end_joint),
    )
    before_m, best = along_m - record.length_m, _NO_RANK  # the first is its place on the lanes that follow
    for cell in range(num_cells_near(traffic)):
        first, count = cell_near(traffic, car.position, cell)
        lanes, joints = traffic.columns[LANE, first:], traffic.columns[START_JOINT, first:]
        alongs_m, slots = traffic.columns[ALONG_M, first:], traffic.slots[first:]
        for i in in_chunks(count):
            is_beyond = joints[i] == joint
            gap_m = alongs_m[i] - (before_m if is_beyond else along_m)
            is_ahead = (
                ((lanes[i] == number) | is_beyond) & (gap_m > float32(0)) & (slots[i] != np.int32(slot))
            )
            rank = np.int32(min(abs(gap_m), _SIGHT_M) * _RANKS_PER_M) & ~_SLOTS | slots[i]
            best = min(best, np.int32(rank | _NO_RANK * np.int32(not is_ahead)))  # with no branch
    if best >= np.int32(_SIGHT_M * _RANKS_PER_M):
        return NONE, _SIGHT_M + 0.0
    return int(best & _SLOTS), (best & ~_SLOTS) / float(_RANKS_PER_M)


@kernel
def _is_clear_behind(scenario: Scenario, traffic: Neighbours, slot: int, lane: int) -> bool:
    """Return whether no agent is within a safe gap behind, on a lane or on one that leads to it."""
    car, is_taken = traffic.agents[slot], False
    along_m, number = float32(_coordinates_on(scenario, car, lane)[0]), float32(lane)
    joint = float32(scenario.lanes[lane].start_joint)
    for cell in range(num_cells_near(traffic)):
        first, count = cell_near(traffic, car.position, cell)
        lanes, joints = traffic.columns[LANE, first:], traffic.columns[END_JOINT, first:]
        alongs_m, to_ends_m = traffic.columns[ALONG_M, first:], traffic.columns[TO_END_M, first:]
        slots = traffic.slots[first:]
        for i in in_chunks(count):
            is_on_it = (lanes[i] == number) & (alongs_m[i] < along_m) & (along_m - alongs_m[i] < _SAFE_GAP_M)
            is_before = (joints[i] == joint) & (along_m + to_ends_m[i] < _SAFE_GAP_M)
            is_taken |= (is_on_it | is_before) & (slots[i] != np.int32(slot))
    return not is_taken


@kernel
def _coordinates_on(scenario: Scenario, car: Record, lane: int) -> tuple[float, float]:
    if lane == car.lane:
        return car.along_m + 0.0, car.aside_m + 0.0
    return lane_coordinates(scenario.pieces, scenario.lanes[lane], car.position, car.along_m + 0.0)


@kernel
def _retarget(scenario: Scenario, world: Record, car: Record) -> bool:
    """Keep the car's target lane on the road of its leg, and return whether that is possible."""
    if is_on_route(car, car.target_lane):
        if car.lane != car.target_lane and is_on_route(car, car.lane):  # it has changed lanes
            car.target_lane = car.lane
            car.steps_in_lane = int(uniform(world, 0.0, STEPS_BETWEEN_LANE_CHANGES / 2))
        return True
    target = scenario.lanes[car.target_lane]
    # Where the two roads join, it takes the leftmost lane for one step, whichever the car is on.
    road = scenario.roads[scenario.legs[car.leg].road]
    is_joined = scenario.roads[target.road].end_node == road.start_node
    for lane in range(car.first_lane, car.first_lane + car.num_lanes):
        if is_joined or scenario.lanes[lane].start_joint == target.end_joint:
            car.target_lane = lane
            return True
    return False


@kernel
def _wants_to_overtake(car: Record, leader: Record) -> bool:
    return (
        (car.steps_in_lane * car.eagerness > STEPS_BETWEEN_LANE_CHANGES)
        & (abs(car.speed * _KM_H - car.cruise_km_h) > _CRUISE_TOLERANCE_KM_H)
        & (abs(leader.speed * _KM_H - car.cruise_km_h) > _CRUISE_TOLERANCE_KM_H)
    )


@kernel
def _crowding(car: Record, leader_velocity: complex, gap_m: float) -> float:
    """Return IDM's braking term: the square of the gap that it wants over the one that it has."""
    closing_km_h = dot(car.velocity - leader_velocity, car.direction) * _KM_H
    wanted_m = _JAM_DISTANCE_M + car.speed * _KM_H * (_HEADWAY * car.gap_factor + closing_km_h / _BRAKING)
    return (wanted_m / max(gap_m, 0.01)) ** 2


@kernel
def _steer(scenario: Scenario, car: Record, lane: int) -> float:
    along_m, aside_m = _coordinates_on(scenario, car, lane)
    heading_error = wrap(lane_heading(scenario.pieces, scenario.lanes[lane], along_m + 1) - car.heading)
    car.heading_error_sum += heading_error
    car.aside_error_sum += aside_m
    steering = _pid(_HEADING_GAINS, heading_error, car.heading_error_sum, car.heading_error)
    steering += _pid(_ASIDE_GAINS, aside_m, car.aside_error_sum, car.aside_error)
    car.heading_error, car.aside_error = heading_error, aside_m
    return steering


@kernel
def _pid(gains: tuple[float, float, float], error: float, error_sum: float, last_error: float) -> float:
    return gains[0] * error + gains[1] * error_sum + gains[2] * (error - last_error)
