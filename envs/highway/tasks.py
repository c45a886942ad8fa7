"""Which tasks there are: highway-env's own, and a user's as 'module:Name-v0'."""

import inspect
import re
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from highway_env.envs.common.abstract import AbstractEnv

from framework.core.errors import UserError, suggest
from framework.core.imports import import_env_module

_FAMILIES = "highway|highway-fast|merge|roundabout|intersection|racetrack(-large|-oval)?|two-way|u-turn"
_MORE_FAMILIES = "exit|parking(-parked|-ActionRepeat)?|(merge|roundabout)-generic|lane-keeping"
_MORE_FAMILIES += "|intersection-multi-agent"
# Those that EnvPool's suite trains in its own simulator, where that has them.
TWINNED_TASKS = [name for name in gymnasium.registry if re.fullmatch(rf"({_FAMILIES})-v\d", name)]
TASKS = [
    *TWINNED_TASKS,
    *(name for name in gymnasium.registry if re.fullmatch(rf"({_MORE_FAMILIES})-v\d", name)),
]


def task_spec(env_name: str) -> EnvSpec:
    module, _, env_id = env_name.rpartition(":")
    if env_name.rpartition("-")[0] == "random-road":
        raise UserError(
            f"{env_name} is experimental in highway-env, and has no scorecard here. Train it with "
            "@suite_gym.load."
        )
    if not module:
        if env_name not in TASKS:
            raise UserError(
                f"the highway-env suite has no task '{env_name}'. {suggest(env_name, TASKS)} Name your own "
                "subclass as 'module:Name-v0', and train any other environment with @suite_gym.load."
            )
        return gymnasium.spec(env_name)
    import_env_module(module)
    if env_id not in gymnasium.registry:
        raise UserError(f"importing {module} registers no '{env_id}'. {suggest(env_id, gymnasium.registry)}")
    return gymnasium.spec(env_id)


def task_class(env_name: str) -> Any:
    entry_point = task_spec(env_name).entry_point
    kind = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not (inspect.isclass(kind) and issubclass(kind, AbstractEnv)):
        raise UserError(
            f"the entry point of {env_name} is no subclass of highway-env's AbstractEnv. Register the class "
            "itself, or train it with @suite_gym.load, which gives no success rate."
        )
    return kind


def family_of(simulator_class: type) -> str:
    """Return the kind of task, such as 'merge' or 'two-way', that a class is or derives from, or else ''."""
    for base in simulator_class.__mro__:
        if found := re.fullmatch(r"highway_env\.envs\.(\w+)_env", base.__module__):
            return found[1].replace("_", "-")
    return ""


def takes_config(simulator_class: type) -> bool:
    """Return whether its constructor takes options. Some set their own, and take none."""
    parameters = inspect.signature(simulator_class).parameters
    return "config" in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values())


def default_options(env_name: str) -> dict[str, Any]:
    """Return a task's options as `gymnasium.make` would set them, with one car's observation and action."""
    kind, registered = task_class(env_name), task_spec(env_name).kwargs
    options = (
        kind.default_config() | (registered.get("config") or {})
        if takes_config(kind)
        else kind(**registered).config
    )
    return options | {
        part: options[part].get(f"{part}_config", options[part]) for part in ("observation", "action")
    }


def for_each_car(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with an observation and an action for each controlled car, if there are several."""
    parts = ("observation", "action") if options.get("controlled_vehicles", 1) > 1 else ()
    return options | {it: {"type": f"MultiAgent{it.title()}", f"{it}_config": options[it]} for it in parts}
