"""How the traffic drives: IDM sets its speed, and MOBIL its lane.

`me` and the other vehicles are rows of the table `bodies`. A driver predicts others by its own manners.
"""

import math

import numpy as np

from envs.highway.fast.bodies import ANY_LANE, LANDMARK, STEERED, Body
from envs.highway.fast.compiling import kernel
from envs.highway.fast.lanes import OVERHANG_M, Lane, dot, locate, unit
from envs.highway.fast.steering import clip, divisor, has_route, steer, velocity

_NOBODY = -1
_LANE_MARGIN_M = 1.0  # a car this far outside a lane still holds up those in it
_LEAST_SPEED_TO_CHANGE = 1.0


@kernel
def drive(me: int, bodies: np.ndarray, lanes: np.ndarray, legs: np.ndarray, sees_across: bool) -> None:
    """Set an IDM vehicle's controls. With `sees_across`, it also heeds cars on the roads before and after."""
    car = bodies[me]
    if car["enable_lane_change"]:
        if car["lane"] != car["target_lane"]:
            _give_up_contested_lane(me, bodies, lanes)
        elif car["timer"] > car["LANE_CHANGE_DELAY"]:
            car["timer"] = 0.0
            for row in (car["lane"] - 1, car["lane"] + 1):
                if _can_reach(car, lanes, row) and _gains_by_change(
                    me, row, bodies, lanes, legs, sees_across
                ):
                    car["target_lane"] = row
    steer(car, lanes)
    leader, _ = _neighbours(me, car["lane"], bodies, lanes, sees_across)
    acceleration = _idm(car, me, leader, bodies, lanes)
    if car["lane"] != car["target_lane"]:
        leader, _ = _neighbours(me, car["target_lane"], bodies, lanes, sees_across)
        acceleration = min(acceleration, _idm(car, me, leader, bodies, lanes))
    car["acceleration"] = clip(acceleration, car["ACC_MAX"])


@kernel
def _along_if_on(lane: Lane, point: complex) -> float:
    """Return how far a point is along a lane in metres, or NaN if it is not on it."""
    along_m, aside_m = locate(lane, point)
    is_beside = -OVERHANG_M <= along_m < lane["length_m"] + OVERHANG_M
    return along_m if is_beside and abs(aside_m) <= lane["width_m"] / 2 + _LANE_MARGIN_M else math.nan


@kernel
def _along_if_adjoining(row: int, point: complex, lanes: np.ndarray) -> float:
    """Like `_along_if_on`, for a point on a lane that continues this one, or else on one that leads to it."""
    lane = lanes[row]
    lane_id = row - lane["road"]
    for is_ahead in (True, False):
        for other_row in range(len(lanes)):
            other = lanes[other_row]
            joins = (
                other["start_node"] == lane["end_node"]
                if is_ahead
                else other["end_node"] == lane["start_node"]
            )
            if joins and other_row == other["road"] + (lane_id if lane_id < other["num_lanes"] else 0):
                along_m = _along_if_on(other, point)
                if not math.isnan(along_m):
                    return along_m + (lane["length_m"] if is_ahead else -other["length_m"])
    return math.nan


@kernel
def _neighbours(
    me: int, row: int, bodies: np.ndarray, lanes: np.ndarray, sees_across: bool
) -> tuple[int, int]:
    """Return who would lead a car in a lane, and who would follow it."""
    mine_m, _ = locate(lanes[row], bodies[me]["position"])
    leader, leader_m, follower, follower_m = _NOBODY, math.inf, _NOBODY, -math.inf
    for other in range(len(bodies)):
        if other == me or bodies[other]["kind"] == LANDMARK:
            continue
        along_m = _along_if_on(lanes[row], bodies[other]["position"])
        if sees_across and math.isnan(along_m):
            along_m = _along_if_adjoining(row, bodies[other]["position"], lanes)
        if mine_m <= along_m <= leader_m:
            leader, leader_m = other, along_m
        elif follower_m < along_m < mine_m:
            follower, follower_m = other, along_m
    return leader, follower


@kernel
def _gap_m(car: Body, leader: Body, lanes: np.ndarray) -> float:
    lane = lanes[car["lane"]]
    return locate(lane, leader["position"])[0] - locate(lane, car["position"])[0]


