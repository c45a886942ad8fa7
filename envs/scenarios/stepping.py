"""Steps worlds whose cars follow routes, and judges each seat."""

import numpy as np

from envs.scenarios.idm import drive
from envs.scenarios.signs import colour_of, signs_of, speed_limit
from envs.scenarios.worlds import Books, World, open_world
from envs.sim.compiling import entry_point, kernel
from envs.sim.events import note_motion
from envs.sim.geometry import FAR_M, dot, gap_between, norm
from envs.sim.grid import touches_line
from envs.sim.lanes import lane_coordinates
from envs.sim.motion import Workspace, move, new_workspace
from envs.sim.neighbours import Neighbours, fill_columns, index_of, new_index, sort_agents
from envs.sim.placing import follow_track
from envs.sim.scenario import RED, SOLID_SEGMENTS, Record, Records
from envs.sim.state import CRASH, DRIVING, IDM, NOBODY, NONE, OFF_ROAD, RECORDING, SUCCESS, TIMEOUT, State
from envs.sim.stepping import take_controls
from envs.sim.trails import note_poses

CHOOSE, MOVE, JUDGE = 1, 2, 4  # the parts of a step. Another simulator can do the second.
OFF_ROUTE_M = 4.0  # as in MetaDrive's ScenarioEnv
_STANDING = 0.1  # m/s


@entry_point
def step_worlds(
    state: State, books: Books, worlds: np.ndarray, controls: np.ndarray, steps: Records, parts: int
) -> None:
    """Do as the twin's `step_worlds`, or only some `parts` of that."""
    room = new_index(state.agents)
    work = new_workspace(state.agents, room)
    for number in worlds:
        for step in range(len(steps)):
            _step(state, books, number, controls[number], steps[step, number], parts, room, work)


@kernel
def _step(
    state: State,
    books: Books,
    number: int,
    controls: np.ndarray,
    out: Records,
    parts: int,
    room: Neighbours,
    work: Workspace,
) -> None:
    it, is_live = open_world(state, books, number), False
    for seat in it.seats:
        if parts & CHOOSE:
            seat.has_stepped = seat.agent != NONE and seat.outcome == DRIVING
        is_live |= seat.has_stepped
    if is_live and parts & CHOOSE:
        _choose(it, controls)
    if is_live and parts & MOVE:
        for agent in it.agents:
            if agent.driver == RECORDING:
                follow_track(it.scenario, agent, it.world.num_steps + 1)
        index = index_of(it.agents, room)
        sort_agents(index)
        fill_columns(index)
        move(index, it.seats, it.plan.car_margin_m, work)
    if is_live and parts & JUDGE:
        _judge_all(it)
    for place in range(len(it.seats)):
        out[place] = it.seats[place]


@kernel
def _choose(it: World, controls: np.ndarray) -> None:
    if len(it.trail):
        note_poses(it.agents, it.trail[it.world.num_steps % len(it.trail)])
    for slot in range(len(it.agents)):
        car = it.agents[slot]
        if car.is_present and car.seat != NONE:
            take_controls(it.seats[slot], car, controls[slot])
        if car.is_present and car.driver == IDM:
            drive(it.scenario, it.world.num_steps, it.agents, slot)


@kernel
def _judge_all(it: World) -> None:
    it.world.num_steps += 1
    it.plan.starting_steps -= 1
    for slot in range(len(it.seats)):
        if it.seats[slot].has_stepped:
            _judge(it, slot)
    for slot in range(len(it.agents)):  # only now, so that each of two cars that crash sees the other
        car = it.agents[slot]
        if car.is_present and car.driver == IDM and car.seat == NONE:
            _locate(it, car)
            car.is_present = car.along_m < car.lane_length_m and abs(car.aside_m) < OFF_ROUTE_M
        elif car.seat != NONE and it.seats[slot].outcome != DRIVING:
            car.is_present, car.driver, car.seat = False, NOBODY, NONE


@kernel
def _locate(it: World, car: Record) -> None:
    route = it.scenario.lanes[car.lane]
    car.along_m, car.aside_m = lane_coordinates(it.scenario.pieces, route, car.position, car.along_m + 0.0)


@kernel
def _judge(it: World, slot: int) -> None:
    seat, trip, car = it.seats[slot], it.trips[slot], it.agents[slot]
    is_recorded = len(it.scenario.tracks) > 0
    last_m = car.along_m
    _locate(it, car)
    seat.progress_m, seat.num_steps = car.along_m - last_m, seat.num_steps + 1
    trip.speed_limit, trip.offset_m = speed_limit(it.scenario, car, 0.0), abs(car.aside_m)
    note_motion(seat, car)
    _pass_lights(it, seat, trip, car)
    if is_recorded:
        _compare_with_recording(it, trip, car)
    # People drive over the edges of inexact maps, so in a recording those end nothing.
    seat.is_off_road = trip.offset_m > OFF_ROUTE_M or (
        not is_recorded and touches_line(it.scenario, SOLID_SEGMENTS, car, it.plan.line_margin_m + 0.0)
    )
    if seat.crashed_vehicle or seat.crashed_object:
        seat.outcome, trip.is_at_fault = CRASH, _is_at_fault(it.agents, slot, seat.speeds[1] + 0.0)
    elif seat.is_off_road or (seat.ran_red_light and it.plan.red_light_ends):
        seat.outcome = OFF_ROAD
    elif car.along_m > trip.goal_m:
        seat.outcome = SUCCESS
    elif seat.num_steps >= trip.horizon:
        seat.outcome = TIMEOUT


@kernel
def _pass_lights(it: World, seat: Record, trip: Record, car: Record) -> None:
    """A light is run if it is red when the car's nose crosses its line."""
    signs, seat.ran_red_light = it.scenario.signs, False
    while (
        trip.next_sign < signs_of(it.scenario, car).stop
        and signs[trip.next_sign].along_m <= car.along_m + car.half_length
    ):
        seat.ran_red_light |= colour_of(it.scenario, signs[trip.next_sign], it.world.num_steps) == RED
        trip.num_lights += signs[trip.next_sign].num_lights > 0
        trip.next_sign += 1
    trip.num_red_lights += seat.ran_red_light


@kernel
def _compare_with_recording(it: World, trip: Record, car: Record) -> None:
    track = it.scenario.tracks[car.track]
    number = it.world.num_steps - track.first_step
    if number < track.num_poses and it.scenario.poses[track.first_pose + number].half_length > 0:
        trip.displacement_sum_m += norm(car.position - it.scenario.poses[track.first_pose + number].position)
        trip.num_displacements += 1


@kernel
def _is_at_fault(agents: Records, slot: int, speed_before: float) -> bool:
    """A crash is a car's fault unless it stood, or the centre of what it met is behind its rear."""
    car, least_m, is_behind = agents[slot], FAR_M, False
    for other in range(len(agents)):
        offset = agents[other].position - car.position
        if other != slot and agents[other].is_present and gap_between(car, agents[other], offset) < least_m:
            least_m = gap_between(car, agents[other], offset)
            is_behind = dot(offset, car.direction) < -car.half_length
    return speed_before > _STANDING and not is_behind
