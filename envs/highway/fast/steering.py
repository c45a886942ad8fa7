"""How a vehicle moves, and how it keeps to its lane and its route."""

import math

import numpy as np

from envs.highway.fast.bodies import ANY_LANE, Body
from envs.highway.fast.compiling import kernel
from envs.highway.fast.lanes import OVERHANG_M, distance_m, heading_at, locate, middle_at, unit, wrap

_SMALLEST_DIVISOR = 0.01


@kernel
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def divisor(value: float) -> float:
    """Return a speed or a gap, kept away from zero on its own side."""
    return max(value, _SMALLEST_DIVISOR) if value >= 0 else min(value, -_SMALLEST_DIVISOR)


@kernel
def velocity(body: Body) -> complex:
    return body["speed"] * unit(body["heading"])


@kernel
def move(car: Body, seconds: float) -> None:
    """Take one Euler step of the kinematic bicycle. A wreck rolls straight on, and slows down."""
    if car["crashed"]:
        car["steering"], car["acceleration"] = 0.0, -car["speed"]
    if car["speed"] > car["MAX_SPEED"]:
        car["acceleration"] = min(car["acceleration"], car["MAX_SPEED"] - car["speed"])
    elif car["speed"] < car["MIN_SPEED"]:
        car["acceleration"] = max(car["acceleration"], car["MIN_SPEED"] - car["speed"])
    slip = math.atan(math.tan(car["steering"]) / 2)
    car["position"] += car["speed"] * unit(car["heading"] + slip) * seconds
    if car["has_impact"]:
        car["position"] += car["impact"]
        car["crashed"], car["has_impact"] = True, False
    car["heading"] += car["speed"] * math.sin(slip) / (car["LENGTH"] / 2) * seconds
    car["speed"] += car["acceleration"] * seconds


@kernel
def steer(car: Body, lanes: np.ndarray) -> None:
    """Steer for the target lane's middle: the offset sets a heading, and that a rate of turn."""
    lane, speed = lanes[car["target_lane"]], divisor(car["speed"])
    along_m, aside_m = locate(lane, car["position"])
    approach = clip(math.asin(clip(-car["KP_LATERAL"] * aside_m / speed, 1.0)), math.pi / 4)
    heading = heading_at(lane, along_m + car["speed"] * car["TAU_PURSUIT"]) + approach
    yaw_rate = car["KP_HEADING"] * wrap(heading - car["heading"])
    slip = math.asin(clip(car["LENGTH"] / 2 / speed * yaw_rate, 1.0))
    car["steering"] = clip(math.atan(2 * math.tan(slip)), car["MAX_STEERING_ANGLE"])


@kernel
def has_route(car: Body) -> bool:
    return car["leg"] <= car["last_leg"]


@kernel
def follow_route(car: Body, lanes: np.ndarray, legs: np.ndarray) -> None:
    """Near the target lane's end, aim for the route's next road, or else for the nearest that goes on."""
    lane = lanes[car["target_lane"]]
    along_m, _ = locate(lane, car["position"])
    if along_m <= lane["length_m"] - OVERHANG_M / 2:
        return
    if has_route(car) and legs[car["leg"]]["road"] == lane["road"]:
        car["leg"] += 1
    road = legs[car["leg"]]["road"] if has_route(car) else 0
    is_planned = has_route(car) and lanes[road]["start_node"] == lane["end_node"]
    lane_id = car["target_lane"] - lane["road"]
    if is_planned and legs[car["leg"]]["lane_id"] != ANY_LANE:
        lane_id = legs[car["leg"]]["lane_id"]

    point, least_m = middle_at(lane, along_m), math.inf
    for row in range(len(lanes)):
        onward = lanes[row]
        if onward["start_node"] != lane["end_node"] or (is_planned and onward["road"] != road):
            continue
        if onward["num_lanes"] == lane["num_lanes"] and row != onward["road"] + lane_id:
            continue  # between roads of one width a car keeps its place
        along_m, aside_m = locate(onward, point)
        gap_m = distance_m(onward, along_m, aside_m)
        if gap_m < least_m:
            car["target_lane"], least_m = row, gap_m
