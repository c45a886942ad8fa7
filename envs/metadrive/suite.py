"""`suite_metadrive.load`: the settings of the driving task."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import gin

from envs.metadrive.actions import Actions
from envs.metadrive.env import FIRST_SCENARIO, MAX_SCENARIOS, MetaDriveTask
from envs.metadrive.maps import MAX_BLOCKS, MapSettings
from envs.metadrive.observations import (
    OBSERVATIONS,
    BirdEyeObservation,
    JoinedObservation,
    ObjectsObservation,
    Observation,
    StateObservation,
)
from envs.metadrive.options import TWIN_DEFAULTS, check_config, merge_map, slow_options, with_spawn_lane
from envs.metadrive.requirements import check_requirements
from envs.metadrive.rewards import COSTS, RewardTerm
from envs.metadrive.twin.settings import MetaDriveTwin
from framework.config import registry
from framework.core.annotations import Fraction, NonNegative, Positive, PositiveInt, Range, Scored, builds
from framework.core.errors import UserError, suggest

if TYPE_CHECKING:  # it imports torch, which a process that only simulates does not need
    from framework.collect.batched import BatchedSimulator

ScenarioCount = Annotated[int, Range(1, MAX_SCENARIOS)]
Scenario = Annotated[int, Range(0, 1_000_000_000)]
GridSize = Annotated[int, Range(2, 101)]

_DEFAULT_MAP = 4
_CREEPING_REMEDY = (
    "lower those terms, or raise suite_metadrive.load.success_reward. The line include "
    "'common/metadrive_light.gin' drops the comfort costs, and ppo_metadrive_twin.gin learns with them, by "
    "suite_metadrive.load.brake_exponent and comfort_follows_difficulty."
)


@gin.configurable(module="suite_metadrive", denylist=["env_name", "render_mode", "observation"])
@builds(BirdEyeObservation, ObjectsObservation, *COSTS)
def load(
    env_name: str,
    map: Scored[Annotated[int, Range(1, MAX_BLOCKS)] | str] = _DEFAULT_MAP,
    random_lane_num: Scored[bool] = True,
    traffic_density: Scored[Fraction] = 0.25,
    horizon: Scored[PositiveInt] = 1200,
    num_scenarios: ScenarioCount = 5000,
    num_validation_scenarios: ScenarioCount = 1000,
    num_test_scenarios: ScenarioCount = 1000,
    action_grid: tuple[GridSize, GridSize] | None = None,
    multi_discrete: bool = False,
    action_repeat: Annotated[int, Range(1, 100)] = 1,
    driving_reward: Scored[NonNegative] = 1.0,
    speed_reward: Scored[NonNegative] = 0.15,
    success_reward: Scored[NonNegative] = 200.0,
    crash_penalty: Scored[NonNegative] = 50.0,
    out_of_road_penalty: Scored[NonNegative] = 50.0,
    extra_reward_terms: Scored[Sequence[RewardTerm]] = (),
    stock_stepping: bool = False,
    render_mode: Literal["rgb_array", "rgb_array_list"] | None = None,
    *,
    mend_ramps: Scored[bool] = True,
    brake_exponent: Annotated[float, Range(1, 10)] = 1.0,
    half_steering_speed_m_per_s: Positive | None = None,
    comfort_follows_difficulty: bool = False,
    twin: MetaDriveTwin | None = None,
    extra_observations: Sequence[Literal["BirdEye", "State", "Objects"]] = (),
    config: Scored[Mapping[str, Any] | None] = None,
    first_scenario: Scenario = FIRST_SCENARIO["train"],
    first_validation_scenario: Scenario = FIRST_SCENARIO["validation"],
    first_test_scenario: Scenario = FIRST_SCENARIO["test"],
    observation: Observation | None = None,
) -> MetaDriveTask:
    """Make ALF's driving task as 'BirdEye', 'State' or 'Objects'. docs/metadrive.md has the settings."""
    if env_name not in OBSERVATIONS:
        own = "For a class of your own, set create_environment.env_load_fn = @suite_metadrive.load_subclass."
        advice = own if ":" in env_name else suggest(env_name, OBSERVATIONS)
        raise UserError(f"MetaDrive has no environment '{env_name}'. {advice}")
    config = check_config(config or {})
    blocks, map_options = merge_map(map, map == _DEFAULT_MAP, config | {"random_lane_num": random_lane_num})
    MapSettings(blocks, random_lane_num, mend_ramps).check()
    if twin is None:  # with its maps in the cache, the twin trains without MetaDrive
        check_requirements()
    simulator_config = {
        **with_spawn_lane(config, random_lane_num),
        **map_options,
        "random_lane_num": random_lane_num,
        "traffic_density": traffic_density,
        "horizon": horizon,
        "driving_reward": driving_reward,
        "speed_reward": speed_reward,
        "success_reward": success_reward,
        "crash_vehicle_penalty": crash_penalty,
        "crash_object_penalty": crash_penalty,
        "out_of_road_penalty": out_of_road_penalty,
    }
    parts = [observation or OBSERVATIONS[env_name]()]
    parts += [OBSERVATIONS[name]() for name in dict.fromkeys(extra_observations) if name != env_name]
    for part in parts:
        if isinstance(part, StateObservation):
            part.follow(config)
    counts = {"train": num_scenarios, "validation": num_validation_scenarios, "test": num_test_scenarios}
    firsts = {"train": first_scenario, "validation": first_validation_scenario, "test": first_test_scenario}
    _refuse_overlap(firsts, counts)
    slow = slow_options(config)
    task = MetaDriveTask(
        simulator_config,
        counts,
        JoinedObservation(parts) if parts[1:] else parts[0],
        Actions(action_grid, multi_discrete, brake_exponent, half_steering_speed_m_per_s),
        [*(cost() for cost in COSTS), *extra_reward_terms],
        not (stock_stepping or slow),
        action_repeat,
        render_mode,
        mend_ramps,
        comfort_follows_difficulty,
        firsts,
    )
    if slow and not stock_stepping:
        task.metadata["warnings"] = [
            *task.metadata.get("warnings", ()),
            f"only MetaDrive's own stepping follows {', '.join(slow)}, so it takes the place of ours, "
            "which is five times as fast. suite_metadrive.load.stock_stepping = True says that you know.",
        ]
    task.metadata |= {"creeping_remedy": _CREEPING_REMEDY, "task_name": "MetaDrive"}
    if twin:
        # The memory plan would sample pictures from MetaDrive, which a machine that trains may not have.
        task.metadata["picture_bytes"] = sum(
            each.stored_bytes for each in parts if isinstance(each, BirdEyeObservation)
        )
        task.metadata["check_evaluation"] = check_requirements
        task.metadata["batched_simulator"] = functools.partial(_make_twin, task, twin, config)
    return task


