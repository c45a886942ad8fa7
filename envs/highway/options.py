"""Checks highway-env's options. The simulator itself accepts any key, at any level."""

import inspect
from collections.abc import Mapping
from typing import Any

from highway_env.envs.common import action, observation

from framework.core.errors import UserError, suggest
from framework.core.faults import report_fault

_PARTS: dict[str, dict[str, type]] = {
    "observation": {
        "Kinematics": observation.KinematicObservation,
        "GrayscaleObservation": observation.GrayscaleObservation,
        "OccupancyGrid": observation.OccupancyGridObservation,
        "TimeToCollision": observation.TimeToCollisionObservation,
        "LidarObservation": observation.LidarObservation,
        "KinematicsGoal": observation.KinematicsGoalObservation,
        "ExitObservation": observation.ExitObservation,
        "AttributesObservation": observation.AttributesObservation,
    },
    "action": {
        "DiscreteMetaAction": action.DiscreteMetaAction,
        "DiscreteAction": action.DiscreteAction,
        "ContinuousAction": action.ContinuousAction,
    },
}
_GRAYSCALE = {
    "observation_shape": (84, 84),
    "stack_size": 4,
    "weights": (0.299, 0.587, 0.114),
    "scaling": 1.75,
}
_VEHICLE_FEATURES = (
    "presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h", "cos_d", "sin_d", "long_off", "lat_off",
    "ang_off",
)  # fmt: skip
_ORDERS = ("sorted", "shuffled")
_WHOLE = {"policy_frequency", "simulation_frequency", "lanes_count", "vehicles_count", "stack_size", "cells"}
_WHOLE |= {"controlled_vehicles"}
_COUNTS = _WHOLE | {"initial_vehicle_count", "other_vehicles", "no_lanes"}
_POSITIVE = _WHOLE | {"duration", "vehicles_density", "horizon", "scaling", "maximum_range"}
# What a family of tasks declares and never reads, with what to do about it.
_DEAD = {
    ("highway", "lane_change_reward"): "Add @LaneChangeCost() to suite_highway.load.reward_terms instead.",
    ("roundabout", "right_lane_reward"): "Add @KeepRightCost() to suite_highway.load.reward_terms instead.",
    ("two-way", "collision_reward"): "Write a reward term that reads state.vehicle.crashed instead.",
    ("two-way", "left_lane_constraint"): "Remove it.",
    ("u-turn", "offroad_terminal"): "Remove it.",
    ("exit", "lane_change_reward"): "Add @LaneChangeCost() to suite_highway.load.reward_terms instead.",
    ("exit", "offroad_terminal"): "Remove it.",
    ("exit", "initial_lane_id"): "Remove it.",
    ("parking", "steering_range"): "Set the 'steering_range' of suite_highway.load.action instead.",
}
# More of those, by task. Stored runs may have them, so they count as faults.
_UNREAD = {
    "racetrack": ("other_vehicles_type", "speed_limit"),
    "racetrack-large": ("other_vehicles_type",),
    "racetrack-oval": ("other_vehicles_type", "speed_limit"),
    **dict.fromkeys(
        ("parking", "parking-parked", "parking-ActionRepeat", "lane-keeping"), ("other_vehicles_type",)
    ),
}
_WITH_SEVERAL_CARS = ("highway", "intersection", "parking", "racetrack")
_MAX_COUNT = 10_000
_KINDS = {bool: "True or False", int: "a number", float: "a number", str: "a quoted string", dict: "a dict"}
_KINDS |= {list: "a list", tuple: "a list"}


def resolve_options(
    env_name: str, defaults: dict[str, Any], named: dict[str, Any], config: Mapping[str, Any]
) -> dict[str, Any]:
    """Return all of a task's options: its defaults, changed by `load`'s named parameters and `config`."""
    options = dict(defaults)
    if twice := sorted(named.keys() & config.keys()):
        raise UserError(
            f"'{twice[0]}' is set in config and as suite_highway.load.{twice[0]}. Move it to the latter.",
            "suite_highway.load.config",
        )
    for key, value in [*named.items(), *config.items()]:
        try:
            _check_option(env_name, key, value, defaults)
            _refuse_ineffective(env_name, key, value, defaults[key])
            options[key] = _resolve_part(key, value, defaults[key]) if key in _PARTS else value
        except UserError as error:
            raise UserError(error.message, setting_of(key, named)) from None

    policy, simulation = options["policy_frequency"], options["simulation_frequency"]
    changed = "policy_frequency" if simulation == defaults["simulation_frequency"] else "simulation_frequency"
    if policy > simulation:
        raise UserError(
            f"physics at {simulation} Hz takes no step between {policy} decisions a second. Set "
            f"suite_highway.load.simulation_frequency to {policy}.",
            setting_of(changed, named),
        )
    if lost := simulation % policy:
        report_fault(
            f"physics at {simulation} Hz does not divide into {policy} decisions a second, so the cars lag "
            f"the clock by {lost / simulation:.0%}. Set suite_highway.load.simulation_frequency to "
            f"{int(simulation / policy + 0.5) * policy}.",
            setting_of(changed, named),
        )
    for key in ("real_time_rendering", *_UNREAD.get(env_name.rpartition("-")[0], ())):
        if options[key] != defaults[key]:
            report_fault(f"{env_name} declares {key}, but never reads it. Remove it.", setting_of(key, named))
    return options


