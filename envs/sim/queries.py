"""Questions about seats that a step does not answer. Each is compiled only if it is asked."""

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.geometry import clip
from envs.sim.idm import drive
from envs.sim.navigation import route_coordinates
from envs.sim.neighbours import Neighbours, fill_columns, index_of, new_index, sort_agents
from envs.sim.state import State
from envs.sim.view import open_row, starts_a_world


@entry_point
def route_completions(state: State, rows: np.ndarray) -> np.ndarray:
    """Return the share of its route that each row's agent has behind it."""
    shares = np.empty(len(rows))
    for place, row in enumerate(rows):
        shares[place] = _route_completion(state, row)
    return shares


@kernel
def _route_completion(state: State, row: int) -> float:
    scenario, _, _, seat, car, _ = open_row(state, row)
    remaining_m = scenario.legs[car.leg].remaining_m - route_coordinates(scenario, car)[0]
    return clip(1 - remaining_m / scenario.legs[seat.first_leg].remaining_m, 0.0, 1.0)


@entry_point
def idm_controls(state: State, rows: np.ndarray) -> np.ndarray:
    """Return the steering and throttle that IDM would choose in each row. It remembers being asked."""
    controls = np.empty((len(rows), 2))
    _ask_idm(state, rows, new_index(state.agents), controls)
    return controls


@kernel
def _ask_idm(state: State, rows: np.ndarray, room: Neighbours, out: np.ndarray) -> None:
    for place in range(len(rows)):
        view = open_row(state, rows[place])
        index = index_of(view.agents, room)
        if starts_a_world(state, rows, place):
            sort_agents(index)
            fill_columns(index)
        out[place, 0], out[place, 1] = drive(view.scenario, view.world, index, view.seat.agent + 0)
