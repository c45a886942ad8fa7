"""What the trainer expects of a user's environment, and what it says of one that differs."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from framework.collect.episode import Episode, Failure
from framework.collect.world import World
from framework.core.errors import RunError, UserError
from framework.core.faults import report_fault
from framework.core.imports import OWN_PACKAGES
from framework.core.spaces import Arrays, leaf_spaces
from framework.data.signals import COST

_STATEFUL_WRAPPERS = {NormalizeObservation: "@ObservationNormalizer", NormalizeReward: "@RewardNormalizer"}
# Gymnasium's own wrappers are often the first to trip over the old API, so only their errors show it.
_OLD_API = re.compile(r"values to unpack \(expected 5, got 4\)|reset\(\) got an unexpected keyword .*'seed'")


def report_stateful_wrappers(env: gymnasium.Env) -> None:
    found = {
        kind.__name__: ours
        for kind, ours in _STATEFUL_WRAPPERS.items()
        if any(isinstance(each, kind) and getattr(each, "update_running_mean", True) for each in _layers(env))
    }
    if found:
        report_fault(
            f"the environment has Gymnasium's {' and '.join(found)}, whose statistics no policy keeps. So "
            "scores are wrong, and an episode's depends on those before it. Unwrap the environment, and "
            f"set TrainerConfig.data_transformer_ctor = [{', '.join(found.values())}] instead.",
            "create_environment.env_name",
        )


def giving_five_values(env: gymnasium.Env) -> gymnasium.Env:
    """Let a step have six values, as in Safety-Gymnasium, whose third then becomes info['cost'].

    Gymnasium's own wrappers expect five, so this acts on the outermost layer that is not one of them.
    """
    packages = ((each, type(each).__module__.partition(".")[0]) for each in _layers(env))
    layer, package = next((each for each in packages if each[1] != "gymnasium"), (None, ""))
    if layer is not None and package not in OWN_PACKAGES:
        layer.step = functools.partial(_step_with_cost_in_info, layer.step)
    return env


def accepting_options(env: gymnasium.Env) -> gymnasium.Env:
    """Let every `reset` in the environment take `options`, which Gymnasium's wrappers pass even as None."""
    for layer in _layers(env):
        parameters = inspect.signature(layer.reset).parameters
        if "options" not in parameters and all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
            layer.reset = functools.partial(_without_options, layer.reset)
    return env


def first_observation(env: gymnasium.Env, result: Any) -> Any:
    """Return the observation in what `reset` returned."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise _old_api(env)
    return result[0]


def raise_if_a_mistake(env: gymnasium.Env, error: BaseException) -> None:
    """Raise for an error of `reset` or `step` that a new environment would only repeat."""
    if isinstance(error, UserError | RunError):
        raise error
    if _OLD_API.search(str(error)):
        raise _old_api(env) from None


def episode_metrics(env: gymnasium.Env, info: Mapping[str, Any]) -> dict[str, bool | float]:
    given, where = info.get("episode_metrics", {}), f"info['episode_metrics'] of {name_of(env)}"
    if not isinstance(given, Mapping):
        raise UserError(f"{where} is a {type(given).__name__}. Make it a dict of bools and numbers.")
    metrics: dict[str, Any] = {"success": bool(np.all(info["is_success"]))} if "is_success" in info else {}
    for name, value in given.items():
        items = np.asarray(value, object).ravel()
        metrics[name] = np.asarray(items[0]).item() if len(items) == 1 else value
        if not isinstance(metrics[name], int | float):
            raise UserError(
                f"{where} has {value!r:.60} as '{name}'. Give one bool or number, such as a mean."
            )
    return metrics


def places(info: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the names in info['places']. Anything else under that key is the environment's own affair."""
    given = info.get("places")
    return tuple(each for each in given if type(each) is str) if isinstance(given, list | tuple) else ()


def failure(info: Mapping[str, Any]) -> Failure | None:
    """Return info['failure'], which may be just a cause. Anything else is the environment's own affair."""
    given = info.get("failure")
    if isinstance(given, str):
        return Failure(str(given)) if given else None
    return given if isinstance(given, Failure) else None


def metric_column(name: str, values: Any, num_episodes: int) -> list[bool | float]:
    """Return one of a batched simulator's `episode_metrics` as a list."""
    array = np.asarray(values)
    if array.size != num_episodes or array.dtype.kind not in "biuf":
        raise UserError(
            f"the simulator's episode_metrics has {array.dtype} {array.shape} as '{name}' for {num_episodes} "
            "episodes. Give one bool or number for each, such as a mean."
        )
    return array.ravel().tolist()


def signal(info: Any, key: str) -> float:
    """Return a step's info[key], or NaN if that is not one number. A missing cost is 0."""
    if not info or key not in info:
        if key == COST:
            return 0.0
        raise missing_signal_error(key)
    try:
        return float(np.asarray(info[key]).item())
    except (TypeError, ValueError):
        return math.nan


def missing_signal_error(key: str) -> UserError:
    return UserError(
        f"the algorithm needs the signal '{key}', which a step lacks. Put it into each step's info, or in a "
        "batched simulator into what `signals` returns."
    )


def category_bounds(space: gymnasium.Space) -> dict[str, tuple[Any, Any]]:
    """Return the least and the greatest value of each entry of an observation that holds categories."""
    bounds: dict[str, tuple[Any, Any]] = {}
    for key, leaf in leaf_spaces(space).items():
        if isinstance(leaf, Discrete | MultiDiscrete):
            bounds[key] = leaf.start, leaf.start + ((leaf.n if isinstance(leaf, Discrete) else leaf.nvec) - 1)
    return bounds


def require_known_categories(bounds: Mapping[str, Any], arrays: Arrays, row: int, episode: Episode) -> None:
    """Raise `UserError` for a category outside its space, which a network would see as none at all."""
    for key, (low, high) in bounds.items():
        if ((value := arrays[key][row]) < low).any() or (value > high).any():
            raise UserError(
                f"the environment gave {value} as '{key}' after {episode.length} steps of {episode.name}, "
                f"but its observation space allows only {low} to {high}. Correct the value or the space."
            )


def name_of(env: gymnasium.Env) -> str:
    if isinstance(env.unwrapped, World):
        return env.unwrapped.name
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def _old_api(env: gymnasium.Env) -> UserError:
    return UserError(
        f"{name_of(env)} follows the old Gym API. Make reset(*, seed, options) return (observation, info), "
        "and step return (observation, reward, terminated, truncated, info), with truncated for a time limit."
    )


def _step_with_cost_in_info(step: Callable[..., Any], action: Any) -> Any:
    if len(result := step(action)) != 6:
        return result
    observation, reward, cost, terminated, truncated, info = result
    return observation, reward, terminated, truncated, {**info, "cost": cost}


def _without_options(reset: Callable[..., Any], *arguments: Any, options: Any = None, **keywords: Any) -> Any:
    return reset(*arguments, **keywords)


def _layers(env: gymnasium.Env) -> Iterator[Any]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)
