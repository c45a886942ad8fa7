"""The twin as a batched simulator. It follows the settings of a `MetaDriveTask`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from envs.driving import OUTCOMES
from envs.metadrive.env import MetaDriveTask
from envs.metadrive.options import TWIN_DEFAULTS
from envs.metadrive.rewards import COSTS, route_terms
from envs.metadrive.twin.accidents import NUM_CONES
from envs.metadrive.twin.map_cache import generating_bytes, load_atlas
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.spawning import EPISODE, most_agents, start_episodes
from envs.sim.failures import Witness
from envs.sim.perturbations import Perturber
from envs.sim.restarts import COPIES
from envs.sim.scenario import POSE, Atlas, Records, record
from envs.sim.scene import Scene, try_term
from envs.sim.simulator import COMPILER_BYTES, Simulator
from envs.sim.state import AGENT, DRIVING, IDM, POLICY, RULES, STEP_SECONDS, SUCCESS, TIMEOUT
from framework.collect.batched import OnProgress
from framework.collect.episode import STANDING_M_PER_S, Failure
from framework.core.spaces import Arrays

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_STALL = record(num_steps="i4")  # for which a car has stood
# For the memory plan, as measured with benchmarks/memory/plan.py.
_MAP_BYTES_PER_BLOCK, _CARS_PER_BLOCK_AT_FULL_DENSITY = 6e3, 90


class TwinSimulator(Simulator):
    """Many episodes of a task in the twin.

    Args:
        scenarios: by default the task's training scenarios. The seeds from `first_seed` on take them in turn.
        idm_drives: in place of the actions.
        is_scored: whether its episodes are a scorecard's, which all start together.
    """

    name = "the twin"

    def __init__(
        self,
        task: MetaDriveTask,
        settings: MetaDriveTwin,
        scenarios: Sequence[int] | None = None,
        first_seed: int = 0,
        idm_drives: bool = False,
        is_scored: bool = False,
    ) -> None:
        config = task.simulator_config
        self._task, self._options = task, {key: config.get(key, each) for key, each in TWIN_DEFAULTS.items()}
        self.map_settings, self.scenarios = task.map_settings, scenarios or task.scenarios["train"]
        self._first_seed, self.restart_share = first_seed, settings.restart_share
        self._stall_s = settings.stall_s
        self._ranges = task.perturbations["test" if is_scored else "train"]
        self._is_scored, self._witness = is_scored, Witness(task.action_repeat)
        self._densities = sorted(config["traffic_density"] * each for each in settings.traffic_factors)
        self._episode = np.zeros(1, EPISODE)
        self._episode[["accident_prob", "ego_driver"]] = (
            self._options["accident_prob"],
            IDM if idm_drives else POLICY,
        )
        self._episode["cruise_km_h"] = settings.driver_speeds_km_h
        self._episode["gap_factor"] = settings.driver_gap_factors
        self._episode["eagerness"] = settings.driver_eagerness
        names = "success_reward", "crash_penalty", "out_of_road_penalty"
        overrides = {name: getattr(settings, name) for name in names if getattr(settings, name) is not None}
        self._route_reward = dataclasses.replace(task.route_reward, **overrides)

        ends = [
            settings.crashes_end_episodes or self._options[f"crash_{it}_done"] for it in ("vehicle", "object")
        ]
        rules = settings.line_margin_m, settings.car_margin_m, min(config["horizon"], 2**31 - 1), *ends
        for name, term in task.reward_terms.items():
            try_term(term, name, "suite_metadrive.load.extra_reward_terms", size=3)
        super().__init__(
            task.observers,
            task.observation_space,
            task.actions,
            task.action_repeat,
            np.array([rules], RULES)[0],
            task.term_names,
            terms_look_around=any(type(term) not in COSTS for term in task.reward_terms.values()),
        )

    def load_scenarios(self, num_processes: int, on_progress: OnProgress) -> tuple[Atlas, int]:
        atlas = load_atlas(self.map_settings, self.scenarios, num_processes, on_progress)
        return atlas, most_agents(atlas, self._densities[1], self._options["accident_prob"])

    def start_episodes(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> None:
        episodes, (low, high) = self._episode.repeat(len(rows)), self._densities
        episodes["world"], episodes["seed"] = rows, seeds
        episodes["scenario"] = (seeds - self._first_seed) % len(self.scenarios)
        # The golden ratio spreads any seeds evenly.
        episodes["density"] = difficulties * (low + (high - low) * (seeds * _GOLDEN_RATIO % 1))
        start_episodes(self.state, episodes)
        self._stalls[rows] = 0
        if self._perturber:
            self._perturber.start(rows, seeds)
            drawn, egos = self._perturber.episodes[rows], (rows, self.state.seats["agent"][rows, 0])
            self.state.agents["engine_force"][egos] *= drawn["engine_factor"]
            self.state.agents["brake_impulse"][egos] *= drawn["brake_factor"]
        if self._is_scored:
            self._witness = Witness(self._action_repeat)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        results = super().step(actions)
        if self._is_scored:
            self._witness.note(self.state)
        return results

    def failure(self, row: int) -> Failure | None:
        outcome = OUTCOMES[self.state.seats["outcome"][row, 0] - SUCCESS]
        return self._witness.explain(self.state, row, outcome) if self._is_scored else None

    def reward_terms(self, steps: Records, scene: Scene, difficulties: np.ndarray) -> Mapping[str, Any]:
        endings = (
            steps["outcome"] == SUCCESS,
            steps["is_off_road"],
            scene.crashed_vehicle | scene.crashed_object,
        )
        terms = route_terms(self._route_reward, steps["progress_m"], scene.speed, *endings)
        return terms | self._task.extra_terms(scene, difficulties)

    def costs(self) -> np.ndarray:
        steps, options = self.steps[..., 0], self._options
        # Only the first of a step's events counts.
        costs = np.where(
            steps["crashed_vehicle"],
            options["crash_vehicle_cost"],
            steps["crashed_object"] * options["crash_object_cost"],
        )
        return (
            np.where(steps["is_off_road"], options["out_of_road_cost"], costs) * steps["has_stepped"]
        ).sum(0, float)

    def memory_bytes(self, size: int, num_threads: int) -> float:
        stepping_bytes = COMPILER_BYTES + sum(self._bytes_by_setting(size).values())
        return max(stepping_bytes, generating_bytes(self.map_settings, self.scenarios, num_threads))

    def memory_setting(self, size: int, num_threads: int) -> str:
        generating = generating_bytes(self.map_settings, self.scenarios, num_threads)
        parts = self._bytes_by_setting(size) | {"create_environment.num_workers": generating}
        return max(parts, key=parts.__getitem__)

    def _bytes_by_setting(self, size: int) -> dict[str, float]:
        num_blocks = max(len(each) if isinstance(each, str) else each for each in self.map_settings.maps)
        lanes_share = self.map_settings.lane_num / 3 * (1 + self.map_settings.need_inverse_traffic)
        num_cars = 1 + num_blocks * _CARS_PER_BLOCK_AT_FULL_DENSITY * lanes_share * self._densities[1]
        num_cars += num_blocks * NUM_CONES * (self._options["accident_prob"] > 0)
        episode_bytes = num_cars * (AGENT.itemsize + self.trail_steps * POSE.itemsize)
        episode_bytes *= 1 + COPIES * bool(self.restart_share)
        map_bytes = (1 + num_blocks) * _MAP_BYTES_PER_BLOCK * len(self.scenarios)
        return {  # joining the maps copies them, and each rollout copies the episodes for a checkpoint
            "suite_metadrive.load.num_scenarios": 2 * map_bytes,
            "create_environment.num_parallel_environments": 3 * size * episode_bytes,
        }

    def _make_room(self, atlas: Atlas, num_slots: int, size: int, num_threads: int) -> None:
        super()._make_room(atlas, num_slots, size, num_threads)
        self._perturber = Perturber(self._ranges, size)
        self._stalls = np.zeros(size, _STALL)

    def _world_arrays(self) -> dict[str, Records]:
        arrays = super()._world_arrays() | ({"stalls": self._stalls} if self._stall_s else {})
        return arrays | ({"perturber": self._perturber.episodes} if self._perturber else {})

    def _step_share(self, worlds: np.ndarray) -> None:
        super()._step_share(worlds)
        if self._stall_s:
            seats, steps = self.state.seats[worlds[0] : worlds[-1] + 1, 0], self._stalls["num_steps"]
            steps[worlds] = (steps[worlds] + self._action_repeat) * (seats["speed"] < STANDING_M_PER_S)
            has_stalled = steps[worlds] >= self._stall_s / STEP_SECONDS
            seats["outcome"][has_stalled & (seats["outcome"] == DRIVING)] = TIMEOUT

    def _step_worlds(self, worlds: np.ndarray, steps: Records) -> None:
        if not self._perturber or self._episode["ego_driver"] == IDM:
            super()._step_worlds(worlds, steps)
            return
        commands = self._controls[worlds, 0]
        for step in range(len(steps)):
            self._controls[worlds, 0] = self._perturber.step(worlds, commands)
            super()._step_worlds(worlds, steps[step : step + 1])
            for seats in self.state.seats, steps[step]:  # a driver knows what it asked for
                seats["steering"][worlds, 0], seats["throttle"][worlds, 0] = commands.T
        self._controls[worlds, 0] = commands

    def _observe(self, out: Arrays, rows: np.ndarray) -> None:
        main, *others = self._observers
        with self._perturber.missing_cars(self.state, rows):
            main.observe_into(out, self.state, rows)
        self._perturber.add_noise(main.space, out, rows)
        for observer in others:
            observer.observe_into(out, self.state, rows)
