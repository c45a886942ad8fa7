"""Worlds on real roads as a batched simulator."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from envs.scenarios.library import Entry, load_scenario
from envs.scenarios.settings import ScenarioTraining, Settings
from envs.scenarios.starts import admit_newcomers, start_worlds
from envs.scenarios.stepping import CHOOSE, JUDGE, MOVE, step_worlds
from envs.scenarios.worlds import PLAN, TRIP, Books
from envs.sim.crowd import CrowdSimulator
from envs.sim.geometry import FAR_M
from envs.sim.scenario import POSE, Atlas, Records, atlas_of
from envs.sim.scene import Scene
from envs.sim.simulator import COMPILER_BYTES
from envs.sim.state import AGENT, CRASH, NONE, OFF_ROAD, POLICY, SEAT, STEP_SECONDS, SUCCESS
from framework.collect.batched import OnProgress
from framework.core.spaces import Arrays

_REWARD = 10.0  # of an arrival, and the penalty of a crash, of leaving the road and of a red light
_TERMS = "progress", "arrival", "failure", "red_light", "training"
_LANE_M_PER_AGENT = 40.0  # at the least, in a district
# A training world moves on after so many steps, drawn at random so that they do not all at once.
_WORLD_STEPS = 2_000, 5_000
_POOL_STEPS = 2_000  # after which other scenes are loaded, where not all are in memory
_ENDLESS = 2**30


class ScenarioSimulator(CrowdSimulator):
    """Each world plays one of a pool of the scenes, and only that pool is in memory.

    Args:
        starting_steps: those in which agents start on a map. A scored world then runs until it is empty.
    """

    name, drivers = "our simulator", ()

    def __init__(
        self,
        settings: Settings,
        scenes: Sequence[Entry],
        training: ScenarioTraining,
        starting_steps: int = _ENDLESS,
    ) -> None:
        self.settings, self.scenes, self.training = settings, scenes, training
        self._starting_steps = starting_steps
        self.num_seats, self.our_driver = settings.num_seats, POLICY
        self._pool_size = min(len(scenes), training.scenes_in_memory)
        self._num_slots = max(self.num_seats + training.num_idm_cars, *(each.num_tracks for each in scenes))
        super().__init__(
            settings.observers, settings.space, settings.actions, settings.action_repeat, None, _TERMS
        )

    def load_scenarios(self, num_processes: int, on_progress: OnProgress) -> tuple[Atlas, int]:
        on_progress("loading scenes", 0, 0)
        return self._load(self.scenes[: self._pool_size]), self._num_slots

    def start_one_world(self) -> None:
        """Do as `start`, without the spare episode."""
        self._make_room(self._load(self.scenes), self._num_slots, self.num_seats, 1)

    def vacate(self, rows: Sequence[int]) -> None:
        """Do what `reset` does for the agents of a world that goes on, without observing."""
        self.free_seats()
        self._sums[:, rows] = 0.0

    def start_episodes(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> None:
        """Start the worlds that are over. In the others, these rows' next agents are seated already."""
        if not (is_new := self.starts_a_world(rows)).any():
            return
        worlds, seeds, difficulties = rows[is_new] // self.num_seats, seeds[is_new], difficulties[is_new]
        if self._pool_size < len(self.scenes) and self._pool_steps_left <= 0:
            drawn = np.random.default_rng(seeds[0]).choice(len(self.scenes), self._pool_size, replace=False)
            self.state = self.state._replace(atlas=self._load([self.scenes[each] for each in drawn]))
            self._pool_steps_left[...] = _POOL_STEPS
        # A district is drawn by the cars that it holds, so that few seats are empty.
        sizes = np.array([self._capacity(each) for each in self._pool])
        lots = np.array([np.random.default_rng(each).random(3) for each in seeds])
        numbers = np.searchsorted(sizes.cumsum(), lots[:, 0] * sizes.sum(), "right")
        is_map = np.array([not self._pool[each].num_tracks for each in numbers])

        plans, training = np.zeros(len(worlds), PLAN), self.training
        plans["num_agents"] = sizes[numbers]
        plans["num_idm_cars"] = (
            np.rint(difficulties * training.num_idm_cars * sizes[numbers] / self.num_seats) * is_map
        )
        plans["crowd_radius_m"] = (
            training.crowd_radius_m / (1 - lots[:, 1]) if training.crowd_radius_m else FAR_M
        )
        plans["starting_steps"], plans["our_driver"] = self._starting_steps, self.our_driver
        plans["others_react"], plans["red_light_ends"] = self.settings.others_react, training.red_light_ends
        plans["horizon"] = training.horizon
        plans["line_margin_m"], plans["car_margin_m"] = training.line_margin_m, training.car_margin_m
        self.books.plans[worlds] = plans
        start_worlds(self.state, self.books, worlds, numbers, seeds)
        is_cut = is_map & (self._starting_steps == _ENDLESS)
        self.steps_left[worlds] = np.where(
            is_cut, _WORLD_STEPS[0] + lots[:, 2] * np.ptp(_WORLD_STEPS), _ENDLESS
        )

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        if self._pool_size < len(self.scenes):
            self._pool_steps_left -= self._action_repeat
            if self._pool_steps_left <= 0:
                self.end_worlds()
        return super().step(actions)

    def costs(self) -> np.ndarray:
        steps = self.steps.reshape(self._action_repeat, -1)
        return (steps["has_stepped"] * (1.0 * (steps["outcome"] == CRASH) + steps["ran_red_light"])).sum(0)

    def reward_terms(self, steps: Records, scene: Scene, difficulties: np.ndarray) -> Mapping[str, Any]:
        outcome, training = steps["outcome"].copy(), self.training
        has_arrived, has_failed = outcome == SUCCESS, (outcome == CRASH) | (outcome == OFF_ROAD)
        limit, offset_m = (
            np.tile(self.books.trips[it].ravel(), self._action_repeat) for it in ("speed_limit", "offset_m")
        )
        extra = training.arrival_bonus * has_arrived - training.failure_penalty * difficulties * has_failed
        extra -= training.speeding_penalty * STEP_SECONDS * (scene.speed - limit).clip(0)
        extra -= training.offset_penalty * offset_m * abs(steps["progress_m"]) + training.step_penalty
        rewards = _REWARD * has_arrived, -_REWARD * has_failed, -_REWARD * steps["ran_red_light"]
        return dict(zip(_TERMS, (steps["progress_m"], *rewards, extra), strict=True))

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        trips, metrics = self.books.trips.reshape(-1)[rows], super().episode_metrics(rows)
        metrics |= {
            "at_fault": trips["is_at_fault"] & metrics["crash"],
            "red_light": trips["num_red_lights"] > 0,
            "lights_passed": 1.0 * trips["num_lights"],
            "route_length": trips["goal_m"] - trips["start_m"],
        }
        if any(each.num_tracks for each in self._pool):
            count = trips["num_displacements"]
            metrics["displacement"] = trips["displacement_sum_m"] / np.where(count, count, np.nan)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"pool": [each.digest for each in self._pool]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        by_digest = {each.digest: each for each in self.scenes}
        pool = [by_digest[each] for each in state["pool"] if each in by_digest]
        has_same_room = all(
            name in state and state[name].shape == it.shape for name, it in self._fields().items()
        )
        if has_same_room and len(pool) == len(state["pool"]) == self._pool_size:
            self.state = self.state._replace(atlas=self._load(pool))
            super().load_state_dict(state)
        else:  # the source's files have changed, so the next step finds each world empty and starts it anew
            rows = np.arange(self.state.seats.size)
            self.reset(rows, rows, np.ones(len(rows)))
            self.state.seats["agent"] = NONE
            self.end_worlds()

    def memory_bytes(self, size: int, num_threads: int) -> float:
        return COMPILER_BYTES + sum(self._bytes_by_setting(size).values())

    def memory_setting(self, size: int, num_threads: int) -> str:
        parts = self._bytes_by_setting(size)
        return max(parts, key=parts.__getitem__)

    def _bytes_by_setting(self, size: int) -> dict[str, float]:
        slot_bytes = AGENT.itemsize + self.trail_steps * POSE.itemsize
        world_bytes = (
            self._num_slots * slot_bytes + self.num_seats * (1 + self._action_repeat) * SEAT.itemsize
        )
        pool_bytes = self._pool_size * fmean(each.num_bytes for each in self.scenes)
        return {  # a new pool is loaded and joined beside the old, and each rollout copies the worlds
            "ScenarioTraining.scenes_in_memory": 3 * pool_bytes,
            "create_environment.num_parallel_environments": 3 * world_bytes * size / self.num_seats,
        }

    def _capacity(self, scene: Entry) -> int:
        if scene.num_tracks:
            return self.settings.num_recorded_agents
        return min(self.settings.num_agents, 1 + int(scene.lanes_m / _LANE_M_PER_AGENT))

    def _load(self, pool: Sequence[Entry]) -> Atlas:
        self._pool = pool
        return atlas_of([load_scenario(each) for each in pool])

    def _completions(self, rows: np.ndarray) -> np.ndarray:
        trips = self.books.trips.reshape(-1)[rows]
        along_m = self.state.agents["along_m"][np.divmod(rows, self.num_seats)]
        return ((along_m - trips["start_m"]) / (trips["goal_m"] - trips["start_m"]).clip(1e-3)).clip(0, 1)

    def _step_worlds(self, worlds: np.ndarray, steps: Records) -> None:
        step_worlds(self.state, self.books, worlds, self._controls, steps, CHOOSE | MOVE | JUDGE)
        admit_newcomers(self.state, self.books, worlds)

    def _make_room(self, atlas: Atlas, num_slots: int, size: int, num_threads: int) -> None:
        super()._make_room(atlas, num_slots, size, num_threads)
        self.books = Books(np.zeros(self.state.worlds.shape, PLAN), np.zeros(self.state.seats.shape, TRIP))
        self._pool_steps_left = np.zeros((), np.int64)

    def _fields(self) -> Arrays:
        return super()._fields() | {"pool_steps_left": self._pool_steps_left}

    def _world_arrays(self) -> dict[str, Records]:
        return super()._world_arrays() | self.books._asdict()
