"""Checks the options of MetaDrive's own config that `suite_metadrive.load.config` passes on."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from envs.metadrive.maps import Blocks, block_options
from framework.core.errors import UserError, suggest

SETTING = "suite_metadrive.load.config"

# Those that the twin follows, with MetaDrive's defaults. They are checked without importing it.
TWIN_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["crash_vehicle_cost", "crash_object_cost", "out_of_road_cost"], 1.0),
    **dict.fromkeys(["crash_vehicle_done", "crash_object_done"], True),
    **dict.fromkeys(["random_lane_width", "need_inverse_traffic"], False),
    "accident_prob": 0.0,
}
# Those that the fast stepping follows.
_FAST = {
    "crash_vehicle_cost", "crash_object_cost", "out_of_road_cost", "map_config", "random_lane_width",
    "random_spawn_lane_index", "use_lateral_reward", "out_of_route_done", "out_of_road_done",
    "on_continuous_line_done", "on_broken_line_done", "crash_vehicle_done", "crash_object_done",
    "crash_human_done", "need_inverse_traffic",
}  # fmt: skip
# Those that a parameter of `suite_metadrive.load` sets.
_OURS = {
    **{key: key for key in ("map", "random_lane_num", "traffic_density", "horizon", "num_scenarios")},
    **{key: key for key in ("driving_reward", "speed_reward", "success_reward", "out_of_road_penalty")},
    **dict.fromkeys(["crash_vehicle_penalty", "crash_object_penalty"], "crash_penalty"),
    **dict.fromkeys(["discrete_action", "discrete_steering_dim", "discrete_throttle_dim"], "action_grid"),
    **dict.fromkeys(["decision_repeat", "physics_world_step_size"], "action_repeat"),
    "use_multi_discrete": "multi_discrete",
    "start_seed": "first_scenario",
}
_NEEDS_A_SCREEN = "needs a screen or MetaDrive's 3D assets. framework.play draws an episode from above"
_REFUSED = {
    "use_render|image_.*|render_pipeline|sensors|manual_control|controller|norm_pixel|stack_size": (
        _NEEDS_A_SCREEN
    ),
    "show_.*|.*camera.*|window_size|interface_panel|daytime|debug_.*|multi_thread_.*|.*_colou?r|light": (
        _NEEDS_A_SCREEN
    ),
    "num_agents|is_multi_agent|allow_respawn|delay_done": "is for several agents, and one drives here",
    "truncate_as_terminate": "would give the last step of a time limit a wrong target",
    "random_traffic": "would keep an episode from following its seed, and so a run from resuming exactly",
    "store_map|force_destroy|num_buffering_objects": "is set to keep memory flat and episodes repeatable",
    "record_episode|replay_episode": "is not for training. framework.record writes episodes",
}
_FOR_SUBCLASSES = ("agent_policy", "agent_observation", "block_dist_config")  # they take classes
# What a subclass may not switch on. Its other settings are its own affair.
_REFUSED_OF_SUBCLASS = (
    "use_render", "image_observation", "manual_control", "is_multi_agent", "truncate_as_terminate",
    "random_traffic",
)  # fmt: skip
_KINDS = {bool: "True or False", int: "a number", float: "a number", str: "a quoted string", dict: "a dict"}
_KINDS |= {list: "a list", tuple: "a list"}
_CHOICES = {"traffic_mode": ("trigger", "respawn", "hybrid"), "type": ("block_num", "block_sequence")}
_RANGES = {
    "accident_prob": (0, 1),
    "lane_num": (1, 5),
    "lane_width": (2, 10),
    "exit_length": (10, 500),
    "num_lasers": (0, 10_000),
    "num_others": (0, 100),
}
_WHOLE = ("lane_num", "num_lasers", "num_others")
_FEWEST_DRAWN_LANES = 2
_DRAWN_BY = {"lane_num": "random_lane_num", "lane_width": "random_lane_width"}


def check_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that differ from MetaDrive's defaults. Raise `UserError` for a wrong one."""
    defaults = TWIN_DEFAULTS if config.keys() <= TWIN_DEFAULTS.keys() else _stock_defaults()
    try:
        for key in config:
            if key in _OURS:
                raise UserError(f"set '{key}' with suite_metadrive.load.{_OURS[key]}, and not in config.")
            if key in _FOR_SUBCLASSES:
                raise UserError(
                    f"set '{key}' in a subclass, and load that with @suite_metadrive.load_subclass."
                )
        return _changes(config, defaults, "MetaDrive")
    except UserError as error:
        raise UserError(error.message, SETTING) from None


def check_subclass_config(name: str, config: Any) -> None:
    for key in _REFUSED_OF_SUBCLASS:
        if config[key]:
            raise UserError(f"{name} has the option '{key}', which {_why_refused(key)}. Set it to False.")


