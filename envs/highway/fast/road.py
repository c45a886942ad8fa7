"""Advances one of highway-env's roads by many ticks of its physics, in one compiled call."""

from typing import Any

import numpy as np
from highway_env.road.regulation import RegulatedRoad
from highway_env.road.road import Road, RoadNetwork

from envs.highway.fast.bodies import IDM, STEERED, read_bodies, write_bodies
from envs.highway.fast.collisions import collide
from envs.highway.fast.compiling import entry_point, unsupported
from envs.highway.fast.lanes import CompiledNetwork, closest_lane
from envs.highway.fast.right_of_way import give_way
from envs.highway.fast.steering import follow_route, move, steer, velocity
from envs.highway.fast.traffic import drive


def prepare(road: Any) -> None:
    """Make a new road ready for `advance`, or refuse it."""
    for each, known in ((road, (Road, RegulatedRoad)), (road.network, (RoadNetwork, CompiledNetwork))):
        if type(each) not in known:
            raise unsupported(f"the class {type(each).__name__}")
    if road.record_history:
        raise unsupported("the option show_trajectories")
    road.network.__class__ = CompiledNetwork


def advance(road: Any, num_ticks: int, tick_seconds: float) -> np.ndarray:
    """Do what `road.act()` and `road.step(tick_seconds)` would, `num_ticks` times.

    Returns:
        The velocities [tick, vehicle] after each tick, as complex numbers.
    """
    if road.network.table.is_outdated():
        del road.network.table
    things, lanes = road.vehicles + road.objects, road.network.table
    bodies, legs = read_bodies(things, lanes)
    is_regulated = np.zeros(num_ticks, bool)
    if isinstance(road, RegulatedRoad):
        if road.YIELD_DURATION or any(car.prediction_type != "constant_steering" for car in road.vehicles):
            raise unsupported("a road's YIELD_DURATION or a vehicle's prediction_type")
        # The rules apply in each tick that brings road.steps to a multiple of the interval.
        interval = int(1 / tick_seconds / road.REGULATION_FREQUENCY)
        is_regulated[-(road.steps + 1) % interval :: interval] = True
        road.steps += num_ticks
    sees_across = bool(road.neighbour_vehicles_connected_lanes)
    velocities = _run(bodies, len(road.vehicles), lanes.rows, legs, is_regulated, tick_seconds, sees_across)
    write_bodies(bodies, things, lanes)
    return velocities


@entry_point
def _run(
    bodies: np.ndarray,
    num_cars: int,
    lanes: np.ndarray,
    legs: np.ndarray,
    is_regulated: np.ndarray,
    tick_seconds: float,
    sees_across: bool,
) -> np.ndarray:
    cars, velocities = bodies[:num_cars], np.empty((len(is_regulated), num_cars), np.complex128)
    for tick in range(len(is_regulated)):
        for row, car in enumerate(cars):
            if car["kind"] == IDM and not car["crashed"]:
                follow_route(car, lanes, legs)
                drive(row, bodies, lanes, legs, sees_across)
            elif STEERED < car["kind"] < IDM:
                follow_route(car, lanes, legs)
                steer(car, lanes)
                car["acceleration"] = car["KP_A"] * (car["target_speed"] - car["speed"])
        if is_regulated[tick]:
            give_way(cars, lanes, legs)
        for row, car in enumerate(cars):
            move(car, tick_seconds)
            car["timer"] += tick_seconds
            car["lane"] = closest_lane(lanes, car["position"], car["heading"])
            velocities[tick, row] = velocity(car)
        for row, car in enumerate(cars):
            for other in range(row + 1, len(bodies)):
                collide(car, bodies[other], tick_seconds)
    return velocities
