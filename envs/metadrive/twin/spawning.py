"""The start of an episode: the ego, and traffic drawn by MetaDrive's rule."""

import numpy as np

from envs.metadrive.twin.car import EGO_MODEL, MODELS
from envs.metadrive.twin.chance import uniform
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import lane_heading, lane_point, open_map, unit
from envs.metadrive.twin.navigation import put_on_lane
from envs.metadrive.twin.records import CAR, DRIVING, Atlas, Record, Records, RoadMap
from envs.metadrive.twin.traffic import CRUISE_KM_H, STEPS_BETWEEN_LANE_CHANGES

_EGO_START_M = 5.0
_MIN_DENSITY = 0.01  # below it MetaDrive has no traffic at all
_BLANK_CAR = np.zeros(1, CAR)


def most_cars(atlas: Atlas, density: float) -> int:
    """Return the largest number of cars, the ego included, that an episode can start with."""
    blocks, first_blocks = atlas.joined.blocks, atlas.offsets[:-1, RoadMap._fields.index("blocks")]
    counts = np.minimum((blocks["cars_at_full_density"] * density).astype(int), blocks["num_slots"])
    return 1 + int(np.add.reduceat(counts, first_blocks).max())


@entry_point
def start_episodes(
    atlas: Atlas, worlds: Records, cars: Records, rows: np.ndarray, seeds: np.ndarray, densities: np.ndarray
) -> None:
    """Start an episode in each of `rows`. Its seed picks the scenario, and then draws the cars."""
    for place, row in enumerate(rows):
        world = worlds[row]
        world.scenario, world.random_state = seeds[place] % (len(atlas.offsets) - 1), seeds[place]
        _start_episode(atlas, world, cars[row], densities[place])


@kernel
def _start_episode(atlas: Atlas, world: Record, cars: Records, density: float) -> None:
    road_map = open_map(atlas, world.scenario)
    world.num_cars = world.num_steps = world.next_block = 0
    world.steering, world.throttle, world.outcome = 0.0, 0.0, DRIVING
    road = road_map.roads[road_map.legs[0].road]
    lane = road.first_lane + int(uniform(world, 0.0, float(road.num_lanes)))
    ego = _add_car(road_map, world, cars, EGO_MODEL, lane, _EGO_START_M)
    ego.is_started = True
    world.speeds[:], world.headings[:] = 0.0, ego.heading
    for block in range(len(road_map.blocks) if density >= _MIN_DENSITY else 0):
        _fill_block(road_map, world, cars, block, density)


@kernel
def _fill_block(road_map: RoadMap, world: Record, cars: Records, number: int, density: float) -> None:
    """Put the block's number of cars into its slots. Every choice of slots is as likely as any other."""
    block = road_map.blocks[number]
    num_missing = int(block.cars_at_full_density * density)
    for place in range(block.num_slots):
        if uniform(world, 0.0, float(block.num_slots - place)) < num_missing:
            slot = road_map.slots[block.first_slot + place]
            car = _add_car(road_map, world, cars, _draw_model(world), int(slot.lane), float(slot.along_m))
            car.leg, car.block = slot.leg, number
            num_missing -= 1


@kernel
def _draw_model(world: Record) -> int:
    left = uniform(world, 0.0, 1.0)
    for model in range(len(MODELS)):
        left -= MODELS[model].share
        if left < 0:
            return model
    return len(MODELS) - 1


@kernel
def _add_car(
    road_map: RoadMap, world: Record, cars: Records, model: int, lane: int, along_m: float
) -> Record:
    cars[world.num_cars] = _BLANK_CAR[0]
    car, kind = cars[world.num_cars], MODELS[model]
    world.num_cars += 1
    car.model, car.half_length, car.half_width = model, kind.length / 2, kind.width / 2
    car.engine_force = uniform(world, kind.min_engine_force, kind.max_engine_force)
    car.brake_impulse = uniform(world, kind.min_brake_impulse, kind.max_brake_impulse)
    car.position = lane_point(road_map.lanes[lane], along_m, 0.0)
    car.heading = lane_heading(road_map.lanes[lane], along_m)
    car.direction, car.wheel = unit(car.heading), 1.0
    put_on_lane(road_map, car, lane)
    car.target_lane, car.target_speed_km_h = lane, CRUISE_KM_H
    car.steps_in_lane = int(uniform(world, 0.0, float(STEPS_BETWEEN_LANE_CHANGES)))
    return car
