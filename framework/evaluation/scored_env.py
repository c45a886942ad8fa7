"""A run's environment for use outside the trainer."""

from typing import Any

import gymnasium
from pettingzoo.utils import BaseParallelWrapper

from framework.collect.factory import EVALUATION_STEP_LIMIT
from framework.collect.seeding import evaluation_seeds
from framework.collect.suite import Suite
from framework.config.registry import copy_gin_state, isolated_gin


class ScoredEnv(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Numbers its episodes as a scorecard does: `reset(seed=k)` starts test episode k.

    A reset without a seed starts the next one. It keeps the gin bindings under which it was built, since a
    configurable function, such as a reward term, reads them at every call.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(
            env if Suite.of(env).has_time_limit else gymnasium.wrappers.TimeLimit(env, EVALUATION_STEP_LIMIT)
        )
        self._gin_state, self._next_episode = copy_gin_state(), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        episode = self._next_episode if seed is None else seed
        self._next_episode = episode + 1
        if self.metadata.get("has_splits"):
            options = {"split": "test", **(options or {})}
        with isolated_gin(self._gin_state):
            return self.env.reset(seed=evaluation_seeds("test", 1, episode)[0], options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with isolated_gin(self._gin_state):
            return self.env.step(action)


class ScoredWorld(BaseParallelWrapper):  # type: ignore[misc]
    """The same for a PettingZoo parallel environment."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._gin_state, self._next_episode = copy_gin_state(), 0

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        episode = self._next_episode if seed is None else seed
        self._next_episode = episode + 1
        if self.metadata.get("has_splits"):
            options = {"split": "test", **(options or {})}
        with isolated_gin(self._gin_state):
            return self.env.reset(seed=evaluation_seeds("test", 1, episode)[0], options=options)

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        with isolated_gin(self._gin_state):
            return self.env.step(actions)
