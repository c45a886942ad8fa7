"""Steps worlds: each driver chooses, all agents move, and each seat is judged."""

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.dynamics import set_controls
from envs.sim.events import judge
from envs.sim.grid import open_scenario
from envs.sim.idm import drive
from envs.sim.motion import Workspace, move, new_workspace
from envs.sim.navigation import locate
from envs.sim.neighbours import Neighbours, fill_columns, index_of, new_index, sort_agents
from envs.sim.prefetching import (
    NextWorld,
    open_next_world,
    prefetch_agent,
    prefetch_lines,
    prefetch_place,
    prefetch_route,
)
from envs.sim.scenario import BROKEN_SEGMENTS, SOLID_SEGMENTS, Record, Records, Scenario
from envs.sim.state import DRIVING, IDM, NONE, POLICY, State
from envs.sim.trails import note_poses


@entry_point
def step_worlds(
    state: State, rules: Record, worlds: np.ndarray, controls: np.ndarray, steps: Records
) -> None:
    """Hold the seats' controls for some steps. A world in which no seat drives any more stands still.

    Args:
        worlds: the numbers of those to step.
        controls: [world, seat, 2], steering and throttle.
        steps: [step, world, seat], into which this copies the seats after each step.
    """
    room = new_index(state.agents)
    work = new_workspace(state.agents, room)
    for number in worlds:
        _hold_controls(state, rules, number, controls, steps, room, work)


@kernel
def _hold_controls(
    state: State,
    rules: Record,
    number: int,
    controls: np.ndarray,
    steps: Records,
    room: Neighbours,
    work: Workspace,
) -> None:
    world, seats, trail = state.worlds[number], state.seats[number], state.trails[number]
    scenario, agents = open_scenario(state.atlas, world.scenario), state.agents[number, : world.num_slots]
    next_world = open_next_world(state, number)
    for step in range(len(steps)):
        if _take_controls(scenario, world, agents, seats, controls[number]):
            if len(trail):
                note_poses(agents, trail[world.num_steps % len(trail)])
            _step(scenario, rules, world, index_of(agents, room), seats, work, next_world)
        for place in range(len(seats)):
            steps[step, number, place] = seats[place]


@kernel
def _take_controls(
    scenario: Scenario, world: Record, agents: Records, seats: Records, controls: np.ndarray
) -> bool:
    """Begin the step of each seat whose episode goes on, and return whether there is one."""
    is_live = False
    for number in range(len(seats)):
        seat = seats[number]
        seat.has_stepped = seat.agent != NONE and seat.outcome == DRIVING
        if seat.has_stepped:
            is_live = True
            take_controls(seat, agents[seat.agent], controls[number])
            _start_waiting_cars(scenario, world, agents, agents[seat.agent])
    return is_live


@kernel
def take_controls(seat: Record, car: Record, controls: np.ndarray) -> None:
    """Begin a seat's step."""
    seat.last_position, seat.last_heading = car.position, car.heading
    seat.crashed_vehicle = seat.crashed_object = False
    seat.steering, seat.throttle = controls[0], controls[1]
    if car.driver == POLICY:
        set_controls(car, seat.steering + 0.0, seat.throttle + 0.0)


@kernel
def _start_waiting_cars(scenario: Scenario, world: Record, agents: Records, car: Record) -> None:
    group = world.next_group
    if group < len(scenario.groups) and scenario.lanes[car.lane].road == scenario.groups[group].trigger_road:
        for agent in agents:
            if agent.group == group:
                agent.driver = IDM
        world.next_group += 1


@kernel
def _step(
    scenario: Scenario,
    rules: Record,
    world: Record,
    traffic: Neighbours,
    seats: Records,
    work: Workspace,
    next_world: NextWorld,
) -> None:
    agents = traffic.agents
    sort_agents(traffic)
    fill_columns(traffic)
    for slot in range(len(agents)):
        agent = agents[slot]
        prefetch_agent(next_world, slot)
        if agent.is_present & (agent.driver == IDM):
            steering, throttle = drive(scenario, world, traffic, slot)
            set_controls(agent, steering, throttle)
            if agent.seat != NONE:
                seats[agent.seat].steering, seats[agent.seat].throttle = agent.steering, agent.throttle
    world.num_steps += 1

    for seat in seats:
        if seat.has_stepped:
            prefetch_route(scenario, agents[seat.agent])
            for layer in (SOLID_SEGMENTS, BROKEN_SEGMENTS):
                prefetch_lines(scenario, layer, agents[seat.agent].position, 4.0)
    move(traffic, seats, rules.car_margin_m, work)
    for slot in range(len(agents)):
        agent = agents[slot]
        prefetch_place(next_world, slot)
        if agent.is_present & (agent.driver == IDM) & (agent.seat == NONE) & (agent.speed > 0):
            agent.is_present = locate(scenario, agent)  # traffic leaves where the lanes end
    for seat in seats:
        if seat.has_stepped:
            judge(scenario, rules, seat, agents[seat.agent])
