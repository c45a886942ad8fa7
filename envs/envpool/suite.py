"""`suite_envpool.load`: EnvPool's C++ simulators for training."""

import functools
import importlib
import warnings
from collections.abc import Mapping
from typing import Any

import gin
import gymnasium

from envs import highway
from envs.envpool.batch import PoolBatch
from envs.envpool.highway_options import translate_options
from envs.envpool.single import PoolEnv
from envs.highway.suite import TASKS
from framework.config.annotations import builds
from framework.errors import UserError, suggest

_BY_THE_TRAINER = "The trainer sets it, from create_environment and TrainerConfig.random_seed."
_WHOLE_GAMES = "An episode here is a whole game."
_REFUSED_OPTIONS = {
    **dict.fromkeys(["num_envs", "batch_size", "num_threads", "seed", "env_seed"], _BY_THE_TRAINER),
    **dict.fromkeys(["episodic_life", "zero_discount_on_life_loss"], _WHOLE_GAMES),
    "reward_clip": "Use the transformer @RewardClipping, which leaves the logged returns alone.",
}


@gin.configurable(module="suite_envpool", denylist=["env_name"])
@builds(highway.load)
def load(env_name: str, options: Mapping[str, Any] | None = None) -> gymnasium.Env:
    """Make the environment that evaluation uses. Its metadata tells the trainer how to make a pool.

    For one of highway-env's tasks that is highway-env itself, and `suite_highway.load` sets up both.

    Args:
        options: EnvPool's own, for any other task.
    """
    envpool = _import_envpool()
    twins = [name for name in TASKS if name in envpool.list_all_envs()]
    _check_name(envpool, env_name, twins)
    defaults = envpool.make_spec(env_name).config._asdict()
    env: gymnasium.Env
    if is_driving := env_name in twins:
        if options:
            raise UserError(
                f"{env_name} is evaluated on highway-env, so give its options to suite_highway.load.",
                "suite_envpool.load.options",
            )
        env = twin = highway.load(env_name)
        make_pool = functools.partial(envpool.make_gymnasium, env_name, **translate_options(twin, defaults))
    else:
        options = _checked(env_name, options or {}, defaults)
        make_pool = functools.partial(envpool.make_gymnasium, env_name, **options)
        spec = envpool.make_spec(env_name, **options)
        # Every pool builds its spaces anew, from float64 bounds.
        warnings.filterwarnings("ignore", ".*Box (low|high)'s precision lowered")
        env = PoolEnv(make_pool, spec.gymnasium_observation_space, spec.gymnasium_action_space)
    make_batch = functools.partial(
        PoolBatch, make_pool, env.observation_space, env_name if is_driving else None
    )
    env.metadata = {**env.metadata, "is_slow": True, "make_training_batch": make_batch}
    return env


def _import_envpool() -> Any:
    try:
        return importlib.import_module("envpool")
    except ImportError as error:
        raise UserError(
            f"this conf needs EnvPool, which is an optional extra ({error}). In phasedrive's folder, run: "
            'pip install ".[envpool]"',
            "create_environment.env_load_fn",
        ) from None


def _check_name(envpool: Any, env_name: str, twins: list[str]) -> None:
    # EnvPool's other names for driving tasks would be scored on EnvPool, and not on highway-env.
    specs = envpool.registration.registry.specs
    names = [*twins, *(name for name, (module, *_) in specs.items() if module != "envpool.highway")]
    if env_name not in names:
        raise UserError(f"the EnvPool suite has no task '{env_name}'. {suggest(env_name, names)}")


def _checked(env_name: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    if defaults["max_num_players"] > 1:
        raise UserError(f"{env_name} has several players. Choose a task with one.")
    for key in gin.get_bindings(highway.load):
        raise UserError(f"{env_name} is no driving task. Remove the line.", f"suite_highway.load.{key}")
    for key, value in options.items():
        if key not in defaults:
            problem = f"{env_name} has no option '{key}'. {suggest(key, defaults.keys() - _REFUSED_OPTIONS)}"
        elif key in _REFUSED_OPTIONS:
            problem = f"remove the option '{key}'. {_REFUSED_OPTIONS[key]}"
        elif type(value) is not type(defaults[key]) and (type(value), type(defaults[key])) != (int, float):
            problem = f"the option '{key}' must be like its default, {defaults[key]!r}, not {value!r}."
        elif key in ("stack_num", "frame_skip", "img_height", "img_width", "max_episode_steps") and value < 1:
            problem = f"the option '{key}' must be 1 or more, not {value}."
        else:
            continue
        raise UserError(problem, "suite_envpool.load.options")
    return options
