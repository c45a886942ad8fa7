"""The start of an episode: the ego, and accidents and traffic drawn by MetaDrive's rule."""

import numpy as np

from envs.metadrive.twin.accidents import NUM_CONES, add_accident
from envs.metadrive.twin.car import EGO_MODEL
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import open_map
from envs.metadrive.twin.placing import add_car, draw_model
from envs.metadrive.twin.random_numbers import uniform
from envs.metadrive.twin.records import DRIVING, NO_SITE, Atlas, Record, Records, RoadMap

_EGO_START_M = 5.0
_MIN_DENSITY = _MIN_ACCIDENT_PROB = 0.01  # below it MetaDrive has none at all
_NO_LANE = -1


def most_cars(atlas: Atlas, density: float, accident_prob: float = 0.0) -> int:
    """Return the largest number of cars, the ego and obstacles included, that an episode can start with."""
    *first_blocks, end = atlas.offsets[:, RoadMap._fields.index("blocks")]
    blocks = atlas.joined.blocks[:end]  # a file of the cache may hold further maps
    counts = np.minimum((blocks["cars_at_full_density"] * density).astype(int), blocks["num_slots"])
    counts += NUM_CONES * (accident_prob > 0) * (blocks["site"] != NO_SITE)
    return 1 + int(np.add.reduceat(counts, first_blocks).max())


@entry_point
def start_episodes(
    atlas: Atlas,
    worlds: Records,
    cars: Records,
    rows: np.ndarray,
    seeds: np.ndarray,
    densities: np.ndarray,
    accident_prob: float,
) -> None:
    """Start an episode in each of `rows`. Its seed picks the scenario, and then draws the cars."""
    for place, row in enumerate(rows):
        world = worlds[row]
        world.scenario, world.random_state = seeds[place] % (len(atlas.offsets) - 1), seeds[place]
        _start_episode(atlas, world, cars[row], densities[place], accident_prob)


@kernel
def _start_episode(atlas: Atlas, world: Record, cars: Records, density: float, accident_prob: float) -> None:
    road_map = open_map(atlas, world.scenario)
    world.num_cars = world.num_steps = world.next_block = 0
    world.steering, world.throttle, world.outcome = 0.0, 0.0, DRIVING
    road = road_map.roads[road_map.legs[0].road]
    lane = road.first_lane + int(uniform(world, 0.0, float(road.num_lanes)))
    ego = add_car(road_map, world, cars, EGO_MODEL, lane, _EGO_START_M, 0.0)
    ego.is_started = True
    world.speeds[:], world.headings[:] = 0.0, ego.heading
    for number in range(len(road_map.blocks)):
        block, closed_lane = road_map.blocks[number], _NO_LANE
        may_have_one = accident_prob > _MIN_ACCIDENT_PROB and block.site != NO_SITE
        if may_have_one and uniform(world, 0.0, 1.0) < accident_prob:
            closed_lane = add_accident(road_map, world, cars, block)
        if density >= _MIN_DENSITY:
            _fill_block(road_map, world, cars, number, density, closed_lane)


@kernel
def _fill_block(
    road_map: RoadMap, world: Record, cars: Records, number: int, density: float, closed_lane: int
) -> None:
    """Put the block's number of cars into its slots on open lanes. Every choice is as likely as any other."""
    block = road_map.blocks[number]
    slots = road_map.slots[block.first_slot : block.first_slot + block.num_slots]
    num_missing, num_left = int(block.cars_at_full_density * density), 0
    for slot in slots:
        num_left += slot.lane != closed_lane
    for slot in slots:
        if slot.lane != closed_lane:
            if uniform(world, 0.0, float(num_left)) < num_missing:
                model = draw_model(world)
                car = add_car(road_map, world, cars, model, int(slot.lane), float(slot.along_m), 0.0)
                car.leg, car.block = slot.leg, number
                num_missing -= 1
            num_left -= 1
