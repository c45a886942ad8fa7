"""Environments with the troubles of real simulators."""

import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

STEP_SECONDS, STALL_SECONDS, STALL_CHANCE = 0.001, 1.0, 1 / 200


class FragilePendulum(PendulumEnv):
    """A Pendulum that raises at step 70 in a fraction `share` of its episodes."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def reset(self, **arguments: Any) -> Any:
        self._steps = 0
        return super().reset(**arguments)

    def step(self, u: Any) -> Any:
        self._steps += 1
        if self._steps == 70 and self.np_random.random() < self._share:
            raise ValueError("the pendulum broke")
        return super().step(u)


class StallingCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(STALL_SECONDS if self.np_random.random() < STALL_CHANCE else STEP_SECONDS)
        return super().step(action)


gymnasium.register("FragilePendulum-v0", f"{__name__}:FragilePendulum", max_episode_steps=200)
gymnasium.register("StallingCartPole-v0", f"{__name__}:StallingCartPole", max_episode_steps=500)
