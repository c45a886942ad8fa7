"""How cars start: at random on a map, and in a recording where and when its cars did."""

import math

import numpy as np

from envs.scenarios.idm import distance_to_stop, speed_for_bends
from envs.scenarios.signs import signs_of, speed_limit
from envs.scenarios.worlds import TRIP, Books, World, open_world
from envs.sim.compiling import entry_point, kernel
from envs.sim.dynamics import STANDARD_MODEL, SUBSTEP_SECONDS
from envs.sim.geometry import dot, gap_between, is_within, to_frame
from envs.sim.grid import open_scenario, touches_line
from envs.sim.lanes import lane_coordinates, lane_heading, lane_point, lane_pose
from envs.sim.navigation import put_on_lane, put_on_leg
from envs.sim.placing import NEW_AGENT, add_recorded, draw_drivetrain, empty_world, seat_agent
from envs.sim.random_numbers import uniform
from envs.sim.scenario import SOLID_SEGMENTS, Record, Scenario
from envs.sim.state import IDM, NONE, RECORDING, State

EXTRA_STEPS = 50  # that a recorded car's agent has beyond the time that the person took
_GOAL_SHARE = 0.95  # of a recorded path, as in MetaDrive's ScenarioEnv
_GOAL_M, _FIRST_M, _STARTING_SHARE = 3.0, 3.0, 0.25  # a car on a map starts within that share of its route
_LENGTHS_M, _WIDTHS_M, _MOST_WIDTH_M = (3.9, 5.3), (1.65, 2.1), 2.6
_ODD_SIZE_CHANCE, _ODD_LENGTHS_M = 0.4, (1.0, 18.0)  # among IDM's, from a bicycle to a lorry
_IDM_EAGERNESS, _IDM_GAP_FACTORS = (0.3, 1.2), (0.5, 1.5)
_LIGHT_PHASE_STEPS = 100_000.0
_DRAWS, _FIRST_ROUNDS = 12, 4  # the places that are tried for a car at once, and how often in a new world
_BRAKING, _REACTION_S, _ROOM_M = 4.0, 0.6, 1.0  # what a newcomer may ask of anyone, itself included
_NEW_TRIP = np.zeros(1, TRIP)


@entry_point
def start_worlds(
    state: State, books: Books, worlds: np.ndarray, scenarios: np.ndarray, seeds: np.ndarray
) -> None:
    """Fill worlds, whose plans are made."""
    for place in range(len(worlds)):
        _start_world(state, books, worlds[place], scenarios[place], seeds[place])


@entry_point
def admit_newcomers(state: State, books: Books, worlds: np.ndarray) -> None:
    for number in worlds:
        _admit(state, books, number)


@kernel
def _start_world(state: State, books: Books, number: int, scenario_number: int, seed: int) -> None:
    world, plan, agents = state.worlds[number], books.plans[number], state.agents[number]
    empty_world(world, state.seats[number], scenario_number, seed)
    scenario = open_scenario(state.atlas, scenario_number)
    if len(scenario.tracks):
        plan.num_agents = min(plan.num_agents, len(scenario.legs))
        world.num_steps = scenario.tracks[0].first_step
        for track in scenario.tracks[: plan.num_agents]:
            world.num_steps = min(world.num_steps, track.first_step)
        for track in range(len(scenario.tracks)):
            add_recorded(scenario, world, agents, track)
    else:
        world.num_steps = int(uniform(world, 0.0, _LIGHT_PHASE_STEPS))
        world.num_slots = len(books.trips[0]) + plan.num_idm_cars
        for slot in range(world.num_slots):
            agents[slot] = NEW_AGENT[0]
            agents[slot].is_present, agents[slot].lane = False, 0
        route = scenario.lanes[int(uniform(world, 0.0, float(len(scenario.legs))))]
        plan.crowd_centre = lane_point(scenario.pieces, route, route.length_m * _STARTING_SHARE, 0.0)
    for _ in range(_FIRST_ROUNDS):
        _admit(state, books, number)


@kernel
def _admit(state: State, books: Books, number: int) -> None:
    it = open_world(state, books, number)
    plan = it.plan
    for slot in range(len(it.agents) if not len(it.scenario.tracks) else len(it.scenario.legs)):
        car, is_ours = it.agents[slot], slot < plan.num_agents
        if is_ours and it.seats[slot].agent != NONE:
            continue
        if len(it.scenario.tracks):
            if car.is_present and car.driver == RECORDING and (is_ours or plan.others_react):
                _take_over(it, slot, is_ours)
        elif plan.starting_steps > 0 and not car.is_present and (is_ours or slot >= len(it.seats)):
            _start_somewhere(it, slot, is_ours)


