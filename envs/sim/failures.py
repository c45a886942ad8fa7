"""Says why an episode failed, and sketches its last seconds. It reads a `State`, of whichever simulator."""

from collections import deque
from typing import Any

import numpy as np

from envs.sim.building import lane_points
from envs.sim.observations import scene_of
from envs.sim.scene import Scene
from envs.sim.state import State
from framework.collect.episode import STANDING_M_PER_S, Failure

_SKETCH_STEPS, _SKETCH_M, _LANE_POINTS_M = 50, 45.0, 4.0
_STANDING_M = 2.0  # over the sketch's seconds
_CROSSING, _CURVE = np.radians(40), np.radians(5)  # between two cars, and of the route in its next 12 m
_QUEUE_M, _WAITING_M, _CELL_M = 40.0, 12.0, 0.1
_OUTLINE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])


class Witness:
    """Remembers where the agents of worlds with one seat were. The worlds must start together."""

    def __init__(self, action_repeat: int) -> None:
        self._positions: deque[np.ndarray] = deque(maxlen=_SKETCH_STEPS // action_repeat + 2)

    def note(self, state: State) -> None:
        """Call it after each action."""
        self._positions.append(np.where(state.agents["is_present"], state.agents["position"], np.nan))

    def explain(self, state: State, row: int, outcome: str) -> Failure | None:
        """Call it when the row's episode has just ended."""
        if outcome not in ("crash", "off_road", "timeout"):
            return None
        seat, scene = state.seats[row, 0], scene_of(state, np.array([row]))
        paths = np.full((state.agents.shape[1], len(self._positions)), np.nan, complex)
        for step, each in enumerate(self._positions):  # MetaDrive may have added cars since
            paths[: each.shape[1], step] = each[row]
        if outcome == "crash":
            cause = crash_cause(scene, seat["speeds"][:-1].max())
        elif outcome == "off_road":
            turn = np.ptp(np.unwrap(scene.route.heading[0, :4]))
            cause = "off road in a curve" if turn > _CURVE else "off road on a straight"
        else:
            cause = timeout_cause(scene, abs(np.diff(paths[seat["agent"]])).sum())
        return Failure(cause, _sketch(state, row, paths))


def crash_cause(scene: Scene, speed_before: float) -> str:
    cars, nearest = scene.cars, (0, scene.cars.gap_m[0].argmin())
    if not (cars.is_vehicle[nearest] and cars.gap_m[nearest] < 2):
        return "hit an obstacle"
    if speed_before < STANDING_M_PER_S:
        return "hit while standing"
    if abs(cars.heading[nearest]) > _CROSSING:
        return "hit while crossing"
    # Two bodies meet across the direction in which they overlap least.
    apart_x = abs(cars.x_m[nearest]) - (scene.length_m[0] + cars.length_m[nearest]) / 2
    apart_y = abs(cars.y_m[nearest]) - (scene.width_m[0] + cars.width_m[nearest]) / 2
    if apart_y > apart_x:
        return "hit at the side"
    return "hit the car ahead" if cars.x_m[nearest] > 0 else "hit from behind"


def timeout_cause(scene: Scene, driven_lately_m: float) -> str:
    if _is_shut_in(scene):
        return "stuck behind a queue with no gap"
    if driven_lately_m > _STANDING_M:
        return "too slow"
    return "standing behind a car" if scene.headway_m[0] < _WAITING_M else "standing with a free road"


def _is_shut_in(scene: Scene) -> bool:
    """Return whether a flood fill along the route finds no gap between the standing cars ahead."""
    from scipy.ndimage import label

    cars, route, radius_m = scene.cars, scene.route, scene.width_m[0] / 2
    route_m = 4.0 * np.arange(route.width_m.shape[1])
    along_m = np.arange(0, min(_QUEUE_M, max(1, scene.remaining_m[0])), _CELL_M)[:, None]
    from_edge_m = np.arange(radius_m, route.width_m.max(), _CELL_M)
    is_free = from_edge_m < np.interp(along_m, route_m, route.width_m[0]) - radius_m
    is_standing = np.hypot(cars.velocity_x, cars.velocity_y) < STANDING_M_PER_S
    for car in zip(*np.nonzero(cars.is_present & is_standing & (cars.along_m > 0)), strict=True):
        turn = cars.heading[car] - np.interp(cars.along_m[car], route_m, np.unwrap(route.heading[0]))
        aside_m = scene.lane.left_edge_m[0] - from_edge_m
        local = (along_m - cars.along_m[car] + 1j * (aside_m - cars.aside_m[car])) * np.exp(-1j * turn)
        beyond_m = abs(local.real) - cars.length_m[car] / 2, abs(local.imag) - cars.width_m[car] / 2
        is_free &= np.hypot(*np.maximum(beyond_m, 0)) > radius_m
    regions = label(is_free)[0]
    return not np.intersect1d(regions[0], regions[-1]).any()


def _sketch(state: State, row: int, paths: np.ndarray) -> dict[str, list[Any]]:
    scenario, slot = state.atlas.scenario(state.worlds["scenario"][row]), state.seats["agent"][row, 0]
    agents, ego = state.agents[row], state.agents[row, slot]
    sketch: dict[str, list[Any]] = {}

    def add(kind: str, points: np.ndarray) -> None:
        points = (points - ego["position"]) * ego["direction"].conjugate()
        if len(points := points[abs(points) < _SKETCH_M]) > 1:
            sketch.setdefault(kind, []).append(
                np.c_[points.real, points.imag].astype(float).round(1).tolist()
            )

    near = scenario.patches["lane"][abs(scenario.patches["middle"] - ego["position"]) < _SKETCH_M]
    for lane in np.unique(near):
        length_m = scenario.lanes["length_m"][lane]
        metres = np.linspace(0, length_m, int(length_m / _LANE_POINTS_M) + 2)
        add("lanes", lane_points(*scenario[:2], np.full(len(metres), lane), metres, 0 * metres))
    for number in np.flatnonzero(agents["is_present"][: state.worlds["num_slots"][row]]):
        agent, whose = agents[number], "own_" * int(number == slot)
        corners = _OUTLINE.real * agent["half_length"] + 1j * _OUTLINE.imag * agent["half_width"]
        add(f"{whose}paths", paths[number, ::-3])
        add(f"{whose}bodies", agent["position"] + agent["direction"] * corners)
    return sketch
