"""Finds the agents near a point, at a cost that does not grow with their number.

They are sorted into the cells of a coarse grid that wraps round. A cell holds dozens, and the processor tests
those all at once, which is faster than picking out a few. So a small world is a single cell.
"""

import math
from typing import NamedTuple

import numpy as np

from envs.sim.compiling import inlined_kernel, kernel
from envs.sim.geometry import FAR_M, is_within
from envs.sim.scenario import Records

SIGHT_M = 55.0  # the farthest that a search reaches
_MOST_IN_ONE_CELL, _AGENTS_PER_CELL = 96, 8
_CHUNK = 32  # a loop over a multiple of this needs no single steps at its end

# The columns of an index. Whole numbers are exact in them too.
X, Y, AHEAD_X, AHEAD_Y, HALF_LENGTH, HALF_WIDTH, SPEED, LANE, START_JOINT, END_JOINT, ALONG_M, TO_END_M = (
    range(12)
)


class Neighbours(NamedTuple):
    """An index of one world's agents. A place is a position in the order of the cells."""

    agents: Records
    firsts: np.ndarray  # [cell + 2]: the first place of each cell
    slots: np.ndarray  # [place]
    columns: np.ndarray  # [column, place], once `fill_columns` has run


@inlined_kernel
def new_index(agents: Records) -> Neighbours:
    """Return room for an index of any world in [world, slot]."""
    size = agents.shape[1] + _CHUNK
    columns = np.zeros((TO_END_M + 1, size), np.float32)
    return Neighbours(agents[0], np.zeros(_side(size) ** 2 + 2, np.int64), np.zeros(size, np.int32), columns)


@kernel
def index_of(agents: Records, room: Neighbours) -> Neighbours:
    return Neighbours(agents, room.firsts, room.slots, room.columns)


@kernel
def sort_agents(index: Neighbours) -> None:
    agents, firsts, side, count = index.agents, index.firsts, _side(len(index.agents)), 0
    if side == 1:
        for slot in range(len(agents)):
            index.slots[count] = slot
            count += agents[slot].is_present
        firsts[0], firsts[1] = 0, count
        return
    firsts[:] = 0  # a counting sort
    for agent in agents:
        firsts[_cell(agent.position + 0j, side) + 2] += agent.is_present
    for cell in range(side * side):
        firsts[cell + 2] += firsts[cell + 1]
    for slot in range(len(agents)):
        if agents[slot].is_present:
            cell = _cell(agents[slot].position + 0j, side)
            index.slots[firsts[cell + 1]] = slot
            firsts[cell + 1] += 1


@kernel
def fill_columns(index: Neighbours) -> None:
    out, count = index.columns, index.firsts[_side(len(index.agents)) ** 2]
    for column in (X, LANE, START_JOINT, END_JOINT):
        out[column, count : count + _CHUNK] = -FAR_M
    for place in range(count):
        agent = index.agents[index.slots[place]]
        out[X, place], out[Y, place] = agent.position.real, agent.position.imag
        out[AHEAD_X, place], out[AHEAD_Y, place] = agent.direction.real, agent.direction.imag
        out[HALF_LENGTH, place], out[HALF_WIDTH, place] = agent.half_length, agent.half_width
        out[SPEED, place], out[LANE, place] = agent.speed, agent.lane
        out[START_JOINT, place], out[END_JOINT, place] = agent.start_joint, agent.end_joint
        out[ALONG_M, place], out[TO_END_M, place] = agent.along_m, agent.lane_length_m - agent.along_m


@kernel
def num_cells_near(index: Neighbours) -> int:
    return 1 if len(index.agents) <= _MOST_IN_ONE_CELL else 4


@kernel
def cell_near(index: Neighbours, point: complex, number: int) -> tuple[int, int]:
    """Return the first place of one of the cells within sight of a point, and its number of agents."""
    cell = 0
    if num_cells_near(index) > 1:
        corner = point + SIGHT_M * complex(number % 2 * 2 - 1, number // 2 * 2 - 1)
        cell = _cell(corner, _side(len(index.agents)))
    return index.firsts[cell], index.firsts[cell + 1] - index.firsts[cell]


@kernel
def in_chunks(count: int) -> range:
    """Return a loop over at least so many places. Any further ones hold other agents, or match nothing."""
    return range(np.uint64((count + _CHUNK - 1) // _CHUNK * _CHUNK))  # numba tests a signed index at each use


@kernel
def find_agents(index: Neighbours, point: complex, reach_m: float, out: np.ndarray) -> int:
    """Write the slots of the agents within reach of a point into `out`, and return their number."""
    num_found = 0
    for number in range(num_cells_near(index)):
        first, count = cell_near(index, point, number)
        for slot in index.slots[first : first + count]:
            out[num_found] = slot
            num_found += is_within(point, index.agents[slot].position, reach_m)  # a branch would be slower
    return num_found


@kernel
def _side(num_slots: int) -> int:
    side = 1
    while num_slots > _MOST_IN_ONE_CELL and side * side * _AGENTS_PER_CELL < num_slots:
        side *= 2
    return side


@kernel
def _cell(point: complex, side: int) -> int:
    column, row = math.floor(point.real / (2 * SIGHT_M)), math.floor(point.imag / (2 * SIGHT_M))
    return (row * (side + 1) + column) & (side * side - 1)  # the odd stride spreads a straight road over all
