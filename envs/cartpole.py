"""'envs.cartpole:CartPoleNoVelocity-v1': CartPole that shows only where the cart and the pole are."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

_POSITION_AND_ANGLE = [0, 2]


class CartPoleNoVelocity(CartPoleEnv):
    """No single observation tells which way the pole swings, so a policy needs a memory or a frame stack."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        assert isinstance(self.observation_space, Box)
        high = self.observation_space.high[_POSITION_AND_ANGLE]
        self.observation_space = Box(-high, high)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = super().reset(seed=seed, options=options)
        return observation[_POSITION_AND_ANGLE], info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation[_POSITION_AND_ANGLE], reward, terminated, truncated, info


gymnasium.register(
    "CartPoleNoVelocity-v1", f"{__name__}:CartPoleNoVelocity", reward_threshold=475, max_episode_steps=500
)
