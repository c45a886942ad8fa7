"""A task of many agents in the twin, as a batched simulator for training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from envs.metadrive.rewards import ROUTE_TERMS, RouteReward, route_terms
from envs.metadrive.selfplay.lives import (
    CENSUS,
    NUM_BOOTHS,
    TASK,
    TICKET,
    TOLL_STEPS,
    WRECK,
    Lives,
    settle_worlds,
    start_worlds,
)
from envs.metadrive.selfplay.strangers import load_stranger
from envs.metadrive.selfplay.tasks import HORIZON, NUM_TOLL_FLAGS, SelfPlayTwin, Settings
from envs.metadrive.twin.lidar import observe_state
from envs.metadrive.twin.map_cache import generating_bytes, load_atlas
from envs.sim.crowd import CrowdSimulator
from envs.sim.restarts import COPIES
from envs.sim.scenario import Atlas, Records
from envs.sim.scene import Scene
from envs.sim.simulator import COMPILER_BYTES
from envs.sim.state import (
    AGENT,
    CRASH,
    IDM,
    OFF_ROAD,
    POLICY,
    RULES,
    SEAT,
    STEP_SECONDS,
    SUCCESS,
    State,
)
from framework.collect.batched import OnProgress
from framework.core.errors import UserError
from framework.core.spaces import PLAIN_KEY, Arrays

# In the task, a world empties after `HORIZON` steps, which would leave most seats idle. Here it stays full,
# and is cut short at random, so that worlds do not start together. Most stuck agents live to time out.
_WORLD_STEPS = 300, 3000
_SUCCESS_REWARD = _PENALTY = 10.0
_SPEEDING_WEIGHT = 3.0  # for each metre that is gained by it


class SelfPlaySimulator(CrowdSimulator):
    """Many worlds of a task. A stranger has a seat too, which the trainer sees as empty."""

    name, drivers = "the twin", ()

    def __init__(self, settings: Settings, twin: SelfPlayTwin, starting_steps: int = _WORLD_STEPS[1]) -> None:
        """`starting_steps` are those of a world in which new agents start."""
        if settings.task.is_parking and not settings.mend_parking:
            raise UserError(
                "the twin has only the mended car park. Remove mend_parking = False, or use MetaDrive.",
                "suite_selfplay.load.mend_parking",
            )
        self._settings, self._twin, self.num_seats = settings, twin, settings.num_seats
        self.restart_share = twin.restart_share
        task, driver = settings.task, IDM if settings.strangers == "IDM" else POLICY
        fields = starting_steps, settings.stranger_share, driver, task.is_parking, twin.must_keep_right
        self._task = np.array([fields], TASK)[0]
        self._weights = RouteReward(1.0, task.speed_reward, _SUCCESS_REWARD, _PENALTY, _PENALTY)
        self._stranger = load_stranger(settings)
        self.space: Space = settings.observation_space  # it is its own observer, as it knows of the toll
        self.trail_steps = 0
        rules = np.array([(twin.line_margin_m, twin.car_margin_m, HORIZON, True, True)], RULES)[0]
        terms = [*ROUTE_TERMS, "training"]
        super().__init__([self], self.space, settings.actions, settings.action_repeat, rules, terms)

    def load_scenarios(self, num_processes: int, on_progress: OnProgress) -> tuple[Atlas, int]:
        num_slots = self._settings.num_agents + NUM_BOOTHS * self._settings.task.has_toll
        return load_atlas(self._settings.name, [0], 1, on_progress), num_slots

    def start_episodes(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> None:
        """Start the worlds that are over. In the others, these rows' next agents are seated already."""
        for name, full in (("num_agents", self._settings.num_agents), ("toll_steps_due", TOLL_STEPS)):
            self.lives.censuses[name][rows // self.num_seats] = np.ceil(difficulties * full).clip(1)
        is_new = self.starts_a_world(rows)
        worlds, seeds = rows[is_new] // self.num_seats, seeds[is_new]
        start_worlds(self.state, self.lives, self._task, worlds, seeds)
        if self._settings.task.has_toll:  # the booths, which have the first slots, start thin
            half_widths_m = difficulties[:, None] * self.state.atlas.joined.lanes["width_m"][0] / 2
            self.state.agents["half_width"][rows // self.num_seats, :NUM_BOOTHS] = half_widths_m
        self.steps_left[worlds] = _WORLD_STEPS[0] + seeds % np.ptp(_WORLD_STEPS)

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        self._observation[PLAIN_KEY][rows] = first = super().reset(rows, seeds, difficulties)
        if self._stranger:
            self._stranger.reset(rows)
        return first

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        if self._stranger:
            theirs = self._stranger.act(self._observation[PLAIN_KEY])
            actions = np.where(self.lives.tickets["is_stranger"].reshape(-1, 1), theirs, actions)
        return super().step(actions)

    def costs(self) -> np.ndarray:
        steps = self.steps.reshape(self._action_repeat, -1)
        return (steps["has_stepped"] & steps["crashed_vehicle"] & ~steps["is_off_road"]).sum(0, float)

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        observe_state(state, rows, self._settings.task.sensors, out[PLAIN_KEY])
        if self._settings.task.has_toll:
            tickets = self.lives.tickets.reshape(-1)[rows]
            out[PLAIN_KEY][:, -NUM_TOLL_FLAGS:] = np.transpose([tickets["is_at_toll"], tickets["has_paid"]])

    def reward_terms(self, steps: Records, scene: Scene, difficulties: np.ndarray) -> Mapping[str, Any]:
        outcome, twin = steps["outcome"].copy(), self._twin
        endings = outcome == SUCCESS, steps["is_off_road"], scene.crashed_vehicle  # a booth costs nothing
        has_failed = (outcome == CRASH) | (outcome == OFF_ROAD)
        terms = route_terms(self._weights, steps["progress_m"], scene.speed, *endings)
        penalty = twin.failure_penalty * difficulties * has_failed
        if twin.speed_limit_m_per_s:
            penalty += _SPEEDING_WEIGHT * STEP_SECONDS * (scene.speed - twin.speed_limit_m_per_s).clip(0)
        return terms | {"training": twin.arrival_bonus * endings[0] - penalty - twin.step_penalty}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"stranger": self._stranger and self._stranger.episodes_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self._stranger:
            self._stranger.load_episodes_state(state["stranger"])

    def memory_bytes(self, size: int, num_threads: int) -> float:
        copies = 3 * (1 + COPIES * bool(self.restart_share))
        row_bytes = copies * (AGENT.itemsize + SEAT.itemsize) + 2 * self._action_repeat * SEAT.itemsize
        return max(COMPILER_BYTES + size * row_bytes, generating_bytes(self._settings.name, [0], 1))

    def _is_ours(self) -> np.ndarray:
        return self._is_driving() & ~self.lives.tickets["is_stranger"].ravel()

    def _controls_for(self, actions: np.ndarray) -> np.ndarray:
        # A newcomer stands till the next action.
        return super()._controls_for(actions) * self._was_seated[:, None]

    def _step_worlds(self, worlds: np.ndarray, steps: Records) -> None:
        for step in range(len(steps)):
            super()._step_worlds(worlds, steps[step : step + 1])
            settle_worlds(self.state, self.lives, self._task, worlds, steps[step])

    def _make_room(self, atlas: Atlas, num_slots: int, size: int, num_threads: int) -> None:
        super()._make_room(atlas, num_slots, size, num_threads)
        shapes = self.state.worlds.shape, self.state.seats.shape, self.state.agents.shape
        self.lives = Lives(*map(np.zeros, shapes, (CENSUS, TICKET, WRECK)))
        if self._stranger:
            self._stranger.reset()

    def _fields(self) -> Arrays:
        return super()._fields() | self._observation

    def _world_arrays(self) -> dict[str, Records]:
        return super()._world_arrays() | self.lives._asdict()
