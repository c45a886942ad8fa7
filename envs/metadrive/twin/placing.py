"""Adds a car or an obstacle to an episode."""

import numpy as np

from envs.metadrive.twin.car import CONE_MODEL, MODELS
from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.geometry import lane_heading, lane_point, unit
from envs.metadrive.twin.navigation import put_on_lane
from envs.metadrive.twin.random_numbers import uniform
from envs.metadrive.twin.records import CAR, Record, Records, RoadMap
from envs.metadrive.twin.traffic import CRUISE_KM_H, STEPS_BETWEEN_LANE_CHANGES

_BLANK_CAR = np.zeros(1, CAR)
_NO_BLOCK = -1


@kernel
def draw_model(world: Record) -> int:
    left = uniform(world, 0.0, 1.0)
    for model in range(CONE_MODEL):
        left -= MODELS[model].share
        if left < 0:
            return model
    return CONE_MODEL - 1


@kernel
def add_car(
    road_map: RoadMap, world: Record, cars: Records, model: int, lane: int, along_m: float, aside_m: float
) -> Record:
    """Add one that stands, and belongs to no block, so that nothing starts it."""
    cars[world.num_cars] = _BLANK_CAR[0]
    car, kind = cars[world.num_cars], MODELS[model]
    world.num_cars += 1
    car.model, car.block = model, _NO_BLOCK
    car.half_length, car.half_width = kind.length / 2, kind.width / 2
    car.engine_force = uniform(world, kind.min_engine_force, kind.max_engine_force)
    car.brake_impulse = uniform(world, kind.min_brake_impulse, kind.max_brake_impulse)
    car.position = lane_point(road_map.lanes[lane], along_m, aside_m)
    car.heading = lane_heading(road_map.lanes[lane], along_m)
    car.direction, car.wheel = unit(car.heading), 1.0
    put_on_lane(road_map, car, lane)
    car.target_lane, car.target_speed_km_h = lane, CRUISE_KM_H
    car.steps_in_lane = int(uniform(world, 0.0, float(STEPS_BETWEEN_LANE_CHANGES)))
    return car