def setting_of(key: str, named: Mapping[str, Any]) -> str:
    return f"suite_highway.load.{key if key in named else 'config'}"


def _check_option(owner: str, key: str, value: Any, defaults: Mapping[str, Any]) -> None:
    if key not in defaults:
        raise UserError(f"{owner} has no option '{key}'. {suggest(str(key), defaults)}")
    kind = _KINDS.get(type(defaults[key]))
    is_empty_road = (key, value) == ("vehicles_count", 0) and "observation" in defaults
    if (key, value) == ("destination", None):  # a random exit
        return
    if kind and _KINDS.get(type(value)) != kind:
        wanted = kind
    elif key in _WHOLE and not isinstance(value, int):
        wanted = "a whole number"
    elif key in _COUNTS and kind == "a number" and value > _MAX_COUNT:
        wanted = f"{_MAX_COUNT:,} at most"
    elif kind == "a number" and key in _POSITIVE and value <= 0 and not is_empty_road:
        wanted = "above 0"
    elif key == "order" and value not in _ORDERS:
        wanted = " or ".join(map(repr, _ORDERS))
    elif key == "reward_speed_range" and not _is_range(value):
        wanted = "a lower and a higher speed"
    else:
        return
    raise UserError(f"the option '{key}' of {owner} must be {wanted}, not {value!r}.")


def _is_range(value: Any) -> bool:
    return len(value) == 2 and all(isinstance(each, int | float) for each in value) and value[0] < value[1]


def _refuse_ineffective(env_name: str, key: str, value: Any, default: Any) -> None:
    if value == default:
        return
    for (family, dead_key), remedy in _DEAD.items():
        if key == dead_key and env_name.startswith(family) and ":" not in env_name:  # a subclass may read it
            raise UserError(f"{env_name} declares {key}, but never reads it. {remedy}")
    if key == "manual_control":
        raise UserError(f"a policy drives by itself. Remove the option '{key}'.")
    if key == "controlled_vehicles" and not (":" in env_name or env_name.startswith(_WITH_SEVERAL_CARS)):
        raise UserError(
            f"{env_name} has room for one controlled car. Remove '{key}', or use one of {_WITH_SEVERAL_CARS}."
        )


def _resolve_part(part: str, given: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    """Check the observation's or action's options, and add them to the task's unless the type changes."""
    kind, classes = given.get("type", default["type"]), _PARTS[part]
    if not isinstance(kind, str) or kind not in classes:
        raise UserError(f"there is no {part} type '{kind}'. {suggest(str(kind), classes)}")
    base = default if kind == default["type"] else {"type": kind}
    if kind == "GrayscaleObservation":
        base = _GRAYSCALE | base
    declared = dict(inspect.signature(classes[kind]).parameters)
    if kind == "KinematicsGoal":  # of what it passes on to Kinematics, it reads only these
        declared["features"] = inspect.signature(classes["Kinematics"]).parameters["features"]
    valid = {
        key: base.get(key, each.default) for key, each in declared.items() if key not in ("env", "kwargs")
    }
    # Whatever restates a default passes, so that a task's own dict can be pasted, dead keys and all.
    given = {key: value for key, value in given.items() if (key, value) not in (valid | base).items()}
    for key, value in given.items():
        _check_option(f"the {kind} {part}", key, value, valid)

    features = [*_VEHICLE_FEATURES, *(["on_road"] if kind == "OccupancyGrid" else [])]
    for key in ("features", "features_range"):
        if not isinstance(names := given.get(key) or (), list | tuple | dict):
            raise UserError(f"the option '{key}' must list features, not {names!r}.")
        for name in names:
            if name not in features:
                raise UserError(f"the {kind} {part} has no feature '{name}'. {suggest(str(name), features)}")
    # The simulator needs this one as a tuple, and that one as a list.
    forms = {"observation_shape": tuple, "features": list}
    return base | {key: forms[key](each) if key in forms and each else each for key, each in given.items()}
