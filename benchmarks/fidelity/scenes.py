"""Puts the twin into a scene of MetaDrive, whole: with lanes, routes and each driver's memory."""

import itertools
from typing import Any

import numpy as np

from envs.metadrive.twin.car import MODELS, SUBSTEP_SECONDS
from envs.metadrive.twin.mirror import Mirror
from envs.metadrive.twin.navigation import put_on_lane
from envs.metadrive.twin.records import LEG, Records, RoadMap


def copy_scene(simulator: Any, mirror: Mirror) -> tuple[RoadMap, Records, list[Any], list[Any]]:
    """Return the twin's map and cars, and MetaDrive's vehicles and lanes in the same order.

    Traffic's routes and drivers are current only under stock stepping.
    """
    graph = simulator.current_map.road_network.graph
    roads = [(start, end) for start, ends in graph.items() for end, lanes in ends.items() if lanes]
    lanes = [lane for start, end in roads for lane in graph[start][end]]
    vehicles, legs = mirror.copy_cars(), list[tuple[float, int, bool]]()
    cars = mirror.cars[0, : len(vehicles)].view(np.recarray)
    road_map = RoadMap(
        *(each.view(np.recarray) if each.dtype.names else each for each in mirror.atlas.joined)
    )
    for car, vehicle in zip(cars, vehicles, strict=True):
        route = list(itertools.pairwise(vehicle.navigation.checkpoints))
        car.leg = len(legs) + vehicle.navigation._target_checkpoints_index[0]
        legs += [(0.0, roads.index(road), road == route[-1]) for road in route]
        put_on_lane(road_map, car, lanes.index(vehicle.lane))
        car.model = abs(MODELS.length - vehicle.LENGTH).argmin()
        car.engine_force, car.brake_impulse = (
            vehicle.config[f"max_{each}_force"] for each in ("engine", "brake")
        )
        car.yaw_rate = vehicle.body.getAngularVelocity().z
        car.lead, car.lead_turn = car.velocity * SUBSTEP_SECONDS, car.yaw_rate * SUBSTEP_SECONDS
        if vehicle is not simulator.agent:
            driver = simulator.engine.get_policy(vehicle.name)
            car.target_lane = lanes.index(driver.routing_target_lane or vehicle.lane)
            car.steps_in_lane, car.target_speed_km_h = driver.overtake_timer, driver.target_speed
    return road_map._replace(legs=np.array(legs, LEG).view(np.recarray)), cars, vehicles, lanes
