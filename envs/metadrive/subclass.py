"""A user's own subclass of `MetaDriveEnv` as a task, with its own observation, reward and actions."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal, cast

import gin
import gymnasium
from gymnasium.spaces import Box

from envs.metadrive.env import CLOSED_ROUTES, MetaDriveTask
from envs.metadrive.maps import MapSettings
from envs.metadrive.observations import OBSERVATIONS
from envs.metadrive.options import check_subclass_config, with_spawn_lane
from envs.metadrive.requirements import check_requirements
from envs.sim.actions import Actions
from envs.sim.observations import BirdEyeObservation, ObjectsObservation, Observer
from framework.core.annotations import Operational, Range, Scored, builds
from framework.core.errors import UserError
from framework.core.imports import import_named
from framework.core.spaces import ImageLayout

_NUM_HELD_OUT = 1000  # scenarios for validation, and as many for tests
_HORIZON = 1000


@gin.configurable(module="suite_metadrive", denylist=["env_name", "render_mode"])
@builds(BirdEyeObservation, ObjectsObservation)
def load_subclass(
    env_name: str,
    config: Scored[Mapping[str, Any] | None] = None,
    observation: Literal["BirdEye", "Objects"] | None = None,
    action_repeat: Annotated[int, Range(1, 100)] = 1,
    mend_ramps: Scored[bool] = True,
    render_mode: Literal["rgb_array", "rgb_array_list"] | None = None,
    image_layout: Operational[ImageLayout | None] = None,
) -> MetaDriveTask:
    """Make the subclass of `MetaDriveEnv` that `env_name` names as 'module:Class'.

    Args:
        config: for its constructor.
        observation: one of ours, in place of its own.
        image_layout: where its own pictures have their channels, if their shape does not show it.
    """
    check_requirements()
    prepare()
    from metadrive import MetaDriveEnv

    module, _, name = env_name.rpartition(":")
    try:
        kind = getattr(import_named(module), name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"cannot find {env_name}: {error}. Name the class as 'module:Class'.") from None
    if not (isinstance(kind, type) and issubclass(kind, MetaDriveEnv)):
        raise UserError(f"{env_name} is no subclass of MetaDriveEnv. Load it with @suite_gym.load.")
    MetaDriveTask.release_engine()  # MetaDrive builds no environment while another runs
    try:
        env = kind({"log_level": logging.CRITICAL, **with_spawn_lane(config or {}, random_lane_num=False)})
    except (KeyError, AssertionError) as error:
        reason = str(error).partition("Existing keys")[0].strip("\"' ")
        raise UserError(
            f"{name} refuses its config: {reason}", "suite_metadrive.load_subclass.config"
        ) from None
    ours = OBSERVATIONS[observation]() if observation else None
    return SubclassTask(env, ours, action_repeat, mend_ramps, render_mode, image_layout)


def prepare() -> None:
    """Keep any MetaDrive engine of this process from downloading its assets."""
    import envs.metadrive.simulator  # noqa: F401


@gin.configurable(module="suite_metadrive", allowlist=["mend_ramps"])
def adopt(env: Any, render_mode: str | None, mend_ramps: Scored[bool] = True) -> gymnasium.Env:
    """Return a task for a `MetaDriveEnv` that a user's loader gave."""
    from metadrive import MetaDriveEnv

    return SubclassTask(env, None, 1, mend_ramps, render_mode) if isinstance(env, MetaDriveEnv) else env


class SubclassTask(MetaDriveTask):
    """Steps the user's environment by MetaDrive's own code.

    Its config names the training scenarios. Those for validation and then those for tests follow them.
    """

    def __init__(
        self,
        env: Any,
        observation: Observer | None,
        action_repeat: int,
        mend_ramps: bool,
        render_mode: Any,
        image_layout: ImageLayout | None = None,
    ) -> None:
        from envs.metadrive.simulator import SubclassSimulator

        name, config = type(env).__name__, env.config
        check_subclass_config(name, config)
        first, count = config["start_seed"], config["num_scenarios"]
        is_endless, config["horizon"] = not config["horizon"], config["horizon"] or _HORIZON
        self._own = SubclassSimulator(env, count + 2 * _NUM_HELD_OUT, mend_ramps)
        has_controls = env.action_space == Box(-1.0, 1.0, (2,))
        end = first + count
        super().__init__(
            config.get_dict(),
            {
                "train": range(first, end),
                "validation": range(end, end + _NUM_HELD_OUT),
                "test": range(end + _NUM_HELD_OUT, end + 2 * _NUM_HELD_OUT),
            },
            MapSettings([config["map_config"]["config"] or 1], mend_ramps=mend_ramps),
            [observation or cast(Observer, _OwnObservation(env.observation_space))],
            Actions(None, False) if has_controls else _OwnActions(env.action_space),
            reward_terms=(),
            is_fast=False,
            action_repeat=action_repeat,
            render_mode=render_mode,
        )
        self.term_names = []
        remedy = "For a new run, remove the line that sets mend_ramps to False."
        warnings = [f"{CLOSED_ROUTES} {remedy}"] if self.map_settings.may_close_routes else []
        if is_endless:
            warnings.append(f"{name} has no 'horizon', so its episodes are cut after {_HORIZON:,} steps.")
        self.metadata |= {
            "warnings": warnings,
            "legends": self.metadata["legends"] if observation else {},
            "image_layout": "CHW" if observation else image_layout or env.metadata.get("image_layout"),
            "drivers": self.metadata["drivers"] if has_controls else [],
            "scenario_counts": dict.fromkeys(["validation", "test"], (_NUM_HELD_OUT, "")),
            "preload_modules": [*self.metadata["preload_modules"], type(env).__module__],
        }

    def _new_simulator(self) -> Any:
        return self._own

    def _route_terms(self, stock_reward: float, stock_info: Mapping[str, Any]) -> dict[str, Any]:
        return {}


class _OwnObservation:
    trail_steps = 0

    def __init__(self, space: gymnasium.Space) -> None:
        self.space = space

    def observe_stock(self, simulator: Any) -> Any:
        return simulator.latest_observation


class _OwnActions(Actions):
    def __init__(self, space: gymnasium.Space) -> None:
        self.space = space

    @property
    def metadata(self) -> dict[str, Any]:
        return {}

    def controls(self, action: Any, speed: Any = 0.0) -> Any:
        return action