@kernel
def _take_over(it: World, slot: int, is_ours: bool) -> None:
    car, route, track = it.agents[slot], it.scenario.lanes[slot], it.scenario.tracks[slot]
    along_m, aside_m = lane_coordinates(it.scenario.pieces, route, car.position, 0.0)
    put_on_lane(it.scenario, car, slot, along_m, aside_m)
    _get_going(it, car, it.plan.our_driver if is_ours else IDM)
    num_poses, top_speed = 0, 0.0
    while num_poses < track.num_poses and it.scenario.poses[track.first_pose + num_poses].half_length > 0:
        top_speed = max(top_speed, it.scenario.poses[track.first_pose + num_poses].speed)
        num_poses += 1
    if is_ours:
        _seat(it, slot, route.length_m * _GOAL_SHARE, num_poses + EXTRA_STEPS)
    else:
        car.eagerness = top_speed / speed_limit(it.scenario, car, 0.0)


@kernel
def _start_somewhere(it: World, slot: int, is_ours: bool) -> None:
    """Start a car if one of a few random places is safe for it."""
    scenario, world, car = it.scenario, it.world, it.agents[slot]
    for _ in range(_DRAWS):
        number = int(uniform(world, 0.0, float(len(scenario.legs))))
        route = scenario.lanes[number]
        along_m = uniform(world, _FIRST_M, route.length_m * _STARTING_SHARE)
        position, direction = lane_pose(scenario.pieces, route, along_m, 0.0)
        if not is_within(position, it.plan.crowd_centre, it.plan.crowd_radius_m):
            continue
        it.agents[slot] = NEW_AGENT[0]
        car.position, car.direction = position, direction
        car.heading = lane_heading(scenario.pieces, route, along_m)
        car.half_length = uniform(world, _LENGTHS_M[0], _LENGTHS_M[1]) / 2
        car.half_width = uniform(world, _WIDTHS_M[0], _WIDTHS_M[1]) / 2
        if not is_ours and uniform(world, 0.0, 1.0) < _ODD_SIZE_CHANCE:
            length_m = math.exp(uniform(world, math.log(_ODD_LENGTHS_M[0]), math.log(_ODD_LENGTHS_M[1])))
            car.half_length, car.half_width = length_m / 2, min(0.2 * length_m + 0.1, _MOST_WIDTH_M / 2)
        put_on_lane(scenario, car, number, along_m, 0.0)
        safe_speed = min(speed_limit(scenario, car, 0.0), speed_for_bends(scenario, car))
        safe_speed = min(safe_speed, math.sqrt(_BRAKING * distance_to_stop(scenario, car, world.num_steps)))
        car.speed, car.is_present = safe_speed * uniform(world, 0.0, 1.0), False
        if _has_room(it, car):
            car.is_present, car.velocity = True, car.speed * direction
            _get_going(it, car, it.plan.our_driver if is_ours else IDM)
            if is_ours:
                _seat(it, slot, route.length_m - _GOAL_M, int(it.plan.horizon))
            else:
                car.eagerness = uniform(world, _IDM_EAGERNESS[0], _IDM_EAGERNESS[1])
                car.gap_factor = uniform(world, _IDM_GAP_FACTORS[0], _IDM_GAP_FACTORS[1])
            return


@kernel
def _has_room(it: World, car: Record) -> bool:
    for other in it.agents:
        if other.is_present and (
            _is_in_the_way(car, other)
            or _is_in_the_way(other, car)
            or gap_between(car, other, other.position - car.position) < _ROOM_M
        ):
            return False
    return not touches_line(it.scenario, SOLID_SEGMENTS, car, it.plan.line_margin_m + 0.1)


@kernel
def _is_in_the_way(car: Record, other: Record) -> bool:
    """Return whether another is within a car's stopping distance, in a wedge that allows for its turning."""
    local = to_frame(other.position, car.position, car.direction)
    alignment, bodies_m = dot(car.direction, other.direction), car.half_length + other.half_length + _ROOM_M
    stop_m = car.speed * (_REACTION_S + car.speed / (2 * _BRAKING)) + bodies_m
    stop_m += other.speed * (_REACTION_S + other.speed / (2 * _BRAKING)) * max(0.0, -alignment)
    spread = 0.05 if abs(alignment) > 0.95 else 1.0
    return 0 < local.real < stop_m and abs(local.imag) < 2.3 + spread * local.real


@kernel
def _get_going(it: World, car: Record, driver: int) -> None:
    draw_drivetrain(it.world, car, STANDARD_MODEL)
    put_on_leg(it.scenario, car, int(car.lane))
    car.driver, car.yaw_rate, car.lead = driver, 0.0, car.velocity * SUBSTEP_SECONDS * (driver != RECORDING)


@kernel
def _seat(it: World, slot: int, goal_m: float, horizon: int) -> None:
    car, it.trips[slot] = it.agents[slot], _NEW_TRIP[0]
    seat_agent(it.scenario, it.agents, slot, it.seats, slot, int(car.lane))
    trip = it.trips[slot]
    trip.number, trip.horizon, trip.start_m, trip.goal_m = it.plan.num_started, horizon, car.along_m, goal_m
    trip.next_sign = _first_sign_ahead(it.scenario, car)
    it.plan.num_started += 1


@kernel
def _first_sign_ahead(scenario: Scenario, car: Record) -> int:
    signs = signs_of(scenario, car)
    for number in signs:
        if scenario.signs[number].along_m > car.along_m + car.half_length:
            return number
    return signs.stop
