"""The start of an episode: the ego, and accidents and traffic drawn by MetaDrive's rule."""

import numpy as np

from envs.metadrive.twin.accidents import NUM_CONES, SITES, add_accident
from envs.sim.compiling import entry_point, kernel
from envs.sim.dynamics import STANDARD_MODEL
from envs.sim.grid import open_scenario
from envs.sim.navigation import put_on_leg
from envs.sim.placing import add_car, draw_model, empty_world, seat_agent
from envs.sim.random_numbers import uniform
from envs.sim.scenario import Atlas, Record, Records, Scenario, record
from envs.sim.state import NONE, State

# What an episode starts from. The last three are ranges, from which each of its drivers draws.
EPISODE = record(
    world="i8",
    scenario="i8",
    seed="i8",
    density="f8",
    accident_prob="f8",
    ego_driver="i1",
    cruise_km_h=("f8", 2),
    gap_factor=("f8", 2),
    eagerness=("f8", 2),
)

_EGO_START_M = 5.0
_MIN_DENSITY = _MIN_ACCIDENT_PROB = 0.01  # below it MetaDrive has none at all


def most_agents(atlas: Atlas, density: float, accident_prob: float = 0.0) -> int:
    """Return the largest number of agents, the ego and obstacles included, that an episode can start with."""
    blocks = atlas.joined.groups
    counts = np.minimum((blocks["cars_at_full_density"] * density).astype(int), blocks["num_starts"])
    sums = np.append(0, (counts + NUM_CONES * (accident_prob > 0)).cumsum())
    return 1 + int(np.diff(sums[atlas.bounds[:, Scenario._fields.index("groups")]]).max())


@entry_point
def start_episodes(state: State, episodes: Records) -> None:
    for episode in episodes:
        _start_episode(state, episode)


@kernel
def _start_episode(state: State, episode: Record) -> None:
    world, agents, seats = (
        state.worlds[episode.world],
        state.agents[episode.world],
        state.seats[episode.world],
    )
    empty_world(world, seats, episode.scenario, episode.seed)
    scenario = open_scenario(state.atlas, world.scenario)
    road = scenario.roads[scenario.legs[0].road]
    lane = road.first_lane + int(uniform(world, 0.0, float(road.num_lanes)))
    ego = add_car(scenario, world, agents, STANDARD_MODEL, lane, _EGO_START_M)
    agents[ego].driver = episode.ego_driver
    seat_agent(scenario, agents, ego, seats, 0, 0)
    for number in range(len(scenario.groups)):
        block, closed_lane = scenario.groups[number], NONE
        may_have_one = (
            episode.accident_prob > _MIN_ACCIDENT_PROB and scenario.roads[block.first_road].kind in SITES
        )
        if may_have_one and uniform(world, 0.0, 1.0) < episode.accident_prob:
            closed_lane = add_accident(scenario, world, agents, block)
        if episode.density >= _MIN_DENSITY:
            _fill_block(scenario, world, agents, episode, number, closed_lane)


@kernel
def _fill_block(
    scenario: Scenario, world: Record, agents: Records, episode: Record, number: int, closed_lane: int
) -> None:
    """Put the block's number of cars at its starts on open lanes. Every choice is as likely as any other."""
    block = scenario.groups[number]
    starts = scenario.starts[block.first_start : block.first_start + block.num_starts]
    num_missing, num_left = int(block.cars_at_full_density * episode.density), 0
    for start in starts:
        num_left += start.lane != closed_lane
    for start in starts:
        if start.lane != closed_lane:
            if uniform(world, 0.0, float(num_left)) < num_missing:
                car = agents[
                    add_car(scenario, world, agents, draw_model(world), start.lane + 0, start.along_m + 0.0)
                ]
                put_on_leg(scenario, car, start.leg + 0)
                car.group = number
                car.cruise_km_h = car.target_speed_km_h = _draw(world, episode.cruise_km_h)
                car.gap_factor, car.eagerness = (
                    _draw(world, episode.gap_factor),
                    _draw(world, episode.eagerness),
                )
                num_missing -= 1
            num_left -= 1


@kernel
def _draw(world: Record, limits: np.ndarray) -> float:
    return uniform(world, limits[0], limits[1])
