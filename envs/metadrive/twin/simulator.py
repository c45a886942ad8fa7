"""The twin as a batched simulator for the trainer. It follows the settings of a `MetaDriveTask`."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from envs.driving import OUTCOMES
from envs.metadrive.env import MetaDriveTask
from envs.metadrive.observations import BirdEyeObservation, ObjectsObservation, StateObservation, parts_of
from envs.metadrive.options import TWIN_DEFAULTS
from envs.metadrive.rewards import DrivingState, route_terms
from envs.metadrive.twin.accidents import NUM_CONES
from envs.metadrive.twin.map_cache import generating_bytes, load_atlas
from envs.metadrive.twin.records import CAR, POSE, RULES, SUCCESS, TICK, TIMEOUT, WORLD
from envs.metadrive.twin.rules import route_completions, step_episodes
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.spawning import most_cars, start_episodes
from framework.collect.batched import BatchedSimulator, OnProgress
from framework.core.errors import UserError
from framework.core.spaces import Arrays, leaf_spaces, unflatten

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MIN_ROWS_PER_SHARE = 32
_SHARES_PER_THREAD = 8  # so that none waits long for one on a slower core
# For the memory plan, as measured with benchmarks/memory/plan.py.
_COMPILER_BYTES, _MAP_BYTES_PER_BLOCK, _CARS_PER_BLOCK_AT_FULL_DENSITY = 250e6, 4e3, 90


class TwinSimulator(BatchedSimulator):
    """Many episodes of a task in the twin. With `idm_drives`, IDM drives in place of the actions."""

    def __init__(self, task: MetaDriveTask, settings: MetaDriveTwin, idm_drives: bool = False) -> None:
        _require_that_it_can_follow(task)
        self._observers = cast(list[Any], parts_of(task.observation))  # ours, as just checked
        self._task, horizon = task, min(task.simulator_config["horizon"], 2**31 - 1)
        self._densities = sorted(
            task.simulator_config["traffic_density"] * each for each in settings.traffic_factors
        )
        self._options = {key: task.simulator_config.get(key, each) for key, each in TWIN_DEFAULTS.items()}
        self._accident_prob = float(self._options["accident_prob"])
        ends = [
            settings.crashes_end_episodes or self._options[f"crash_{each}_done"]
            for each in ("vehicle", "object")
        ]
        rules = settings.line_margin_m, settings.car_margin_m, horizon, idm_drives, *ends
        self._rules = np.array([rules], RULES)[0]
        overrides = {
            name: getattr(settings, name)
            for name in ("success_reward", "crash_penalty", "out_of_road_penalty")
        }
        self._route_reward = dataclasses.replace(
            task.route_reward, **{name: each for name, each in overrides.items() if each is not None}
        )
        self._trail_steps: int = max(each.trail_steps for each in self._observers)
        self.map_settings = task.map_settings
        self.scenarios = range(first := task.first_scenarios["train"], first + task.scenario_counts["train"])
        self._threads: ThreadPoolExecutor | None = None

    def memory_bytes(self, size: int, num_threads: int) -> float:
        stepping_bytes = _COMPILER_BYTES + sum(self._bytes_by_setting(size).values())
        return max(stepping_bytes, generating_bytes(self.map_settings, self.scenarios, num_threads))

    def memory_setting(self, size: int, num_threads: int) -> str:
        parts = self._bytes_by_setting(size)
        parts["create_environment.num_workers"] = generating_bytes(
            self.map_settings, self.scenarios, num_threads
        )
        return max(parts, key=parts.__getitem__)

    def _bytes_by_setting(self, size: int) -> dict[str, float]:
        blocks = self.map_settings.map
        num_blocks = len(blocks) if isinstance(blocks, str) else blocks
        num_cars = 1 + num_blocks * _CARS_PER_BLOCK_AT_FULL_DENSITY * self._densities[1]
        num_cars += num_blocks * NUM_CONES * (self._accident_prob > 0)
        episode_bytes = num_cars * (CAR.itemsize + self._trail_steps * POSE.itemsize)
        map_bytes = (1 + num_blocks) * _MAP_BYTES_PER_BLOCK * len(self.scenarios)
        return {  # joining the maps copies them, and each rollout copies the episodes for a checkpoint
            "suite_metadrive.load.num_scenarios": 2 * map_bytes,
            "create_environment.num_parallel_environments": 3 * size * episode_bytes,
        }

    def start(self, size: int, num_threads: int, on_progress: OnProgress) -> None:
        self.atlas = load_atlas(self.map_settings, self.scenarios, num_threads, on_progress)
        on_progress("compiling the twin", 0, 0)
        self._compile()
        self._make_room(size, num_threads)

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        low, high = self._densities
        densities = low + (high - low) * (seeds * _GOLDEN_RATIO % 1)  # which spreads any seeds evenly
        start_episodes(
            self.atlas, self.worlds, self.cars, rows, seeds, difficulties * densities, self._accident_prob
        )
        self._difficulties[rows], self._sums[:, rows] = difficulties, 0.0
        self._observe(rows, observation := self._allocate(len(rows)))
        return unflatten(self._task.observation_space, observation)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        controls = np.clip(
            self._task.actions.controls(actions, self.worlds["speeds"][:, -1]), -1, 1, order="C"
        )

        shares = iter(self._shares)  # each thread takes the next

        def step_shares() -> None:
            for rows in shares:
                episodes = self.worlds[rows], self.cars[rows]
                step_episodes(
                    self.atlas, self._rules, *episodes, controls[rows], self._ticks[rows], self._trails[rows]
                )
                self._observe(
                    np.arange(rows.start, rows.stop),
                    {key: each[rows] for key, each in self._observation.items()},
                )

        assert self._threads, "start it first"
        others = [self._threads.submit(step_shares) for _ in range(self._num_threads - 1)]
        step_shares()
        for other in others:
            other.result()
        outcome = self.worlds["outcome"]
        observation = unflatten(self._task.observation_space, self._observation)
        return observation, self._reward(), (outcome >= SUCCESS) & (outcome < TIMEOUT), outcome == TIMEOUT

    def costs(self) -> np.ndarray:
        ticks = self._ticks
        events = [ticks[name] for name in ("is_off_road", "crashed_vehicle", "crashed_object")]
        costs = [
            self._options[name] for name in ("out_of_road_cost", "crash_vehicle_cost", "crash_object_cost")
        ]
        return (np.select(events, costs, 0.0) * ticks["is_taken"]).sum(1)  # only the first of them counts

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        worlds = self.worlds[rows]
        metrics = {name: worlds["outcome"] == outcome for outcome, name in enumerate(OUTCOMES, SUCCESS)}
        metrics |= dict(zip(self._sum_names, self._sums[:, rows], strict=True))
        metrics["speed"] = metrics["speed"] / worlds["num_steps"]
        completions = route_completions(self.atlas, self.worlds, self.cars, rows)
        return metrics | {"route_completion": np.where(metrics["success"], 1.0, completions)}

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(each.copy()) for name, each in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, each in self._state.items():
            each[...] = state[name].numpy().reshape(each.shape)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()

    @property
    def _state(self) -> Arrays:
        """Views of all that the episodes in flight consist of, each field under its name."""
        records = {"worlds": self.worlds, "cars": self.cars, "trails": self._trails}
        arrays = {
            f"{name}.{key}": each[key] for name, each in records.items() for key in each.dtype.names or ()
        }
        arrays |= {"difficulties": self._difficulties, "sums": self._sums}
        return {name: each for name, each in arrays.items() if each.size}

    def _compile(self) -> None:
        """Call each kernel on a spare episode, so that no step of training waits for the compiler."""
        self._make_room(1, 1)
        row, actions = np.zeros(1, np.int64), self._task.action_space
        self.reset(row, row, np.ones(1))
        self.step(np.zeros((1, *(actions.shape or ())), actions.dtype))
        self.episode_metrics(row)
        self.close()

    def _make_room(self, size: int, num_threads: int) -> None:
        task = self._task
        num_cars = most_cars(self.atlas, self._densities[1], self._accident_prob)
        self.worlds, self.cars = np.zeros(size, WORLD), np.zeros((size, num_cars), CAR)
        self._trails = np.zeros((size, self._trail_steps, num_cars), POSE)
        self._ticks = np.zeros((size, task.action_repeat), TICK)
        self._difficulties = np.ones(size)
        self._sum_names = ["speed", *(f"reward_{name}" for name in task.term_names)]
        self._sums = np.zeros((len(self._sum_names), size))  # over each episode so far
        self._observation = self._allocate(size)
        count = max(1, min(num_threads * _SHARES_PER_THREAD, size // _MIN_ROWS_PER_SHARE))
        self._num_threads = min(num_threads, count)
        self._shares = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
        self._threads = ThreadPoolExecutor(self._num_threads, "twin")

    def _reward(self) -> np.ndarray:
        """Return each environment's reward, over the steps of the latest action that its episode lasted."""
        ticks, task = self._ticks.view(np.recarray), self._task
        terms = route_terms(
            self._route_reward,
            ticks.progress_m,
            ticks.speed,
            ticks.outcome == SUCCESS,
            ticks.is_off_road,
            ticks.crashed_vehicle | ticks.crashed_object,
        )
        terms |= task.extra_terms(ticks, self._difficulties[:, None])
        values = np.stack(np.broadcast_arrays(ticks.speed, *terms.values()))  # [sum, environment, repeat]
        sums = np.einsum("ser,er->se", values, ticks.is_taken.astype(float))
        self._sums += sums
        return sums[1:].sum(0)

    def _allocate(self, size: int) -> Arrays:
        spaces = leaf_spaces(self._task.observation_space)
        return {key: np.empty((size, *(space.shape or ())), space.dtype) for key, space in spaces.items()}

    def _observe(self, rows: np.ndarray, out: Arrays) -> None:
        for observer in self._observers:
            observer.observe_into(out, (self.atlas, self.worlds, self.cars, rows), self._trails)


