"""Builds the environment that the conf names, for training or for evaluation."""

import functools
import importlib
import inspect
import random
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any

import gin
import gymnasium
import numpy as np
import torch
from pettingzoo import ParallelEnv

from framework.collect.contract import accepting_options, giving_five_values, report_stateful_wrappers
from framework.collect.curriculum import CurriculumEnv
from framework.collect.suite import Suite
from framework.collect.world import World
from framework.config.conf import TRAINING_SCOPE
from framework.core.faults import collecting_faults
from framework.core.screen import default_to_offscreen

# Where the environment has no limit of its own, a policy that stands still must not stall evaluation.
EVALUATION_STEP_LIMIT = 10_000


class EvaluationEnv(gymnasium.Wrapper):
    """Wraps an environment so that its episodes follow from their seeds alone, and always end.

    `driver` names one of the simulator's built-in drivers, which then drives in place of the actions.
    """

    def __init__(self, env: gymnasium.Env, driver: str | None) -> None:
        super().__init__(env)
        self._options = {"driver": driver} if driver else {}
        self._has_limit = Suite.of(env).has_time_limit

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        assert seed is not None
        # For environments that draw from the global generators. No other environment shares this process.
        for seed_generator in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed_generator(seed)
        self._steps = 0
        return self.env.reset(seed=seed, options=(options or {}) | self._options or None)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if self._steps >= EVALUATION_STEP_LIMIT and not (self._has_limit or terminated or truncated):
            metrics = {**info.get("episode_metrics", {}), "timeout": True}
            truncated, info = True, info | {"episode_metrics": metrics}
        return observation, reward, terminated, truncated, info


def make_env(render_mode: str | None = None) -> gymnasium.Env:
    # Read from gin, not passed along: a scoped reference does not pickle on its way to a worker.
    bindings = gin.get_bindings("framework.collect.environment.create_environment")
    return call_loader(bindings["env_load_fn"], bindings["env_name"], render_mode)


def call_loader(
    load: Callable[..., gymnasium.Env], name: str, render_mode: str | None = None
) -> gymnasium.Env:
    """Return a suite's environment, made fit for the trainer.

    A simulator whose own class does not follow Gymnasium has an adapter: the entry point of its package's
    name in the group 'phasedrive.adapters'. The adapter's module has a `prepare`, for the simulator itself.
    """
    can_render = render_mode and "render_mode" in inspect.signature(load).parameters
    with collecting_faults():  # `create_environment` has dealt with them
        _prepare_simulators()
        env = load(name, render_mode=render_mode) if can_render else load(name)
        if isinstance(env, ParallelEnv):
            return World(env)
        _prepare_simulators()  # the loader may have imported one
        for package in {kind.__module__.partition(".")[0] for kind in type(env).__mro__} & _adapters().names:
            env = _adapters()[package].load()(env, render_mode)
        report_stateful_wrappers(env)
    return giving_five_values(accepting_options(env))


def _prepare_simulators() -> None:
    for package in filter(sys.modules.get, _adapters().names):
        importlib.import_module(_adapters()[package].module).prepare()


@functools.cache
def _adapters() -> metadata.EntryPoints:
    return metadata.entry_points(group="phasedrive.adapters")


def make_training_env(has_curriculum: bool) -> gymnasium.Env:
    with gin.config_scope(TRAINING_SCOPE):
        return CurriculumEnv(make_env()) if has_curriculum else make_env()


def make_evaluation_env(
    driver: str | None = None, render_mode: str | None = None, is_fast: bool = False
) -> gymnasium.Env:
    if render_mode:
        default_to_offscreen()
    env = make_env(render_mode)
    return EvaluationEnv(World(env.metadata["fast_world"]()) if is_fast else env, driver)
