"""Times the simulator on one thread, with objects observed, at ten times the worlds, agents and road.

Each world is a straight road of three lanes. IDM drives all cars, of which one in ten is observed.
"""

import time

import numpy as np

from envs.sim.building import Lane, Road, build_scenario, polyline
from envs.sim.compiling import entry_point, kernel
from envs.sim.grid import open_scenario
from envs.sim.navigation import put_on_leg
from envs.sim.observations import ObjectsObservation, allocate
from envs.sim.placing import add_car, empty_world, seat_agent
from envs.sim.scenario import Atlas, atlas_of
from envs.sim.state import IDM, RULES, SEAT, State
from envs.sim.stepping import step_worlds

NUM_LANES, LANE_M, SPACING_M, CARS_PER_SEAT, NUM_STEPS = 3, 3.5, 25.0, 10, 50
# Worlds, cars, and kilometres of road.
CASES = (256, 60, 6), (2560, 60, 6), (256, 60, 60), (256, 600, 6), (26, 6000, 60)


def straight_road(length_m: float) -> Atlas:
    ends = np.array([0, length_m])
    lanes = [Lane(polyline(ends - 1j * LANE_M * number), LANE_M) for number in range(NUM_LANES)]
    lines = [ends - 1j * LANE_M * (number - 0.5) for number in range(NUM_LANES + 1)]
    return atlas_of([build_scenario([Road(0, 1, lanes)], [[0]], lines[::NUM_LANES], lines[1:-1])])


@entry_point
def fill_worlds(state: State) -> None:
    for number in range(len(state.worlds)):
        _fill_world(state, number)


@kernel
def _fill_world(state: State, number: int) -> None:
    world, agents, seats = state.worlds[number], state.agents[number], state.seats[number]
    empty_world(world, seats, 0, number)
    scenario = open_scenario(state.atlas, 0)
    for slot in range(len(agents)):
        add_car(scenario, world, agents, 0, slot % NUM_LANES, SPACING_M * (1 + slot / NUM_LANES))
        put_on_leg(scenario, agents[slot], 0)
        agents[slot].driver = IDM
        if slot % CARS_PER_SEAT == 0:
            seat_agent(scenario, agents, slot, seats, slot // CARS_PER_SEAT, 0)


def measure(num_worlds: int, num_cars: int, road_km: float) -> tuple[float, float]:
    """Return the seconds of a step and the bytes of state, both for one car."""
    state = State.allocate(straight_road(road_km * 1e3), num_worlds, num_cars, num_cars // CARS_PER_SEAT)
    fill_worlds(state)
    observer, rules = ObjectsObservation(), np.array([(0, 0, 10**6, True, True)], RULES)[0]
    worlds, rows, steps = (
        np.arange(num_worlds),
        np.arange(state.seats.size),
        np.zeros((1, *state.seats.shape), SEAT),
    )
    out, controls, seconds = allocate(observer.space, len(rows)), np.zeros((*state.seats.shape, 2)), []
    for _ in range(NUM_STEPS):
        start = time.perf_counter()
        step_worlds(state, rules, worlds, controls, steps)
        observer.observe_into(out, state, rows)
        seconds.append(time.perf_counter() - start)
    assert state.seats["has_stepped"].all()
    return float(np.median(seconds)) / state.agents.size, sum(
        it.nbytes for it in state[1:]
    ) / state.agents.size


def main() -> None:
    for num_worlds, num_cars, road_km in CASES:
        seconds, size = measure(num_worlds, num_cars, road_km)
        print(
            f"{num_worlds} × {num_cars} cars on {road_km} km: {seconds * 1e9:.0f} ns and {size:.0f} B a car"
        )


if __name__ == "__main__":
    main()
