"""One of EnvPool's simulators as an ordinary Gymnasium environment, for evaluation."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from envs.envpool.batch import MakePool


class PoolEnv(gymnasium.Env):
    def __init__(
        self, make_pool: MakePool, observation_space: gymnasium.Space, action_space: gymnasium.Space
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.metadata = {"render_modes": []}
        self._make_pool, self._batched_space = make_pool, batch_space(observation_space, 1)
        self._pool: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        # A pool takes its seed only when it is made.
        self._pool = self._make_pool(num_envs=1, seed=int(self.np_random.integers(2**31)))
        return next(iterate(self._batched_space, self._pool.reset()[0])), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, reward, terminated, truncated, _ = self._pool.step(np.asarray(action)[None])
        observation = next(iterate(self._batched_space, observations))
        return observation, reward.item(), terminated.item(), truncated.item(), {}

    def close(self) -> None:
        self._pool = None
