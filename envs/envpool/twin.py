"""The C++ twin of a highway-env task, with that task's options."""

from typing import Any

from envs.envpool.library import MakePool, pool_maker, task_spec
from envs.envpool.pool import PoolSimulator
from envs.highway.env import HighwayTask
from envs.highway.tasks import default_options
from framework.core.errors import UserError

_SAME_NAME = (
    "lanes_count", "vehicles_count", "initial_lane_id", "duration", "simulation_frequency",
    "policy_frequency", "ego_spacing", "vehicles_density", "collision_reward", "right_lane_reward",
    "high_speed_reward", "normalize_reward", "offroad_terminal",
)  # fmt: skip
_ONLY_FOR_RENDERING = ("screen_width", "screen_height", "centering_position", "scaling", "show_trajectories")
_NUM_SCENES_COMPARED = 16


def make_twin(env: HighwayTask) -> PoolSimulator:
    """Return EnvPool's simulator of the same task as `env`."""
    options = _translate_options(env, task_spec(env.name).config._asdict())
    make_pool = pool_maker(env.name, options)
    if _has_one_scene(make_pool) and env.options.get("vehicles_count") != 0:
        raise UserError(
            f"EnvPool's {env.name} ignores the seed, so every training episode would start from one scene. "
            "Train on highway-env itself, with create_environment.env_load_fn = @suite_highway.load and "
            "suite_highway.load.stock_stepping = False.",
            "create_environment.env_name",
        )
    return PoolSimulator(make_pool, env.name, env)


def _has_one_scene(make_pool: MakePool) -> bool:
    first, *others = make_pool(num_envs=_NUM_SCENES_COMPARED, num_threads=1, seed=0).reset()[0]
    return all((each == first).all() for each in others)


def _translate_options(env: HighwayTask, pool_defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the task's options as EnvPool's. Refuse any that it lacks, so both run the same task."""
    if env.mask_actions:
        raise _unsupported("has no action masks", "mask_actions")
    if env.reward_terms:
        raise _unsupported("has no reward terms", "reward_terms")
    defaults, is_highway = default_options(env.name), env.name.startswith("highway")
    options = {}
    for key, value in env.options.items():
        if value == defaults[key] or key in _ONLY_FOR_RENDERING:
            continue
        if is_highway and key in _SAME_NAME:
            options[key] = type(pool_defaults[key])(value)
            if options[key] != value:
                raise _unsupported(f"takes only whole numbers for '{key}'", key)
        elif is_highway and key == "reward_speed_range":
            options["reward_speed_low"], options["reward_speed_high"] = map(float, value)
        elif is_highway and key == "observation" and value.keys() == {"type", "vehicles_count"}:
            options["observation_vehicles_count"] = value["vehicles_count"]
        else:
            if isinstance(value, dict):
                value = {name: each for name, each in value.items() if each != defaults[key].get(name)}
            raise _unsupported(f"cannot run {env.name} with {key} = {value!r}", key)
    return options


def _unsupported(what: str, key: str) -> UserError:
    is_parameter = key in ("observation", "action", "mask_actions", "reward_terms") or "frequency" in key
    setting = f"suite_highway.load.{key if is_parameter else 'config'}"
    default = {"mask_actions": False, "reward_terms": []}.get(key)
    undo = f"Set {setting} = {default}" if is_parameter else f"Remove '{key}' from {setting}"
    return UserError(
        f"EnvPool {what}. {undo}, or train on highway-env itself with "
        "create_environment.env_load_fn = @suite_highway.load.",
        setting,
    )
