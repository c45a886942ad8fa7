"""The PettingZoo suite: a user's own parallel environment, as 'module:make_env'."""

import inspect
from collections.abc import Mapping
from typing import Any

import gin
from gymnasium import Space
from gymnasium.spaces import Dict
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from framework.core.annotations import Scored
from framework.core.errors import UserError, suggest
from framework.core.imports import import_env_module
from framework.core.spaces import PLAIN_KEY

STATE_ENTRY = "state"


@gin.configurable(module="suite_pettingzoo", denylist=["env_name", "render_mode"])
def load(
    env_name: str,
    env_kwargs: Scored[Mapping[str, Any] | None] = None,
    observe_state: bool = False,
    render_mode: str | None = None,
) -> ParallelEnv:
    """Call the function or the class that `env_name` names. docs/selfplay.md says what it must return.

    Args:
        env_kwargs: its arguments.
        observe_state: add the environment's `state()` to each agent's observation, for a critic to read.
    """
    module, _, name = env_name.rpartition(":")
    if not module:
        raise UserError(
            f"'{env_name}' names no module. Write 'my_module:make_env', which returns a ParallelEnv."
        )
    members = vars(import_env_module(module))
    if not callable(make := members.get(name)):
        callables = [key for key, each in members.items() if callable(each) and not key.startswith("_")]
        raise UserError(f"{module} has no function or class '{name}'. {suggest(name, callables)}")
    kwargs = {**(env_kwargs or {}), **({"render_mode": render_mode} if render_mode else {})}
    try:
        inspect.signature(make).bind(**kwargs)
    except TypeError as error:
        remedy = "Let it take render_mode" if "'render_mode'" in str(error) else "Correct env_kwargs"
        raise UserError(
            f"cannot call {env_name}: {error}. {remedy}.",
            "suite_pettingzoo.load.env_kwargs" if env_kwargs else None,
        ) from None
    env = make(**kwargs)
    if not isinstance(env, ParallelEnv):
        remedy = (
            "Its agents take turns: return its parallel_env, or pettingzoo.utils.aec_to_parallel of it."
            if isinstance(env, AECEnv)
            else "Derive it from pettingzoo.ParallelEnv, or train one agent with @suite_gym.load."
        )
        raise UserError(f"{env_name} gives a {type(env).__name__}, which is no ParallelEnv. {remedy}")
    metadata = getattr(env, "metadata", {})
    env = _ObservingState(env, env_name) if observe_state else env
    env.metadata = {**metadata, "preload_modules": [*metadata.get("preload_modules", ()), module]}
    return env


class _ObservingState(BaseParallelWrapper):  # type: ignore[misc]
    def __init__(self, env: ParallelEnv, name: str) -> None:
        super().__init__(env)
        if not hasattr(env, "state_space"):
            raise UserError(
                f"{name} has no state_space. Give it one and a method state(), or remove observe_state.",
                "suite_pettingzoo.load.observe_state",
            )

    def observation_space(self, agent: Any) -> Space:
        return Dict(self._joined(self.env.observation_space(agent), self.env.state_space))

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._with_state(observations), infos

    def step(self, actions: dict) -> tuple[Any, ...]:
        observations, *rest = self.env.step(actions)
        return self._with_state(observations), *rest

    def _with_state(self, observations: dict) -> dict:
        state = self.env.state()
        return {name: self._joined(each, state) for name, each in observations.items()}

    @staticmethod
    def _joined(own: Any, state: Any) -> dict[str, Any]:
        return {**(own if isinstance(own, Mapping) else {PLAIN_KEY: own}), STATE_ENTRY: state}
