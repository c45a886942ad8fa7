"""Who gives way on a regulated road, such as the intersection."""

import numpy as np
from numba.extending import register_jitable

from envs.highway.fast.bodies import ANY_LANE, CONTROLLED, STEERED, Body
from envs.highway.fast.compiling import kernel
from envs.highway.fast.lanes import dot, heading_at, locate, middle_at, norm, unit
from envs.highway.fast.steering import move

_FORECAST_STEPS, _FORECAST_STEP_SECONDS = 11, 0.25
_HALF_BOX_SCALES = (0.75, 0.45)  # a forecast's box is half as long again as the car, and a little narrower


@register_jitable
def give_way(cars: np.ndarray, lanes: np.ndarray, legs: np.ndarray) -> None:
    """Release those that waited. Then of any two whose forecasts meet, stop the one without priority."""
    points = np.empty((len(cars), _FORECAST_STEPS), np.complex128)
    headings = np.empty((len(cars), _FORECAST_STEPS))
    for row, car in enumerate(cars):
        if car["is_yielding"]:
            car["target_speed"], car["is_yielding"] = lanes[car["lane"]]["speed_limit"], False
        if car["kind"] == STEERED:
            _forecast_steering(cars[row : row + 1].copy()[0], points[row], headings[row])
        else:
            _forecast_route(car, lanes, legs, points[row], headings[row])
    for first in range(len(cars)):
        for second in range(first + 1, len(cars)):
            if _will_meet(first, second, cars, points, headings):
                car = cars[first if _must_yield(cars[first], cars[second], lanes) else second]
                if car["kind"] >= CONTROLLED:  # a policy's car is left to its policy
                    car["target_speed"], car["is_yielding"] = 0.0, True


@kernel
def _forecast_steering(ghost: Body, points: np.ndarray, headings: np.ndarray) -> None:
    ghost["acceleration"] = 0.0
    for step in range(_FORECAST_STEPS):
        move(ghost, _FORECAST_STEP_SECONDS)
        points[step], headings[step] = ghost["position"], ghost["heading"]


@kernel
def _forecast_route(
    car: Body, lanes: np.ndarray, legs: np.ndarray, points: np.ndarray, headings: np.ndarray
) -> None:
    """Fill in where a car will be at its present speed, along the middle of its route."""
    start_m, _ = locate(lanes[car["lane"]], car["position"])
    own_id = car["lane"] - lanes[car["lane"]]["road"]
    for step in range(_FORECAST_STEPS):
        row, along_m = car["lane"], start_m + car["speed"] * (step + 1) * _FORECAST_STEP_SECONDS
        for leg in range(car["leg"], car["last_leg"] + 1):
            road, lane_id = legs[leg]["road"], legs[leg]["lane_id"]
            row = road + min(own_id if lane_id == ANY_LANE else lane_id, lanes[road]["num_lanes"] - 1)
            if leg == car["last_leg"] or along_m <= lanes[row]["length_m"]:
                break
            along_m -= lanes[row]["length_m"]
        points[step], headings[step] = middle_at(lanes[row], along_m), heading_at(lanes[row], along_m)


@kernel
def _will_meet(first: int, second: int, cars: np.ndarray, points: np.ndarray, headings: np.ndarray) -> bool:
    for step in range(_FORECAST_STEPS):
        offset = points[first, step] - points[second, step]
        if norm(offset) <= cars[first]["LENGTH"] and (
            _pokes_into(cars[first], headings[first, step], offset, cars[second], headings[second, step])
            or _pokes_into(cars[second], headings[second, step], -offset, cars[first], headings[first, step])
        ):
            return True
    return False


@kernel
def _pokes_into(car: Body, heading: float, offset: complex, other: Body, other_heading: float) -> bool:
    """Return whether the centre, a corner or a side's middle of a car's box lies in the other's box."""
    along, across = _HALF_BOX_SCALES
    for forward in (-along, 0.0, along):
        for sideways in (-across, 0.0, across):
            point = offset + complex(forward * car["LENGTH"], sideways * car["WIDTH"]) * unit(heading)
            local = point * unit(other_heading)  # highway-env turns it this way, and not back
            if abs(local.real) <= along * other["LENGTH"] and abs(local.imag) <= across * other["WIDTH"]:
                return True
    return False


@kernel
def _must_yield(car: Body, other: Body, lanes: np.ndarray) -> bool:
    """The lane with the lower priority yields, and among equals the car that is behind."""
    mine, theirs = lanes[car["lane"]]["priority"], lanes[other["lane"]]["priority"]
    if mine != theirs:
        return mine < theirs
    offset = other["position"] - car["position"]
    return dot(unit(car["heading"]), offset) > dot(unit(other["heading"]), -offset)
