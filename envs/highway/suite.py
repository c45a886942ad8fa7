"""`suite_highway.load`: highway-env's tasks, with checked options."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gin
import gymnasium
import highway_env
from highway_env.envs.common.action import DiscreteMetaAction
from highway_env.utils import class_from_path

from envs.highway.env import HighwayTask
from envs.highway.options import resolve_options, setting_of
from envs.highway.rewards import RewardTerm
from envs.highway.tasks import (
    TASKS,
    default_options,
    family_of,
    for_each_car,
    takes_config,
    task_class,
    task_spec,
)
from envs.highway.world import HighwayWorld
from framework.core.annotations import PositiveInt, Scored
from framework.core.errors import UserError
from framework.core.imports import import_named
from framework.core.screen import default_to_offscreen

__all__ = ["TASKS", "RenderMode", "default_options", "load"]

# With 'rgb_array_list', render() returns all frames since its last call, at metadata['render_fps'].
RenderMode = Literal["rgb_array", "rgb_array_list"]

# highway-env gives these no duration, and a car that stands still would never end its episode.
_LIMIT_SECONDS = {"merge": 200, "two-way": 15}
_COMPILED_VERSION = "1.12"  # of highway-env, whose physics envs.highway.fast has


@gin.configurable(module="suite_highway", denylist=["env_name", "render_mode"])
def load(
    env_name: str,
    observation: Mapping[str, Any] | None = None,
    action: Mapping[str, Any] | None = None,
    policy_frequency: Scored[PositiveInt | None] = None,
    simulation_frequency: PositiveInt | None = None,
    config: Scored[Mapping[str, Any] | None] = None,
    mask_actions: bool = False,
    reward_terms: Scored[Sequence[RewardTerm]] = (),
    render_mode: RenderMode | None = None,
    stock_stepping: bool = True,
) -> HighwayTask | HighwayWorld:
    """Make a task, or a user's own subclass named 'module:Name-v0'. docs/highway.md explains each setting.

    Args:
        config: highway-env's options. The four before it are options too, named so that a conf can
            override each alone.
        stock_stepping: if False, compiled code moves the cars and observes them, unless there is a
            `render_mode`.
    """
    defaults = default_options(env_name)
    named = {
        "observation": observation,
        "action": action,
        "policy_frequency": policy_frequency,
        "simulation_frequency": simulation_frequency,
    }
    named = {key: value for key, value in named.items() if value is not None}
    options = resolve_options(env_name, defaults, named, config or {})
    with contextlib.suppress(ImportError, ValueError):  # building reports those
        import_named(options["other_vehicles_type"].rpartition(".")[0])
    has_several_cars = options.get("controlled_vehicles", 1) > 1
    for_one = {
        "mask_actions": mask_actions,
        "reward_terms": reward_terms,
        "stock_stepping": not stock_stepping,
    }
    for name in filter(for_one.get, for_one if has_several_cars else ()):
        raise UserError(
            f"{name} serves one controlled car, and here there are several. Remove it.",
            f"suite_highway.load.{name}",
        )
    is_compiled = not (stock_stepping or render_mode)  # a video needs every tick
    try:
        simulator = _make_simulator(env_name, options, render_mode and "rgb_array", is_compiled)
    except UserError:
        raise
    except Exception as error:
        reason = str(error).partition(" was raised from")[0]
        if is_compiled and _builds(env_name, options):
            from envs.highway.fast.compiling import unsupported

            raise unsupported(f"{env_name} ({type(error).__name__}: {reason})") from None
        changed = [*named, *(config or ())]
        if not changed:
            raise
        culprit = _find_culprit(env_name, options, changed)
        raise UserError(
            f"highway-env cannot build {env_name} with {culprit} = {options[culprit]!r} "
            f"({type(error).__name__}: {reason}). Correct or remove that option.",
            setting_of(culprit, named),
        ) from None
    if has_several_cars:
        return HighwayWorld(simulator, env_name, options, render_mode)
    if mask_actions and not isinstance(simulator.get_wrapper_attr("action_type"), DiscreteMetaAction):
        raise UserError(
            f"only meta-actions have masks, and here {env_name} has {options['action']['type']}. Set "
            "suite_highway.load.mask_actions to False.",
            "suite_highway.load.mask_actions",
        )
    task = HighwayTask(simulator, env_name, options, mask_actions, reward_terms, render_mode)
    if is_compiled and not highway_env.__version__.startswith(f"{_COMPILED_VERSION}."):
        task.metadata["warnings"] = [
            f"the compiled stepping has the physics of highway-env {_COMPILED_VERSION}, and this is "
            f"{highway_env.__version__}. Score policies with suite_highway.load.stock_stepping = True."
        ]
    return task


def _find_culprit(env_name: str, options: dict[str, Any], changed: list[str]) -> str:
    """Return the first changed option that, with those before it, keeps the task from being built."""
    applied = default_options(env_name)
    for key in changed:
        applied[key] = options[key]
        if not _builds(env_name, applied):
            break
    return key


def _builds(env_name: str, options: dict[str, Any]) -> bool:
    """Return whether highway-env itself can build a task with these options."""
    try:
        _make_simulator(env_name, options, None).close()
    except Exception:
        return False
    return True


def _make_simulator(
    env_name: str, options: dict[str, Any], render_mode: str | None, is_compiled: bool = False
) -> gymnasium.Env:
    # Under 'dummy' highway-env draws nothing, and grayscale frames would be all zeros.
    if os.environ.get("SDL_VIDEODRIVER") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
    default_to_offscreen()
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # SDL would swallow SIGTERM

    spec, simulator_class = task_spec(env_name), task_class(env_name)
    family, options = family_of(simulator_class), for_each_car(options)
    if spec.id.startswith("intersection-multi-agent"):  # their wrapper only repacks what a step returns
        spec = dataclasses.replace(spec, additional_wrappers=())
    if family == "intersection":
        options = options | {"other_vehicles_type": _private_subclass(options["other_vehicles_type"])}
    limit = _LIMIT_SECONDS[family] * options["policy_frequency"] if family in _LIMIT_SECONDS else None
    if ":" in env_name:  # a user's own limit stands
        limit = spec.max_episode_steps or limit
    if is_compiled:
        from envs.highway.fast.stepping import compiled_class  # numba is slow to import

        spec = dataclasses.replace(spec, entry_point=compiled_class(simulator_class))
    # Given a spec and not a name, Gymnasium does not warn that a task has a later version.
    make = functools.partial(gymnasium.make, spec, limit, disable_env_checker=True)
    if takes_config(simulator_class):
        env = make(config=options)
    else:
        (env := make()).get_wrapper_attr("configure")(options)
        env.unwrapped.reset()  # which builds the spaces anew
    env.unwrapped.render_mode = render_mode  # not every constructor takes one
    return env


def _private_subclass(path: str) -> str:
    """Return the import path of a subclass of the vehicle class at `path`.

    The intersection overwrites attributes of its traffic's class, which other tasks would inherit.
    """
    name, base = path.replace(".", "_"), class_from_path(path)
    globals().setdefault(name, type(base.__name__, (base,), {"__module__": __name__, "__qualname__": name}))
    return f"{__name__}.{name}"


_private_subclass("highway_env.vehicle.behavior.IDMVehicle")  # so that any process can unpickle its cars
