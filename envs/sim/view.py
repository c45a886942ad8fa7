"""What all observations of a seat start from: the route ahead of it, and the agents near it."""

from typing import NamedTuple

import numpy as np

from envs.sim.compiling import float32, inlined_kernel, kernel
from envs.sim.geometry import dot, to_frame
from envs.sim.grid import open_scenario
from envs.sim.lanes import lane_pose
from envs.sim.neighbours import Neighbours, find_agents
from envs.sim.scenario import Record, Records, Scenario
from envs.sim.state import State

# The path is the route's left edge, as points at equal distances from a little behind the ego.
PATH_SPACING_M, PATH_POINTS, POINTS_BEHIND = 4.0, 18, 4
_X, _Y, _AHEAD_X, _AHEAD_Y, _WIDTH_M = range(5)
# Its columns lie side by side and are padded with far points, so that a search tests them all at once.
BLANK_PATH = np.full((5, 32), 1e3, np.float32)

_RANKS_PER_M2 = 1000  # an agent's rank holds its squared distance to this resolution, and then its slot


class View(NamedTuple):
    """A row of the batch. `ego` is its seat's agent."""

    scenario: Scenario
    world: Record
    agents: Records
    seat: Record
    ego: Record
    trail: Records


@inlined_kernel
def open_row(state: State, row: int) -> View:
    number, place = divmod(row, state.seats.shape[1])
    world, seat = state.worlds[number], state.seats[number, place]
    agents = state.agents[number, : world.num_slots]
    scenario = open_scenario(state.atlas, world.scenario)
    return View(scenario, world, agents, seat, agents[seat.agent], state.trails[number])


@kernel
def starts_a_world(state: State, rows: np.ndarray, place: int) -> bool:
    """Return whether `rows[place]` is in another world than the row before it."""
    return place == 0 or rows[place] // state.seats.shape[1] != rows[place - 1] // state.seats.shape[1]


@inlined_kernel
def nearest_agents(
    view: View, index: Neighbours, point: complex, reach_m: float, room: np.ndarray
) -> np.ndarray:
    """Return the slots of the other agents within reach of a point, nearest first. `room` is [2, slot]."""
    ranks, slots, count = room[0], room[1], 0
    for slot in slots[: find_agents(index, point, reach_m, slots)]:
        offset = view.agents[slot].position - point
        ranks[count] = int(dot(offset, offset) * _RANKS_PER_M2) << 32 | slot
        count += slot != view.seat.agent
    for rank in ranks[:count]:
        place = 0  # counting those ahead of it takes no branch, as sorting would
        for other in ranks[:count]:
            place += other < rank
        slots[place] = rank & 0xFFFFFFFF
    return slots[:count]


@kernel
def trace_path(view: View, along_m: float, path: np.ndarray) -> None:
    """Fill in the path, in the ego's frame. Beyond its ends it follows the first or the last lane's shape.

    `along_m` is the ego's place on the leftmost lane of its leg.
    """
    scenario, ego = view.scenario, view.ego
    leg, along_m = int(ego.leg), along_m - POINTS_BEHIND * PATH_SPACING_M
    road = scenario.roads[scenario.legs[leg].road]
    while along_m < 0 and leg > view.seat.first_leg:
        leg -= 1
        road = scenario.roads[scenario.legs[leg].road]
        along_m += scenario.lanes[road.first_lane].length_m
    for number in range(PATH_POINTS):
        while along_m > scenario.lanes[road.first_lane].length_m and leg < scenario.legs[leg].last_leg:
            along_m -= scenario.lanes[road.first_lane].length_m
            leg += 1
            road = scenario.roads[scenario.legs[leg].road]
        lane = scenario.lanes[road.first_lane]
        position, direction = lane_pose(scenario.pieces, lane, along_m, -lane.width_m / 2)
        position, direction = (
            to_frame(position, ego.position, ego.direction),
            direction * ego.direction.conjugate(),
        )
        path[_X, number], path[_Y, number] = position.real, position.imag
        path[_AHEAD_X, number], path[_AHEAD_Y, number] = direction.real, direction.imag
        path[_WIDTH_M, number] = road.num_lanes * lane.width_m
        along_m += PATH_SPACING_M


@kernel
def path_point(path: np.ndarray, number: int) -> tuple[complex, complex, float]:
    """Return a point of the path, counted from the ego's, with the road's direction and width there."""
    at = POINTS_BEHIND + number
    return (
        complex(path[_X, at], path[_Y, at]),
        complex(path[_AHEAD_X, at], path[_AHEAD_Y, at]),
        path[_WIDTH_M, at],
    )


@kernel
def path_coordinates(path: np.ndarray, position: complex) -> tuple[float, float, complex]:
    """Return how far a position lies ahead of the ego and right of the path, and the path's direction."""
    least = np.int32(2**31 - 1)
    for number in range(np.uint64(path.shape[1])):
        offset = position - complex(path[_X, number], path[_Y, number])
        rank = np.int32(min(dot(offset, offset), float32(1e4)) * float32(_RANKS_PER_M2 * 32))
        least = min(least, np.int32(rank & np.int32(-32) | np.int32(number)))
    nearest = int(least & 31) - POINTS_BEHIND
    point, direction, _ = path_point(path, nearest)
    local = to_frame(position, point, direction)
    return nearest * PATH_SPACING_M + local.real, -local.imag, direction
