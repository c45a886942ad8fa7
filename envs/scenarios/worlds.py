"""What a world keeps beyond its `State`. Seat k always holds the agent in slot k."""

from typing import NamedTuple

from envs.sim.compiling import inlined_kernel
from envs.sim.grid import open_scenario
from envs.sim.scenario import Record, Records, Scenario, record
from envs.sim.state import State

PLAN = record(
    num_agents="i4",  # at once
    num_idm_cars="i4",
    starting_steps="i4",  # that are left, in which cars start on a map
    num_started="i4",
    horizon="i4",  # of an agent on a map
    crowd_centre="c8",  # on a map, cars start near it
    crowd_radius_m="f4",
    line_margin_m="f4",
    car_margin_m="f4",
    our_driver="i1",
    others_react="?",
    red_light_ends="?",
)
# A seat's episode.
TRIP = record(
    number="i4",  # among the agents of its world
    horizon="i4",
    start_m="f4",  # along its route
    goal_m="f4",
    speed_limit="f4",
    offset_m="f4",  # from its route
    displacement_sum_m="f4",  # from where the recorded car was at each step
    num_displacements="i4",
    next_sign="i4",
    num_lights="i4",  # that it has passed
    num_red_lights="i4",
    is_at_fault="?",
)


class Books(NamedTuple):
    plans: Records  # [world]
    trips: Records  # [world, seat]


class World(NamedTuple):
    scenario: Scenario
    world: Record
    agents: Records
    seats: Records
    trail: Records
    plan: Record
    trips: Records


@inlined_kernel
def open_world(state: State, books: Books, number: int) -> World:
    world = state.worlds[number]
    return World(
        open_scenario(state.atlas, world.scenario),
        world,
        state.agents[number, : world.num_slots],
        state.seats[number],
        state.trails[number],
        books.plans[number],
        books.trips[number],
    )
