"""Moves a world's cars by one step, and notes what the seated ones hit."""

from typing import Any, NamedTuple

import numpy as np

from envs.sim.collisions import body_offset, collide
from envs.sim.compiling import float32, inlined_kernel, kernel
from envs.sim.dynamics import (
    BODIES,
    NUM_SUBSTEPS,
    WIDTH,
    advance,
    is_at_rest,
    load_body,
    load_motion,
    store_motion,
)
from envs.sim.geometry import gap_between
from envs.sim.neighbours import (
    AHEAD_X,
    AHEAD_Y,
    HALF_LENGTH,
    HALF_WIDTH,
    SPEED,
    Neighbours,
    X,
    Y,
    cell_near,
    in_chunks,
    num_cells_near,
)
from envs.sim.scenario import Record, Records
from envs.sim.state import CAR, NONE, RECORDING, STEP_SECONDS

_PAIRS_PER_SLOT = 8  # more cars than that cannot surround one

_CONTACT_M = 0.02  # so near counts as touching
_SPEEDING_UP_M = 0.05  # the most by which two cars close further in a step than their speeds say
_NO_BODIES = np.zeros(1, BODIES)


class _Box(NamedTuple):
    """A copy of an agent's fields, which a loop can keep in registers."""

    position: complex
    direction: complex
    half_length: float
    half_width: float


class Workspace(NamedTuple):
    """The arrays that `move` works in. Nothing in them outlasts the step."""

    bodies: Records  # [slot // WIDTH + 1]
    body_of: np.ndarray  # [slot]
    is_close: np.ndarray  # [place]
    pairs: np.ndarray  # [slot × _PAIRS_PER_SLOT, 2]: the agents that could touch within the step


@inlined_kernel
def new_workspace(agents: Records, index: Neighbours) -> Workspace:
    """Return room for any world in [world, slot]."""
    num_slots = agents.shape[1]
    return Workspace(
        np.empty(num_slots // WIDTH + 1, BODIES),
        np.empty(num_slots, np.int64),
        np.empty_like(index.slots),
        np.empty((_PAIRS_PER_SLOT * num_slots, 2), np.int64),
    )


@kernel
def move(index: Neighbours, seats: Records, margin_m: float, work: Workspace) -> None:
    """A seat's agent has crashed if it touches another on the way, or ends within `margin_m` of one."""
    agents, pairs, count = index.agents, work.pairs[: _find_pairs(index, margin_m, work)], 0
    for slot in range(len(agents)):
        work.body_of[slot] = NONE
        if _is_pushed(agents[slot]) and not is_at_rest(agents[slot]):
            count = _add_body(agents, slot, count, work)
    for pair in pairs:
        for slot in pair:
            if work.body_of[slot] == NONE and _is_pushed(agents[slot]):
                count = _add_body(agents, slot, count, work)

    for _ in range(NUM_SUBSTEPS):
        for bodies in work.bodies[: (count + WIDTH - 1) // WIDTH]:
            advance(bodies)
        for pair in pairs:
            _meet(agents, seats, pair, work)
    for slot in range(len(agents)):
        _store_body(agents[slot], work.body_of[slot], work.bodies)
    for pair in pairs:
        _touch(agents[pair[0]], agents[pair[1]], seats, _CONTACT_M + margin_m)


@kernel
def _is_pushed(agent: Record) -> bool:
    """Return whether forces move it. What they do not move stops no car either."""
    return agent.is_present & (agent.kind == CAR) & (agent.driver != RECORDING)


@kernel
def _seeks_contacts(agent: Record) -> bool:
    return agent.is_present & ((agent.seat != NONE) | (not is_at_rest(agent)))


@kernel
def _find_pairs(index: Neighbours, margin_m: float, work: Workspace) -> int:
    agents, pairs, is_close, num_pairs = index.agents, work.pairs, work.is_close, 0
    for slot in range(len(agents)):
        agent = agents[slot]
        box = _Box(agent.position, agent.direction, agent.half_length, agent.half_width)
        reach_m = float32(margin_m + _SPEEDING_UP_M + agent.speed * STEP_SECONDS)
        for cell in range(num_cells_near(index) * _seeks_contacts(agent)):
            first, count = cell_near(index, agent.position, cell)
            num_close = np.int32(0)
            for i in in_chunks(count):
                is_close[i] = flag = _is_close(box, reach_m, index.columns, np.uint64(first) + i)
                num_close = np.int32(num_close + flag)
            for place in range(
                count if num_close > (num_cells_near(index) == 1) else 0
            ):  # it is close to itself
                other = index.slots[first + place]
                # Each pair comes once.
                if (
                    is_close[place]
                    and (other < slot or not _seeks_contacts(agents[other]))
                    and num_pairs < len(pairs)
                ):
                    pairs[num_pairs, 0], pairs[num_pairs, 1] = slot, other
                    num_pairs += 1
    return num_pairs


@kernel
def _is_close(agent: _Box, reach_m: float, columns: np.ndarray, place: Any) -> bool:
    """Return whether another's shadows on the agent's two axes could touch it within the step."""
    back = agent.direction.conjugate()
    offset = (complex(columns[X, place], columns[Y, place]) - agent.position) * back
    ahead = complex(columns[AHEAD_X, place], columns[AHEAD_Y, place]) * back
    half_length, half_width = columns[HALF_LENGTH, place], columns[HALF_WIDTH, place]
    reach_m += columns[SPEED, place] * float32(STEP_SECONDS)
    along_m = agent.half_length + half_length * abs(ahead.real) + half_width * abs(ahead.imag)
    aside_m = agent.half_width + half_length * abs(ahead.imag) + half_width * abs(ahead.real)
    return (abs(offset.real) < along_m + reach_m) & (abs(offset.imag) < aside_m + reach_m)


@kernel
def _add_body(agents: Records, slot: int, count: int, work: Workspace) -> int:
    if count % WIDTH == 0:
        work.bodies[count // WIDTH] = _NO_BODIES[0]
    load_body(agents[slot], work.bodies[count // WIDTH], count % WIDTH)
    work.body_of[slot] = count
    return count + 1


@kernel
def _store_body(agent: Record, body: int, bodies: Records) -> None:
    if body != NONE:
        store_motion(agent, bodies[body // WIDTH], body % WIDTH)


@kernel
def _meet(agents: Records, seats: Records, pair: np.ndarray, work: Workspace) -> None:
    """Test two agents after a substep, and let cars push each other."""
    for slot in pair:
        _store_body(agents[slot], work.body_of[slot], work.bodies)
    agent, other = agents[pair[0]], agents[pair[1]]
    if (agent.driver == RECORDING) | (other.driver == RECORDING):  # it stands where the step will end
        return
    if _touch(agent, other, seats, _CONTACT_M) and _is_pushed(agent) and _is_pushed(other):
        collide(agent, other)
        for slot in pair:
            load_motion(agents[slot], work.bodies[work.body_of[slot] // WIDTH], work.body_of[slot] % WIDTH)


@kernel
def _touch(agent: Record, other: Record, seats: Records, margin_m: float) -> bool:
    if gap_between(agent, other, body_offset(agent, other)) >= margin_m:
        return False
    for one, hit in ((agent, other), (other, agent)):
        if one.seat != NONE:
            seats[one.seat].crashed_vehicle |= hit.kind == CAR
            seats[one.seat].crashed_object |= hit.kind != CAR
    return True
