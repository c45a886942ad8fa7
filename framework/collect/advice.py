"""Brings the advice of a suite's driver to the trainer, as an observation's entry that no network reads."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.spaces import Dict

from framework.core.errors import UserError
from framework.core.spaces import entries_of, leaf_spaces

ADVISED_ACTION = "advised_action"


def with_advice(observation_space: gymnasium.Space, action_space: gymnasium.Space) -> Dict:
    """Return the observation space of an `AdvisedEnv`."""
    return Dict([*leaf_spaces(observation_space).items(), (ADVISED_ACTION, action_space)])


def make_advised(make: Callable[[], gymnasium.Env], driver: str) -> gymnasium.Env:
    return AdvisedEnv(make(), driver)


class AdvisedEnv(gymnasium.Wrapper):
    """Adds to each observation the action that one of the suite's own drivers would take next."""

    def __init__(self, env: gymnasium.Env, driver: str) -> None:
        super().__init__(env)
        self.observation_space, self._driver = with_advice(env.observation_space, env.action_space), driver

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=(options or {}) | {"advisor": self._driver})
        if ADVISED_ACTION not in info:
            raise UserError(
                f"the environment's driver '{self._driver}' gives no advice. Under the reset option "
                f"'advisor', put its next action into info['{ADVISED_ACTION}'] at the reset and each step."
            )
        return self._joined(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(observation, info), reward, terminated, truncated, info

    def _joined(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        return entries_of(self.env.observation_space, observation) | {ADVISED_ACTION: info[ADVISED_ACTION]}
