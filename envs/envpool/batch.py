"""A pool of EnvPool's as the batch that the collector steps."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from envs.highway.env import has_goal, outcome
from framework.collect.batch import Episode, StepBuffers
from framework.spaces import Arrays, entries_of

MakePool = Callable[..., Any]


class PoolBatch:
    """For training only: a pool takes seeds when it is made, so those of later episodes go unused."""

    def __init__(
        self,
        make_pool: MakePool,
        space: gymnasium.Space,
        driving_task: str | None,
        size: int,
        num_threads: int,
    ) -> None:
        self.buffers = StepBuffers.allocate(space, size)
        self._make_pool, self._space, self._driving_task = make_pool, space, driving_task
        self._num_threads = num_threads
        self._pool: Any = None

    def reset(self, seeds: Sequence[int]) -> None:
        self._seeds = list(seeds)
        self._pool = self._make_pool(num_envs=len(seeds), num_threads=self._num_threads, env_seed=self._seeds)
        self._returns, self._speed_sums = np.zeros(len(seeds)), np.zeros(len(seeds))
        self._write(self.buffers.started, slice(None), self._pool.reset()[0])

    def step(self, actions: np.ndarray, next_seeds: Sequence[int | None]) -> list[Episode]:
        buffers = self.buffers
        observation, reward, terminated, truncated, info = self._pool.step(actions)
        if self._driving_task:
            # EnvPool calls a crash in an episode's last step a truncation, whose value would be bootstrapped.
            terminated = terminated | (truncated & info["crashed"])
            self._speed_sums += info["speed"]
        self._write(buffers.stepped, slice(None), observation)
        buffers.reward[:], buffers.terminated[:], buffers.truncated[:] = reward, terminated, truncated
        self._returns += reward

        rows = np.flatnonzero(terminated | truncated)
        if len(rows):  # left alone, the pool would spend the next step on the reset
            self._write(buffers.started, rows, self._pool.reset(rows)[0])
        return [self._finish(row, info, next_seeds[row]) for row in rows.tolist()]

    def close(self) -> None:
        self._pool = None  # its threads end with it

    def _finish(self, row: int, info: dict[str, Any], next_seed: int | None) -> Episode:
        assert next_seed is not None, "a pool cannot go idle"
        episode = Episode(row, self._seeds[row], float(self._returns[row]), int(info["elapsed_step"][row]))
        if task := self._driving_task:
            terminated, crashed = bool(self.buffers.terminated[row]), bool(info["crashed"][row])
            is_off_road = terminated and not has_goal(task)  # the one other way for such a task to end
            speed = float(self._speed_sums[row]) / episode.length
            episode.metrics = {**outcome(task, terminated, crashed, is_off_road), "speed": speed}
        self._seeds[row], self._returns[row], self._speed_sums[row] = next_seed, 0.0, 0.0
        return episode

    def _write(self, arrays: Arrays, rows: np.ndarray | slice, observation: Any) -> None:
        for key, entry in entries_of(self._space, observation).items():
            arrays[key][rows] = entry
