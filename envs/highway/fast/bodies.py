"""Copies a road's vehicles and objects into a table for compiled code, and the results back."""

import functools
import inspect
import operator
from typing import Any

import numpy as np
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import ControlledVehicle, MDPVehicle
from highway_env.vehicle.dynamics import BicycleVehicle
from highway_env.vehicle.kinematics import Vehicle
from highway_env.vehicle.objects import Landmark, Obstacle

from envs.highway.fast.compiling import unsupported
from envs.highway.fast.lanes import LaneTable

# Each kind of vehicle can do what those before it can. A STEERED one only holds its controls.
LANDMARK, OBSTACLE, STEERED, MDP, CONTROLLED, IDM = range(6)
_CLASSES = (Landmark, Obstacle, Vehicle, MDPVehicle, ControlledVehicle, IDMVehicle)
ANY_LANE = -1

# These columns have the names of highway-env's attributes, which a task may set for each vehicle.
_SHAPE = ("LENGTH", "WIDTH", "diagonal", "solid", "collidable", "check_collisions")
_LIMITS = ("MIN_SPEED", "MAX_SPEED")
_GAINS = ("TAU_PURSUIT", "KP_A", "KP_HEADING", "KP_LATERAL", "MAX_STEERING_ANGLE")
_MANNERS = (
    "ACC_MAX", "COMFORT_ACC_MAX", "COMFORT_ACC_MIN", "DISTANCE_WANTED", "TIME_WANTED", "DELTA", "POLITENESS",
    "LANE_CHANGE_MIN_ACC_GAIN", "LANE_CHANGE_MAX_BRAKING_IMPOSED", "LANE_CHANGE_DELAY", "enable_lane_change",
)  # fmt: skip
_SETTINGS = (*_SHAPE, *_LIMITS, *_GAINS, *_MANNERS)
_STATE = np.dtype(
    [
        ("position", "c16"),
        ("heading", "f8"),
        ("speed", "f8"),
        ("lane", "i8"),
        ("crashed", "?"),
        ("hit", "?"),
        # For vehicles:
        ("steering", "f8"),
        ("acceleration", "f8"),
        ("has_impact", "?"),
        ("impact", "c16"),  # the push that a collision gives it in the next tick
        # For those that follow lanes:
        ("target_lane", "i8"),
        ("target_speed", "f8"),
        ("is_yielding", "?"),
        ("timer", "f8"),  # seconds since IDM last thought of changing lanes
        ("leg", "i8"),  # the rest of its route is legs[leg:last_leg + 1]
        ("last_leg", "i8"),
    ]
)
BODY = np.dtype([*_STATE.descr, ("kind", "i8"), *((name, "f8") for name in _SETTINGS)], align=True)
LEG = np.dtype([("road", "i8"), ("lane_id", "i8")], align=True)
Body = Any  # a row of the table

# The methods that compiled code stands in for.
_REPLACED = {
    "act", "step", "clip_actions", "on_state_update", "follow_road", "steering_control", "speed_control",
    "acceleration", "desired_gap", "change_lane_policy", "mobil", "lane_distance_to", "front_distance_to",
    "handle_collisions", "_is_colliding", "polygon", "velocity", "direction",
    "predict_trajectory_constant_speed",
}  # fmt: skip


@functools.cache
def _read_class(body_class: type) -> tuple[int, Any, tuple]:
    """Return a class's kind, a getter of the settings that it has, and zeros for the others."""
    base = next((each for each in body_class.__mro__ if each in _CLASSES), None)
    method = functools.partial(inspect.getattr_static, default=None)
    if base is None or any(method(body_class, name) is not method(base, name) for name in _REPLACED):
        name = body_class.__name__ + " (the action's option dynamical)" * (body_class is BicycleVehicle)
        raise unsupported(f"the class {name}, which moves by rules of its own")
    kind = _CLASSES.index(base)
    names = _SHAPE + _LIMITS * (kind >= STEERED) + _GAINS * (kind > STEERED) + _MANNERS * (kind == IDM)
    return kind, operator.attrgetter(*names), (0,) * (len(_SETTINGS) - len(names))


def read_bodies(things: list[Any], lanes: LaneTable) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of vehicles and objects, and one of the legs of all their routes."""
    rows = []
    legs: list[tuple[int, int]] = []
    for each in things:
        kind, get_settings, padding = _read_class(each.__class__)
        if not _REPLACED.isdisjoint(vars(each)):
            raise unsupported(f"a {type(each).__name__} that was given a method of its own")
        lane, first_leg = lanes.row_of[each.lane_index], len(legs)
        pose = (complex(*each.position.tolist()), each.heading, each.speed, lane, each.crashed, each.hit)
        controls: tuple = (0, 0, False, 0)
        aims: tuple = (lane, getattr(each, "target_speed", 0), False, 0)
        if kind >= STEERED:
            impact = (False, 0) if each.impact is None else (True, complex(*each.impact))
            controls = (each.action["steering"], each.action["acceleration"], *impact)
        if kind > STEERED:
            is_yielding, timer = getattr(each, "is_yielding", False), getattr(each, "timer", 0)
            aims = (lanes.row_of[each.target_lane_index], each.target_speed, is_yielding, timer)
            for start, end, lane_id in each.route or ():
                legs.append((lanes.row_of[start, end, 0], ANY_LANE if lane_id is None else lane_id))
        rows.append((*pose, *controls, *aims, first_leg, len(legs) - 1, kind, *get_settings(each), *padding))
    return np.array(rows, BODY), np.array(legs, LEG)


def write_bodies(bodies: np.ndarray, things: list[Any], lanes: LaneTable) -> None:
    """Give the vehicles and objects from which a table was read the state that it has now."""
    for each, row in zip(things, bodies.tolist(), strict=True):
        position, each.heading, each.speed, lane, each.crashed, each.hit = row[:6]
        steering, acceleration, has_impact, impact = row[6:10]
        target_lane, target_speed, is_yielding, timer, leg, last_leg, kind = row[10:17]
        if kind >= STEERED:
            each.position[:] = position.real, position.imag
            each.lane_index, each.lane = lanes.indices[lane], lanes.objects[lane]
            each.action = {"steering": steering, "acceleration": acceleration}
            each.impact = np.array([impact.real, impact.imag]) if has_impact else None
        if kind > STEERED:
            each.target_lane_index, each.target_speed = lanes.indices[target_lane], target_speed
            each.is_yielding = is_yielding
            if is_yielding:  # highway-env's own step needs these, as when a planner rolls a copy ahead
                each.yield_timer, each.color = 0, each.road.YIELDING_COLOR
            if each.route:
                del each.route[: len(each.route) - (last_leg + 1 - leg)]
        if kind == IDM:
            each.timer = timer
