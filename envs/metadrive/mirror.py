"""Shows an episode of MetaDrive as a `State`, so that the same code observes and draws both simulators."""

import math
from typing import Any

import numpy as np

from envs.metadrive.rewards import DrivingState
from envs.metadrive.twin.map_reader import read_map
from envs.sim.observations import surroundings_of
from envs.sim.scenario import POSE, atlas_of
from envs.sim.scene import Scene
from envs.sim.state import CAR, OBSTACLE, SEAT, State

_ROWS = np.zeros(1, np.int64)


class Mirror:
    """One world with one seat. Build it after the reset. It reads MetaDrive only as far as it is asked.

    Args:
        motion: which its owner advances.
        trail_steps: for how many steps the state keeps the agents' poses.
    """

    def __init__(self, simulator: Any, motion: DrivingState, trail_steps: int = 0) -> None:
        self._ego, self._simulator, self._motion = simulator.agent, simulator, motion
        self._trail_steps, self._seats = trail_steps, np.zeros((1, 1), SEAT)
        self.slots: dict[Any, int] = {}  # by MetaDrive's body
        self._state: State | None = None
        self._is_current = False
        self._note_seat()

    def advance(self) -> None:
        """Call it after each step of the simulator."""
        if self._state and self._trail_steps:
            agents, poses = self._state.agents[0], self._state.trails[0, self._num_steps % self._trail_steps]
            for name in POSE.names or ():
                poses[name] = agents[name]
            poses["half_length"] *= agents["is_present"]
        self._seats["num_steps"] += 1
        self._note_seat()

    @property
    def scene(self) -> Scene:
        return Scene(self._seats[0], lambda: surroundings_of(self.state, _ROWS))

    @property
    def state(self) -> State:
        if self._state is None or not self._is_current:
            self._state, self._is_current = self._copy_agents(self._state or self._first_state()), True
        return self._state

    @property
    def _num_steps(self) -> int:
        return self._seats["num_steps"].item()

    def _note_seat(self) -> None:
        seat, ego = self._seats[0, 0], self._ego
        self._motion.copy_into(seat)
        seat["steering"], seat["throttle"], seat["crashed_object"] = (
            ego.steering,
            ego.throttle_brake,
            ego.crash_object,
        )
        self._is_current = False
        if self._trail_steps:  # which has no gaps
            _ = self.state

    def _first_state(self) -> State:
        scenario = read_map(
            self._simulator.current_map.road_network.graph, [self._ego.navigation.checkpoints]
        )
        return State.allocate(atlas_of([scenario]), 1, 0, 1, self._trail_steps)._replace(seats=self._seats)

    def _copy_agents(self, state: State) -> State:
        bodies = [self._ego, *_other_bodies(self._simulator)]
        slots = [self.slots.setdefault(each, len(self.slots)) for each in bodies]
        if (count := state.agents.shape[1]) < len(self.slots):  # at the start, and when traffic respawns
            larger = State.allocate(state.atlas, 1, len(self.slots), 1, self._trail_steps)
            larger.agents[:, :count], larger.trails[..., :count] = state.agents, state.trails
            state = larger._replace(seats=self._seats)
            for body, slot in list(self.slots.items())[count:]:
                agent = state.agents[0, slot]
                agent["half_length"], agent["half_width"] = np.divide(_extent_m(body), 2)
                agent["kind"] = CAR if _is_vehicle(body) else OBSTACLE
        state.worlds["num_slots"], state.worlds["num_steps"] = len(self.slots), self._num_steps

        agents = state.agents[0]
        agents["is_present"] = False
        agents["is_present"][slots] = True
        # Straight from the scene graph, which is several times faster. A car's model faces along its y axis.
        agents["position"][slots] = [complex(each.origin.getX(), each.origin.getY()) for each in bodies]
        headings = np.radians([each.origin.getH() for each in bodies]) + math.pi / 2 * (
            agents["kind"][slots] == CAR
        )
        agents["heading"][slots], agents["direction"][slots] = headings, np.exp(1j * headings)
        agents["velocity"][slots] = [complex(*each.body.getLinearVelocity().xy) for each in bodies]
        agents["speed"] = abs(agents["velocity"])
        ego, scenario = agents[0], state.atlas.joined
        ego["leg"] = self._ego.navigation._target_checkpoints_index[0]
        road = scenario.roads[scenario.legs[ego["leg"]]["road"]]
        ego["first_lane"], ego["num_lanes"] = road["first_lane"], road["num_lanes"]
        return state


def _other_bodies(simulator: Any) -> list[Any]:
    """Return MetaDrive's traffic, and then its obstacles: cones, barriers, warnings and broken-down cars."""
    managers = simulator.engine.managers
    names = [name for name in ("traffic_manager", "object_manager") if name in managers]
    return [body for name in names for body in managers[name].spawned_objects.values()]


def _is_vehicle(body: Any) -> bool:
    return hasattr(body, "navigation")


def _extent_m(body: Any) -> tuple[float, float]:
    """Return a body's size along its heading and across it."""
    if _is_vehicle(body):
        return body.LENGTH, body.WIDTH
    if hasattr(body, "RADIUS"):  # MetaDrive gives that as its length and width
        return 2 * body.RADIUS, 2 * body.RADIUS
    return body.WIDTH, body.LENGTH  # a barrier lies across the lane
