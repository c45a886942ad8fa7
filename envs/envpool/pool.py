"""EnvPool as a batched simulator."""

from typing import Any

import gymnasium
import numpy as np

from envs.envpool.library import MakePool
from envs.highway.env import HighwayTask, has_goal, outcome
from framework.collect.batched import BatchedSimulator, OnProgress
from framework.core.spaces import Arrays


class PoolSimulator(BatchedSimulator):
    """A pool of EnvPool's environments for one task.

    A pool takes seeds when it is made, so those of later episodes go unused. It cannot save its state.

    Args:
        env: a single environment of the same task.
    """

    def __init__(self, make_pool: MakePool, name: str, env: gymnasium.Env) -> None:
        self._make_pool, self._name = make_pool, name
        self._is_driving = isinstance(env, HighwayTask)
        self._pool: Any = None

    def start(self, size: int, num_threads: int, on_progress: OnProgress) -> None:
        self._num_threads = num_threads
        self._lengths, self._speed_sums = np.zeros((2, size))

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        self._lengths[rows] = self._speed_sums[rows] = 0
        if self._pool is not None:
            return self._pool.reset(rows)[0]
        self._pool = self._make_pool(
            num_envs=len(rows), num_threads=self._num_threads, env_seed=seeds.tolist()
        )
        return self._pool.reset()[0]

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        observation, reward, terminated, truncated, info = self._pool.step(actions)
        if self._is_driving:
            # EnvPool calls a crash in an episode's last step a truncation, whose value would be bootstrapped.
            terminated = terminated | (truncated & info["crashed"])
            self._terminated, self._crashed = terminated, info["crashed"]
            self._speed_sums += info["speed"]
            self._lengths += 1
        return observation, reward, terminated, truncated

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        if not self._is_driving:
            return {}
        # Without a goal, leaving the road is the one other way for a task to terminate.
        outcomes = [
            outcome(self._name, terminated, crashed, terminated and not has_goal(self._name))
            for terminated, crashed in zip(
                self._terminated[rows].tolist(), self._crashed[rows].astype(bool).tolist(), strict=True
            )
        ]
        metrics = {name: np.array([each[name] for each in outcomes]) for name in outcomes[0]}
        return metrics | {"speed": self._speed_sums[rows] / self._lengths[rows]}

    def close(self) -> None:
        self._pool = None  # its threads end with it
