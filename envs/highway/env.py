"""A highway-env task with our reward terms, action masks and episode metrics."""

import re
from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary

from envs.highway.rewards import HighwayState, RewardTerm
from framework.masks import MASK_KEY
from framework.spaces import PLAIN_KEY


class DrivingEnv(gymnasium.Wrapper):
    def __init__(
        self,
        env: gymnasium.Env,
        name: str,
        options: dict[str, Any],
        mask_actions: bool,
        reward_terms: Sequence[RewardTerm],
    ) -> None:
        super().__init__(env)
        self.simulator = cast(Any, env.unwrapped)
        self.name, self.options, self.mask_actions = name, options, mask_actions
        self.reward_terms = _by_name(reward_terms)
        self.metadata = {
            **env.metadata,
            "render_modes": ["rgb_array"],
            "image_layout": "CHW",
            "has_time_limit": True,
            "is_slow": True,
            "metrics_group": "Highway",
        }
        if options["observation"]["type"] == "Kinematics":
            self.metadata["vehicle_features"] = self.simulator.observation_type.features
        if mask_actions:
            mask_space = MultiBinary(len(self.simulator.action_type.actions))
            self.observation_space = Dict({PLAIN_KEY: env.observation_space, MASK_KEY: mask_space})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._speeds: list[float] = []
        self._reward_sums = dict.fromkeys(["simulator", *self.reward_terms], 0.0)
        del info["action"]  # highway-env draws it at random, whatever the seed
        info.pop("rewards", None)
        return self._observe(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state = HighwayState(self.simulator, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        rewards = {
            "simulator": float(reward),
            **{k: float(term(state)) for k, term in self.reward_terms.items()},
        }
        for name, each in rewards.items():
            self._reward_sums[name] += each
        vehicle = self.simulator.vehicle
        self._speeds.append(float(vehicle.speed))
        if terminated or truncated:
            metrics = outcome(self.name, bool(terminated), bool(vehicle.crashed), not vehicle.on_road)
            info["episode_metrics"] = {**metrics, "speed": float(np.mean(self._speeds))}
            if self.reward_terms:
                info["episode_metrics"] |= {
                    f"reward_{name}": each for name, each in self._reward_sums.items()
                }
        return self._observe(observation), sum(rewards.values()), bool(terminated), bool(truncated), info

    def _observe(self, observation: np.ndarray) -> Any:
        if not self.mask_actions:
            return observation
        mask = np.zeros(self.simulator.action_space.n, np.int8)
        mask[self.simulator.get_available_actions()] = 1
        return {PLAIN_KEY: observation, MASK_KEY: mask}


def has_goal(env_name: str) -> bool:
    return env_name.startswith(("merge", "intersection"))


def outcome(env_name: str, terminated: bool, crashed: bool, is_off_road: bool) -> dict[str, bool]:
    """How an episode ended; exactly one is true. Where there is no goal to reach, lasting is success."""
    is_off_road = is_off_road and not crashed
    is_unharmed = not crashed and not is_off_road
    timeout = is_unharmed and not terminated and has_goal(env_name)
    return {
        "success": is_unharmed and not timeout,
        "crash": crashed,
        "off_road": is_off_road,
        "timeout": timeout,
    }


def _by_name(terms: Sequence[RewardTerm]) -> dict[str, RewardTerm]:
    """Under snake-case names, with a number added to one that is taken."""
    named: dict[str, RewardTerm] = {}
    for number, term in enumerate(terms, 1):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", getattr(term, "__name__", type(term).__name__)).lower()
        named[f"{name}_{number}" if name in (*named, "simulator") else name] = term
    return named
