"""How agents start and go in a task of many, by MetaDrive's rules."""

from typing import NamedTuple

import numpy as np

from envs.sim.compiling import entry_point, inlined_kernel, kernel
from envs.sim.dynamics import STANDARD_MODEL
from envs.sim.geometry import gap_between, half_extent, is_within
from envs.sim.grid import open_scenario
from envs.sim.lanes import lane_coordinates, lane_pose
from envs.sim.navigation import route_coordinates
from envs.sim.placing import add_car, add_obstacle, empty_world, seat_agent
from envs.sim.random_numbers import uniform
from envs.sim.scenario import Record, Records, Scenario, record
from envs.sim.state import CAR, DRIVING, MAX_SPEED, NOBODY, NONE, OFF_ROAD, POLICY, SUCCESS, State

NUM_BOOTHS, TOLL_STEPS = 8, 30

# What all worlds of a task share.
TASK = record(
    starting_steps="i8", stranger_share="f8", stranger_driver="i1", can_reverse="?", must_keep_right="?"
)
# What a world keeps beyond its `State`: for itself, for each seat and for each slot.
CENSUS = record(num_agents="i4", toll_steps_due="i4", num_started="i4", shared_toll_steps="i4")
TICKET = record(number="i4", toll_steps="i4", is_stranger="?", is_at_toll="?", has_paid="?")
WRECK = record(number="i4", steps_left="i4")

_TOLL, _PARKING = b"$P"  # kinds of road
_ENGINE_FORCE, _BRAKE_IMPULSE = 800.0, 150.0
_EDGE_M = 0.05
_FIRST_PLACE_M = 4.0  # along its lane
_REGION_M, _JITTER_M = 8 + 3j, 1 + 0.25j  # along + i·aside
_WRECK_STEPS, _TOLL_SPEED, _SPEEDING_PENALTY = 25, 3 / 3.6, 0.5


class Lives(NamedTuple):
    censuses: Records  # [world]
    tickets: Records  # [world, seat]
    wrecks: Records  # [world, slot]


class _World(NamedTuple):
    scenario: Scenario
    world: Record
    agents: Records
    seats: Records
    census: Record
    tickets: Records
    wrecks: Records


class _Region(NamedTuple):
    """What must be free of cars for one to start."""

    direction: complex
    half_length: float
    half_width: float


@entry_point
def start_worlds(state: State, lives: Lives, task: Record, worlds: np.ndarray, seeds: np.ndarray) -> None:
    for place in range(len(worlds)):
        _start_world(state, lives, task, worlds[place], seeds[place])


@entry_point
def settle_worlds(state: State, lives: Lives, task: Record, worlds: np.ndarray, steps: Records) -> None:
    """After a step: charge tolls, clear wrecks and start a new agent. `steps` is its copy of the seats."""
    for number in worlds:
        _settle(state, lives, task, number, steps)


@inlined_kernel
def _open(state: State, lives: Lives, number: int) -> _World:
    world = state.worlds[number]
    scenario, agents, seats = (
        open_scenario(state.atlas, world.scenario),
        state.agents[number],
        state.seats[number],
    )
    return _World(
        scenario, world, agents, seats, lives.censuses[number], lives.tickets[number], lives.wrecks[number]
    )


@kernel
def _start_world(state: State, lives: Lives, task: Record, number: int, seed: int) -> None:
    empty_world(state.worlds[number], state.seats[number], 0, seed)
    it = _open(state, lives, number)
    scenario, world = it.scenario, it.world
    world.next_group = len(scenario.groups)  # they are places, where no car waits
    it.census.num_started = it.census.shared_toll_steps = 0
    for road in scenario.roads:
        for lane in range(road.first_lane + 1, road.first_lane + road.num_lanes * (road.kind == _TOLL), 2):
            size_m = complex(scenario.lanes[lane].length_m, scenario.lanes[lane].width_m)
            add_obstacle(scenario, world, it.agents, size_m, lane, complex(size_m.real / 2, 0))
    for place in range(len(scenario.groups)):  # every choice of places is as likely as any other
        if (
            uniform(world, 0.0, float(len(scenario.groups) - place))
            < it.census.num_agents - it.census.num_started
        ):
            jitter_m = complex(
                uniform(world, -1.0, 1.0) * _JITTER_M.real, uniform(world, -1.0, 1.0) * _JITTER_M.imag
            )
            _start_agent(it, task, scenario.groups[place], jitter_m)


@kernel
def _settle(state: State, lives: Lives, task: Record, number: int, steps: Records) -> None:
    it = _open(state, lives, number)
    for place in range(len(it.seats)):
        seat = it.seats[place]
        if seat.has_stepped:
            if seat.outcome == OFF_ROAD and _is_between_gates(it.scenario, it.agents[seat.agent]):
                seat.outcome, seat.is_off_road = DRIVING, False
            _charge_toll(it, seat, it.tickets[place])
            if task.must_keep_right and seat.outcome == DRIVING and _is_left_of_its_road(it, seat):
                seat.outcome, seat.is_off_road = OFF_ROAD, True
            steps[number, place] = seat
            if seat.outcome != DRIVING:
                _retire(it.agents[seat.agent], it.wrecks[seat.agent], seat.outcome)
    num_cars, has_stepped = 0, False
    for seat in it.seats:
        has_stepped |= seat.has_stepped
    for slot in range(it.world.num_slots * has_stepped):
        car, wreck = it.agents[slot], it.wrecks[slot]
        num_cars += car.is_present & (car.kind == CAR)
        if car.is_present & (car.kind == CAR) & (car.driver == NOBODY):
            wreck.steps_left -= 1
            car.is_present = wreck.steps_left > 0
    if has_stepped and num_cars < it.census.num_agents and it.world.num_steps < task.starting_steps:
        _start_newcomer(it, task)