@kernel
def _wanted_gap_m(manners: Body, car: Body, leader: Body) -> float:
    closing_speed = dot(velocity(car) - velocity(leader), unit(car["heading"]))
    braking = 2 * math.sqrt(-manners["COMFORT_ACC_MAX"] * manners["COMFORT_ACC_MIN"])
    headway_m = manners["DISTANCE_WANTED"] + car["speed"] * manners["TIME_WANTED"]
    return headway_m + car["speed"] * closing_speed / braking


@kernel
def _idm(manners: Body, follower: int, leader: int, bodies: np.ndarray, lanes: np.ndarray) -> float:
    """Return the acceleration of `follower` behind `leader`, if it drove with these manners."""
    if follower == _NOBODY or bodies[follower]["kind"] < STEERED:
        return 0.0
    car = bodies[follower]
    wanted_speed, limit = car["target_speed"], lanes[car["lane"]]["speed_limit"]
    if limit < math.inf:
        wanted_speed = min(max(wanted_speed, 0.0), limit)
    urge = 1 - (max(car["speed"], 0.0) / abs(divisor(wanted_speed))) ** manners["DELTA"]
    if leader != _NOBODY:
        urge -= (
            _wanted_gap_m(manners, car, bodies[leader]) / divisor(_gap_m(car, bodies[leader], lanes))
        ) ** 2
    return manners["COMFORT_ACC_MAX"] * urge


@kernel
def _give_up_contested_lane(me: int, bodies: np.ndarray, lanes: np.ndarray) -> None:
    """End a change of lane if a car close ahead is changing into the same one."""
    car = bodies[me]
    target = car["target_lane"]
    if lanes[target]["road"] != lanes[car["lane"]]["road"]:
        return
    for row in range(len(bodies)):
        other = bodies[row]
        is_changing_too = other["kind"] > STEERED and other["target_lane"] == target != other["lane"]
        if row != me and is_changing_too and 0 < _gap_m(car, other, lanes) < _wanted_gap_m(car, car, other):
            car["target_lane"] = car["lane"]


@kernel
def _can_reach(car: Body, lanes: np.ndarray, row: int) -> bool:
    own = lanes[car["lane"]]
    if not 0 <= row - own["road"] < own["num_lanes"] or abs(car["speed"]) < _LEAST_SPEED_TO_CHANGE:
        return False
    lane = lanes[row]
    along_m, aside_m = locate(lane, car["position"])
    is_near = abs(aside_m) <= 2 * lane["width_m"] and 0 <= along_m < lane["length_m"] + OVERHANG_M
    return is_near and not lane["is_forbidden"]


@kernel
def _gains_by_change(
    me: int, row: int, bodies: np.ndarray, lanes: np.ndarray, legs: np.ndarray, sees_across: bool
) -> bool:
    """Return whether a change into a lane is safe, and either on the route's way or faster."""
    car = bodies[me]
    hardest_braking = -car["LANE_CHANGE_MAX_BRAKING_IMPOSED"]
    new_leader, new_follower = _neighbours(me, row, bodies, lanes, sees_across)
    theirs_after = _idm(car, new_follower, me, bodies, lanes)
    if theirs_after < hardest_braking:
        return False
    mine_after = _idm(car, me, new_leader, bodies, lanes)
    if has_route(car) and legs[car["leg"]]["lane_id"] != ANY_LANE:
        target_id = car["target_lane"] - lanes[row]["road"]
        is_on_the_way = (row - car["target_lane"]) * (legs[car["leg"]]["lane_id"] - target_id) > 0
        return is_on_the_way and mine_after >= hardest_braking

    leader, follower = _neighbours(me, car["lane"], bodies, lanes, sees_across)
    my_gain = mine_after - _idm(car, me, leader, bodies, lanes)
    their_gain = theirs_after - _idm(car, new_follower, new_leader, bodies, lanes)
    their_gain += _idm(car, follower, leader, bodies, lanes) - _idm(car, follower, me, bodies, lanes)
    return my_gain + car["POLITENESS"] * their_gain >= car["LANE_CHANGE_MIN_ACC_GAIN"]