def _refuse_overlap(firsts: Mapping[str, int], counts: Mapping[str, int]) -> None:
    for lower, higher in itertools.pairwise(sorted(firsts, key=firsts.__getitem__)):
        if (end := firsts[lower] + counts[lower]) > firsts[higher]:
            setting = f"suite_metadrive.load.first_{higher}_scenario".replace("_train", "")
            raise UserError(
                f"scenario {firsts[higher]:,} would be both a {lower} and a {higher} scenario. "
                f"Raise {setting} to {end:,}, or have fewer {lower} scenarios.",
                setting,
            )


def _make_twin(task: MetaDriveTask, settings: MetaDriveTwin, config: Mapping[str, Any]) -> "BatchedSimulator":
    if unknown := sorted(config.keys() - TWIN_DEFAULTS.keys()):
        raise UserError(
            f"the twin cannot follow MetaDrive's option '{unknown[0]}'. Remove it, or train on MetaDrive "
            "itself with suite_metadrive.load.twin = None.",
            "suite_metadrive.load.config",
        )
    from envs.metadrive.twin.simulator import TwinSimulator  # only a run that uses numba pays for its import

    return TwinSimulator(task, settings)


def make(env_name: str, render_mode: Any = None, **settings: Any) -> MetaDriveTask:
    """Build the task for `gymnasium.make`. `settings` are those of `load` and of the observation."""
    of_task = registry.parameters("suite_metadrive.load")
    observation_name = registry.name_of(OBSERVATIONS[env_name])
    of_observation = registry.parameters(observation_name) if observation_name else {}
    for name in settings:
        if name not in of_task | of_observation:
            raise UserError(
                f"{env_name}-v0 has no setting '{name}'. {suggest(name, of_task | of_observation)}"
            )
    observation = OBSERVATIONS[env_name](
        **{name: settings.pop(name) for name in of_observation.keys() & settings.keys()}
    )
    return load(env_name, render_mode=render_mode, observation=observation, **settings)