def _require_that_it_can_follow(task: MetaDriveTask) -> None:
    instead = "or train on MetaDrive itself with suite_metadrive.load.twin = None."
    for kind in map(type, parts_of(task.observation)):
        if kind not in (BirdEyeObservation, ObjectsObservation, StateObservation):
            raise UserError(f"the twin cannot compute {kind.__name__}. Use one of ours, {instead}")
    # The twin's records have further fields, but MetaDrive's state, which scores the term, does not.
    fields = [name for name, each in vars(DrivingState).items() if isinstance(each, property)]
    state = SimpleNamespace(**{name: np.zeros((3, 2), TICK[name]) for name in fields})
    for name, term in task.reward_terms.items():
        if not getattr(term, "works_on_arrays", False):
            raise UserError(
                f"the twin cannot follow the reward term '{name}', which may read MetaDrive's objects. "
                f"Write it with NumPy and mark it @envs.metadrive.array_term, {instead}",
                "suite_metadrive.load.extra_reward_terms",
            )
        try:
            np.broadcast_to(term(state), (3, 2))  # type: ignore[arg-type]
        except (AttributeError, TypeError, ValueError) as error:
            raise UserError(
                f"the reward term '{name}' fails on the twin's arrays: {error}. Use NumPy's functions in "
                f"place of 'if', min and max, and read only {', '.join(fields)}, {instead}",
                "suite_metadrive.load.extra_reward_terms",
            ) from None