@kernel
def _is_between_gates(scenario: Scenario, car: Record) -> bool:
    """Return whether a car is at the toll and clear of its road's edges. The lines there end nothing."""
    for road in scenario.roads:
        if road.kind == _TOLL:
            lane = scenario.lanes[road.first_lane]
            along_m, aside_m = lane_coordinates(scenario.pieces, lane, car.position, 0.0)
            reach_m = half_extent(car, 1j * scenario.pieces[lane.first_piece].direction) + _EDGE_M
            is_inside = reach_m < aside_m + lane.width_m / 2 < road.num_lanes * lane.width_m - reach_m
            if is_inside and abs(along_m - lane.length_m / 2) < lane.length_m:
                return True
    return False


@kernel
def _charge_toll(it: _World, seat: Record, ticket: Record) -> None:
    car = it.agents[seat.agent]
    ticket.is_at_toll = it.scenario.roads[it.scenario.legs[car.leg].road].kind == _TOLL
    if not ticket.is_at_toll:
        if 0 < ticket.toll_steps < it.census.toll_steps_due and seat.outcome == DRIVING:
            seat.outcome = OFF_ROAD  # as MetaDrive calls it
        ticket.has_paid = False
        return
    ticket.toll_steps += 1
    if car.speed > _TOLL_SPEED:  # the penalty takes the place of the metres
        seat.progress_m = -_SPEEDING_PENALTY * car.speed / MAX_SPEED
    # In MetaDrive the first agent and all later newcomers read one counter, which each newcomer resets.
    is_sharing = not 0 < ticket.number < it.census.num_agents
    it.census.shared_toll_steps += is_sharing
    ticket.has_paid = (
        it.census.shared_toll_steps if is_sharing else ticket.toll_steps
    ) > it.census.toll_steps_due


@kernel
def _is_left_of_its_road(it: _World, seat: Record) -> bool:
    car = it.agents[seat.agent]
    return route_coordinates(it.scenario, car)[1] < -it.scenario.lanes[car.first_lane].width_m / 2


@kernel
def _retire(car: Record, wreck: Record, outcome: int) -> None:
    car.is_present, car.driver, car.seat, wreck.steps_left = outcome != SUCCESS, NOBODY, NONE, _WRECK_STEPS
    car.velocity, car.speed, car.yaw_rate, car.throttle, car.can_reverse = 0j, 0.0, 0.0, -1.0, False


@kernel
def _start_newcomer(it: _World, task: Record) -> None:
    """Start an agent at the head of one of the lanes where that is free."""
    chosen, num_free = NONE, 0
    for number in range(len(it.scenario.groups)):
        place = it.scenario.groups[number]
        start = it.scenario.starts[place.first_start]
        if start.along_m == _FIRST_PLACE_M and _is_free(it, start) and _draw_start(it, place) != NONE:
            num_free += 1
            chosen = number if uniform(it.world, 0.0, float(num_free)) < 1 else chosen
    if chosen != NONE:
        it.census.shared_toll_steps = 0
        _start_agent(it, task, it.scenario.groups[chosen], 0j)


@kernel
def _is_free(it: _World, start: Record) -> bool:
    centre, direction = lane_pose(it.scenario.pieces, it.scenario.lanes[start.lane], start.along_m + 0.0, 0.0)
    for car in it.agents[: it.world.num_slots]:
        is_near = car.is_present and is_within(centre, car.position, _REGION_M.real)
        if (
            is_near
            and gap_between(
                _Region(direction, _REGION_M.real / 2, _REGION_M.imag / 2), car, car.position - centre
            )
            < 0
        ):
            return False
    return True


@kernel
def _draw_start(it: _World, place: Record) -> int:
    """Return one of a place's starts, or `NONE`. No two agents are bound for the same parking space."""
    legs, chosen, num_open = it.scenario.legs, NONE, 0
    for number in range(place.first_start, place.first_start + place.num_starts):
        goal, is_open = legs[legs[it.scenario.starts[number].leg].last_leg].road, True
        if it.scenario.roads[goal].kind == _PARKING:
            for seat in it.seats:
                is_driving = seat.agent != NONE and seat.outcome == DRIVING
                is_open &= not (is_driving and legs[legs[seat.first_leg].last_leg].road == goal)
        num_open += is_open
        chosen = number if is_open and uniform(it.world, 0.0, float(num_open)) < 1 else chosen
    return chosen


@kernel
def _start_agent(it: _World, task: Record, place: Record, jitter_m: complex) -> None:
    start, free_seat = it.scenario.starts[_draw_start(it, place)], 0
    while it.seats[free_seat].agent != NONE:
        free_seat += 1
    slot = add_car(
        it.scenario, it.world, it.agents, STANDARD_MODEL, start.lane + 0, start.along_m + jitter_m.real
    )
    car, ticket, number = it.agents[slot], it.tickets[free_seat], it.census.num_started
    car.position, car.aside_m = car.position - 1j * car.direction * jitter_m.imag, jitter_m.imag
    car.engine_force, car.brake_impulse, car.can_reverse = _ENGINE_FORCE, _BRAKE_IMPULSE, task.can_reverse
    ticket.is_stranger = number > 0 and uniform(it.world, 0.0, 1.0) < task.stranger_share
    car.driver = task.stranger_driver if ticket.is_stranger else POLICY
    seat_agent(it.scenario, it.agents, slot, it.seats, free_seat, start.leg + 0)
    ticket.number, ticket.toll_steps, ticket.is_at_toll, ticket.has_paid = number, 0, False, False
    it.wrecks[slot].number, it.census.num_started = number, number + 1