def slow_options(config: Mapping[str, Any]) -> list[str]:
    """Return the options that only MetaDrive's own stepping follows."""
    return sorted(config.keys() - _FAST)


def chosen_maps(
    map: Blocks | Sequence[Blocks], is_default_map: bool, config: Mapping[str, Any]
) -> list[Blocks]:
    """Return the maps that `map` or config's 'map_config' names."""
    given = config.get("map_config", {})
    if "config" in given and not is_default_map:
        raise UserError("suite_metadrive.load.map and 'map_config' both name blocks. Remove one.", SETTING)
    for key, switch in _DRAWN_BY.items():
        if key in given and config.get(switch):
            raise UserError(f"{switch} draws '{key}' anew for each scenario. Set it to False.", SETTING)
    maps = [given["config"]] if "config" in given else [map] if isinstance(map, Blocks) else list(map)
    for blocks in maps:
        if not isinstance(blocks, Blocks) or given.get("type") not in (None, block_options(blocks)["type"]):
            raise UserError(f"'map_config' needs letters or a number as 'config', not {blocks!r}.", SETTING)
    return maps


def option_beyond_the_twin(config: Mapping[str, Any]) -> str | None:
    """Return an option that the twin cannot follow, if there is one."""
    unknown = config.keys() - {*TWIN_DEFAULTS, "map_config"}
    return min(unknown | (config.get("map_config", {}).keys() - {"type", "config", *_DRAWN_BY}), default=None)


def with_spawn_lane(config: Mapping[str, Any], random_lane_num: bool) -> dict[str, Any]:
    """Return the config with any 'spawn_lane_index' in the one form that MetaDrive does not overwrite."""
    agent = config.get("agent_configs", {}).get("default_agent", {})
    if not (
        lane := agent.get("spawn_lane_index") or config.get("vehicle_config", {}).get("spawn_lane_index")
    ):
        return dict(config)
    num_lanes = _FEWEST_DRAWN_LANES if random_lane_num else config.get("map_config", {}).get("lane_num", 3)
    if not (isinstance(lane, list | tuple) and len(lane) == 3 and lane[2] in range(num_lanes)):
        raise UserError(
            f"'spawn_lane_index' must be two nodes and a lane that every map has, such as ('>', '>>', "
            f"{num_lanes - 1}), not {lane!r}. random_lane_num and 'map_config' set the number of lanes.",
            SETTING,
        )
    agents = {"default_agent": {**agent, "spawn_lane_index": tuple(lane)}}
    return {**config, "agent_configs": agents, "random_spawn_lane_index": False}


def _stock_defaults() -> dict[str, Any]:
    from envs.metadrive.requirements import check_requirements

    check_requirements()
    from envs.metadrive.simulator import Simulator

    defaults = Simulator.default_config().get_dict()
    # Each of these two counts as a change, as a setting of ours would otherwise take its place.
    defaults["map_config"] |= {"lane_num": -1, "lane_width": -1.0}
    defaults["traffic_vehicle_config"] = defaults["vehicle_config"] | defaults["traffic_vehicle_config"]
    defaults["agent_configs"] = dict.fromkeys(defaults["agent_configs"], defaults["vehicle_config"])
    return defaults


def _changes(given: Mapping[str, Any], defaults: Mapping[str, Any], owner: str) -> dict[str, Any]:
    changes = {}
    for key, value in given.items():
        if key not in defaults:
            raise UserError(f"{owner} has no option '{key}'. {suggest(str(key), defaults)}")
        if value == defaults[key]:  # so that a whole config can be pasted
            continue
        if reason := _why_refused(key):
            raise UserError(f"the option '{key}' {reason}. Remove it.")
        if wanted := _wanted(key, value, defaults[key]):
            raise UserError(f"the option '{key}' of {owner} must be {wanted}, not {value!r}.")
        if not isinstance(defaults[key], dict):
            changes[key] = value
        elif within := _changes(value, defaults[key], f"'{key}'"):
            changes[key] = within
    return changes


def _why_refused(key: str) -> str | None:
    return next((reason for pattern, reason in _REFUSED.items() if re.fullmatch(pattern, key)), None)


def _wanted(key: str, value: Any, default: Any) -> str | None:
    """Return what a wrong value should have been."""
    if (kind := _KINDS.get(type(default))) and _KINDS.get(type(value)) != kind:
        return kind
    if key in _WHOLE and not isinstance(value, int):
        return "a whole number"
    if key in _RANGES and not _RANGES[key][0] <= value <= _RANGES[key][1]:
        return "from {} to {:,}".format(*_RANGES[key])
    if key in _CHOICES and value not in _CHOICES[key]:
        return " or ".join(map(repr, _CHOICES[key]))
    return None
