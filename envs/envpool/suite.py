"""`suite_envpool.load`: EnvPool's C++ simulators for training."""

import functools
from collections.abc import Mapping
from typing import Any

import gin
import gymnasium

from envs import highway
from envs.envpool.native import PoolEnv
from envs.envpool.twin import make_twin
from envs.highway.suite import RenderMode
from envs.highway.tasks import TWINNED_TASKS
from framework.core.annotations import Scored, builds
from framework.core.errors import UserError


@gin.configurable(module="suite_envpool", denylist=["env_name", "render_mode"])
@builds(highway.load)
def load(
    env_name: str, options: Scored[Mapping[str, Any] | None] = None, render_mode: RenderMode | None = None
) -> gymnasium.Env:
    """Make the environment that evaluation uses. Its metadata tells the trainer how to make a pool.

    For one of highway-env's tasks that is highway-env itself, and `suite_highway.load` sets up both.

    Args:
        options: EnvPool's own, for any other task.
    """
    if env_name in TWINNED_TASKS:
        if options:
            raise UserError(
                f"{env_name} is evaluated on highway-env, so give its options to suite_highway.load.",
                "suite_envpool.load.options",
            )
        twin = highway.load(env_name, render_mode=render_mode)
        twin.metadata = {**twin.metadata, "batched_simulator": functools.partial(make_twin, twin)}
        return twin

    env = PoolEnv(env_name, options or {})
    if strays := list(gin.get_bindings(highway.load)):
        raise UserError(f"{env_name} is no driving task. Remove the line.", f"suite_highway.load.{strays[0]}")
    return env
