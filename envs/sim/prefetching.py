"""Asks the processor for data before it is needed, which changes no result.

Thousands of worlds and their maps fit no cache, and each first read would wait as long as a car's step takes.
So one world's step fetches the next world, a slot at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from envs.sim.compiling import kernel
from envs.sim.grid import cell_of, items_near, open_scenario, rows_near
from envs.sim.scenario import BROKEN_SEGMENTS, SEGMENT_M, SOLID_SEGMENTS, Record, Records, Scenario
from envs.sim.state import CACHE_LINE_BYTES, NOBODY, NONE, State

_LEGS_AHEAD, _MOST_ROADS = 4, 64


class NextWorld(NamedTuple):
    agents: Records
    scenario: Scenario


@kernel
def open_next_world(state: State, number: int) -> NextWorld:
    following, after = min(number + 1, len(state.worlds) - 1), min(number + 2, len(state.worlds) - 1)
    scenario = open_scenario(state.atlas, state.worlds[following].scenario)
    _fetch(state.atlas.bounds[state.worlds[after].scenario], 0, len(scenario))
    _fetch(state.seats[following], 0, state.seats.shape[1])
    _fetch(scenario.grid, 0, 1)
    return NextWorld(state.agents[following], scenario)


@kernel
def prefetch_agent(world: NextWorld, slot: int) -> None:
    _fetch_line(_address(world.agents, slot))


@kernel
def prefetch_place(world: NextWorld, slot: int) -> None:
    """Fetch the map under an agent that has arrived. Most lanes have one piece, with the lane's number."""
    agent, scenario = world.agents[slot], world.scenario
    if agent.driver != NOBODY:
        _fetch(world.agents, slot, slot + 1)
        _fetch(scenario.lanes, agent.lane - 1, agent.lane + 2)
        _fetch(scenario.pieces, agent.lane + 0, agent.lane + 1)
    if agent.seat != NONE:
        _fetch(scenario.legs, agent.leg - 1, agent.leg + _LEGS_AHEAD)
        _fetch(scenario.roads, 0, min(len(scenario.roads), _MOST_ROADS))
        for layer in (SOLID_SEGMENTS, BROKEN_SEGMENTS):
            for row in rows_near(
                scenario.grid, agent.position, 2 * SEGMENT_M if layer == SOLID_SEGMENTS else SEGMENT_M
            ):
                cell = cell_of(scenario.grid, layer, row, agent.position)
                _fetch(scenario.grid, cell, cell + 1)


@kernel
def prefetch_lines(scenario: Scenario, layer: int, point: complex, reach_m: float) -> None:
    for row in rows_near(scenario.grid, point, reach_m + SEGMENT_M / 2):
        items = items_near(scenario.grid, layer, row, point, reach_m + SEGMENT_M / 2)
        _fetch(scenario.segments, items.start, items.stop)


@kernel
def prefetch_route(scenario: Scenario, ego: Record) -> None:
    for leg in scenario.legs[max(0, ego.leg - 1) : ego.leg + _LEGS_AHEAD]:
        lane = scenario.roads[leg.road].first_lane + 0
        _fetch(scenario.lanes, lane, lane + 1)
        _fetch(scenario.pieces, lane, lane + 1)


@kernel
def _fetch(array: np.ndarray, first: int, end: int) -> None:
    """Start to fetch these items, which need not exist."""
    for address in range(_address(array, first) & -CACHE_LINE_BYTES, _address(array, end), CACHE_LINE_BYTES):
        _fetch_line(address)


@kernel
def _address(array: np.ndarray, item: int) -> int:
    return int(np.int64(array.ctypes.data) + item * array.strides[0])


def _fetch_line(address: int) -> None:
    """From Python this does nothing."""


@overload(_fetch_line, inline="always")
def _compiled_fetch_line(address):  # type: ignore[no-untyped-def]
    return lambda address: _prefetch(address)


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into the first cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *map(number, (0, 3, 1))])

    return types.void(types.int64), generate
