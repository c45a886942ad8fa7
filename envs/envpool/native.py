"""A task that only EnvPool has, such as an Atari game, as an ordinary Gymnasium environment."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from envs.envpool.library import pool_maker, task_spec
from envs.envpool.pool import PoolSimulator
from framework.core.errors import UserError, suggest

_BY_THE_TRAINER = "The trainer sets it, from create_environment and TrainerConfig.random_seed."
_REFUSED_OPTIONS = {
    **dict.fromkeys(["num_envs", "batch_size", "num_threads", "seed", "env_seed"], _BY_THE_TRAINER),
    **dict.fromkeys(["episodic_life", "zero_discount_on_life_loss"], "An episode here is a whole game."),
    "reward_clip": "Use the transformer @RewardClipping, which leaves the logged returns alone.",
}
_POSITIVE_OPTIONS = ("stack_num", "frame_skip", "img_height", "img_width", "max_episode_steps")
_NO_STEP_LIMIT = 2**31 - 1
_ATARI_HZ = 60


class PoolEnv(gymnasium.Env):
    def __init__(self, env_name: str, options: Mapping[str, Any]) -> None:
        defaults = task_spec(env_name).config._asdict()
        if defaults["max_num_players"] > 1:
            raise UserError(f"{env_name} has several players. Choose a task with one.")
        for key, value in options.items():
            if problem := _problem_with(key, value, defaults):
                raise UserError(f"{env_name}: {problem}", "suite_envpool.load.options")
        try:
            spec = task_spec(env_name, options)
        except (RuntimeError, ValueError, TypeError) as error:
            raise UserError(
                f"EnvPool cannot build {env_name} with {options}: {error!r}. Correct those options.",
                "suite_envpool.load.options",
            ) from None

        self.observation_space, self.action_space = (
            spec.gymnasium_observation_space,
            spec.gymnasium_action_space,
        )
        self._make_pool = pool_maker(env_name, options)
        self._batched_space = batch_space(self.observation_space, 1)
        self._pool: Any = None
        self.metadata = {
            "render_modes": [],
            "has_time_limit": spec.config.max_episode_steps < _NO_STEP_LIMIT,
            "render_fps": _ATARI_HZ / spec.config.frame_skip if "img_height" in defaults else None,
            "is_slow": True,
            "batched_simulator": functools.partial(PoolSimulator, self._make_pool, env_name, self),
        }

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


def _problem_with(key: str, value: Any, defaults: Mapping[str, Any]) -> str | None:
    if key not in defaults:
        return f"there is no option '{key}'. {suggest(key, defaults.keys() - _REFUSED_OPTIONS)}"
    if key in _REFUSED_OPTIONS:
        return f"remove the option '{key}'. {_REFUSED_OPTIONS[key]}"
    if type(value) is not type(defaults[key]) and (type(value), type(defaults[key])) != (int, float):
        return f"the option '{key}' must be like its default, {defaults[key]!r}, not {value!r}."
    if key in _POSITIVE_OPTIONS and value < 1:
        return f"the option '{key}' must be 1 or more, not {value}."
    return None
