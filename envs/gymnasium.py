"""The Gymnasium suite: registered environments, and a user's own as 'module:Name-v0'."""

from collections.abc import Mapping
from typing import Any

import gin
import gymnasium

from framework.core.annotations import PositiveInt, Scored
from framework.core.errors import UserError, suggest
from framework.core.imports import import_env_module
from framework.core.spaces import ImageLayout

_WRONG_ARGUMENTS = ("keyword argument", "required positional argument", "multiple values for")


@gin.configurable(module="suite_gym", denylist=["env_name", "render_mode"])
def load(
    env_name: str,
    max_episode_steps: Scored[PositiveInt | None] = None,
    env_kwargs: Scored[Mapping[str, Any] | None] = None,
    image_layout: ImageLayout | None = None,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """Make an environment.

    Args:
        max_episode_steps: a time limit, in place of the registered one.
        env_kwargs: for the environment's constructor.
        image_layout: where images have their channels. The default is the environment's
            `metadata['image_layout']`, or else the shortest axis if that is the first or the last.
    """
    module, _, env_id = env_name.rpartition(":")
    if module:
        import_env_module(module)
    kwargs = {**(env_kwargs or {}), **({"render_mode": render_mode} if render_mode else {})}
    try:
        env = gymnasium.make(env_id, max_episode_steps, disable_env_checker=True, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UserError(f"{env_id} needs a package that is missing. {error}") from None
    except gymnasium.error.Error:
        if env_id in gymnasium.registry:
            raise
        raise UserError(
            f"there is no environment '{env_id}'. {suggest(env_id, gymnasium.registry)} "
            "Name your own as 'module:Name-v0', where importing the module registers it."
        ) from None
    except TypeError as error:
        if not any(phrase in str(error) for phrase in _WRONG_ARGUMENTS):
            raise
        reason = str(error).partition(" was raised from")[0]
        raise UserError(
            f"{reason}. Correct suite_gym.load.env_kwargs.",
            "suite_gym.load.env_kwargs" if env_kwargs else None,
        ) from None

    declared: dict[str, Any] = {"image_layout": image_layout} if image_layout else {}
    if env.spec and not (max_episode_steps or env_kwargs):  # either may make it another task
        declared["solved_return"] = env.spec.reward_threshold
    if isinstance(step_seconds := getattr(env.unwrapped, "dt", None), float) and step_seconds > 0:
        declared["render_fps"] = 1 / step_seconds  # Pendulum's own runs half as fast again as its physics
    preload = [*env.metadata.get("preload_modules", ()), type(env.unwrapped).__module__]
    if not module and not preload[-1].startswith("gymnasium."):
        preload.append("__main__")  # the running script may be what registers it
    env.metadata = {**env.metadata, **declared, "preload_modules": preload}
    return env
