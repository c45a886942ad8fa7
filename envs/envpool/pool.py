"""Adapts an EnvPool pool to the batch of environments that the collector steps."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from envs.envpool.library import MakePool
from envs.highway.env import HighwayTask, has_goal, outcome
from framework.collect.env_batch import StepBuffers
from framework.collect.episode import Episode
from framework.collect.step_checks import empty_mask_error, require_finite
from framework.core.masks import MASK_KEY, is_empty
from framework.core.spaces import Arrays, entries_of


class PoolBatch:
    """A batch of EnvPool environments, for training only.

    A pool takes seeds when it is made, so those of later episodes go unused.
    """

    def __init__(
        self, make_pool: MakePool, name: str, env: gymnasium.Env, size: int, num_threads: int
    ) -> None:
        """`env` is a single environment of the same task, which supplies the spaces."""
        self.buffers = StepBuffers.allocate(env.observation_space, size)
        self.is_busy = np.zeros(size, bool)
        self._make_pool, self._name, self._env, self._num_threads = make_pool, name, env, num_threads
        self._is_driving = isinstance(env, HighwayTask)
        self._pool: Any = None

    def reset(self, seeds: Sequence[int | None]) -> None:
        self._seeds = [seed for seed in seeds if seed is not None]
        assert len(self._seeds) == len(seeds), "a pool starts all at once"
        self._pool = self._make_pool(num_envs=len(seeds), num_threads=self._num_threads, env_seed=self._seeds)
        self._returns, self._lengths, self._speed_sums = np.zeros((3, len(seeds)))
        self._write(self.buffers.started, slice(None), self._pool.reset()[0])
        self._check(self.buffers.started, None, True)

    def step(
        self,
        actions: np.ndarray,
        next_seeds: Sequence[int | None],
        is_active: np.ndarray | None = None,
        patience_seconds: float = math.inf,
    ) -> list[Episode]:
        assert is_active is None or is_active.all(), "a pool steps all at once"
        buffers = self.buffers
        observation, reward, terminated, truncated, info = self._pool.step(actions)
        if self._is_driving:
            # EnvPool calls a crash in an episode's last step a truncation, whose value would be bootstrapped.
            terminated = terminated | (truncated & info["crashed"])
            self._speed_sums += info["speed"]
        self._write(buffers.stepped, slice(None), observation)
        buffers.reward[:], buffers.terminated[:], buffers.truncated[:] = reward, terminated, truncated
        self._returns += reward
        self._lengths += 1
        self._check(buffers.stepped, buffers.reward, ~terminated)

        rows = np.flatnonzero(terminated | truncated)
        episodes = [self._finish(row, info, next_seeds[row]) for row in rows.tolist()]
        if episodes:  # left alone, the pool would spend the next step on the reset
            self._write(buffers.started, rows, self._pool.reset(rows)[0])
            self._check(buffers.started, None, True)
        return episodes

    def close(self) -> None:
        self._pool = None  # its threads end with it

    def _episode(self, row: int) -> Episode:
        return Episode(row, self._seeds[row], float(self._returns[row]), int(self._lengths[row]))

    def _finish(self, row: int, info: dict[str, Any], next_seed: int | None) -> Episode:
        assert next_seed is not None, "a pool cannot go idle"
        episode = self._episode(row)
        if self._is_driving:
            terminated, crashed = bool(self.buffers.terminated[row]), bool(info["crashed"][row])
            is_off_road = terminated and not has_goal(self._name)  # the one other way for such a task to end
            speed = float(self._speed_sums[row]) / episode.length
            episode.metrics = {**outcome(self._name, terminated, crashed, is_off_road), "speed": speed}
        self._seeds[row] = next_seed
        self._returns[row] = self._lengths[row] = self._speed_sums[row] = 0
        return episode

    def _write(self, arrays: Arrays, rows: np.ndarray | slice, observation: Any) -> None:
        for key, entry in entries_of(self._env.observation_space, observation).items():
            arrays[key][rows] = entry

    def _check(self, arrays: Arrays, reward: np.ndarray | None, needs_action: np.ndarray | bool) -> None:
        require_finite(arrays, reward, slice(None), self._episode)
        if MASK_KEY in arrays:
            is_stuck = is_empty(arrays[MASK_KEY], self._env.action_space) & needs_action
            if is_stuck.any():
                raise empty_mask_error(self._name, self._episode(int(is_stuck.argmax())))
