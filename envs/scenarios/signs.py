"""Speed limits and traffic lights along a car's route, and their entry in the observation."""

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.geometry import FAR_M, clip
from envs.sim.scenario import GREEN, Record, Scenario
from envs.sim.state import MAX_SPEED, State
from envs.sim.view import open_row

_SIGHT_M, _LIMIT_AHEAD_M = 60.0, 25.0


@kernel
def signs_of(scenario: Scenario, car: Record) -> range:
    lane = scenario.lanes[car.lane]
    return range(lane.first_sign, lane.first_sign + lane.num_signs)


@kernel
def speed_limit(scenario: Scenario, car: Record, ahead_m: float) -> float:
    limit = MAX_SPEED
    for number in signs_of(scenario, car):
        if scenario.signs[number].along_m <= max(0.0, car.along_m + ahead_m):
            limit = scenario.signs[number].speed_limit
    return limit


@kernel
def colour_of(scenario: Scenario, sign: Record, step: int) -> int:
    return int(scenario.lights[sign.first_light + step % sign.num_lights]) if sign.num_lights else GREEN


@kernel
def distance_to_light(scenario: Scenario, car: Record, step: int, colour: int) -> float:
    """Return the metres from a car's nose to the next light that shows a colour, or `FAR_M`."""
    for number in signs_of(scenario, car):
        sign = scenario.signs[number]
        gap_m = sign.along_m - car.along_m - car.half_length
        if gap_m > 0 and sign.num_lights and colour_of(scenario, sign, step) == colour:
            return gap_m
    return FAR_M


@entry_point
def observe_signs(state: State, rows: np.ndarray, out: np.ndarray) -> None:
    for place in range(len(rows)):
        _describe_signs(state, rows[place], out[place])


@kernel
def _describe_signs(state: State, row: int, out: np.ndarray) -> None:
    view = open_row(state, row)
    scenario, car = view.scenario, view.ego
    out[0] = clip((car.speed - speed_limit(scenario, car, 0.0)) / 5, -2.0, 2.0)
    out[1] = speed_limit(scenario, car, _LIMIT_AHEAD_M) / 10 - 1
    for colour in range(3):
        gap_m = distance_to_light(scenario, car, view.world.num_steps, colour)
        out[2 + 2 * colour] = 2 * max(0.0, 1 - gap_m / _SIGHT_M)
        out[3 + 2 * colour] = 8 / (3 + gap_m) * (gap_m < _SIGHT_M)
