"""`suite_metadrive.load`: the settings of the driving task."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import gin

from envs.metadrive.actions import Actions
from envs.metadrive.env import MAX_SCENARIOS, MetaDriveTask
from envs.metadrive.maps import MAX_BLOCKS, MapSettings
from envs.metadrive.observations import (
    BirdEyeObservation,
    JoinedObservation,
    ObjectsObservation,
    Observation,
    StateObservation,
)
from envs.metadrive.requirements import check_requirements
from envs.metadrive.rewards import COSTS, RewardTerm
from envs.metadrive.twin.settings import MetaDriveTwin
from framework.config import registry
from framework.core.annotations import AddedLater, Fraction, NonNegative, Positive, PositiveInt, Range, builds
from framework.core.errors import UserError, suggest

if TYPE_CHECKING:  # it imports torch, which a process that only simulates does not need
    from framework.collect.batched import BatchedSimulator

OBSERVATIONS: dict[str, type[Observation]] = {
    "BirdEye": BirdEyeObservation,
    "State": StateObservation,
    "Objects": ObjectsObservation,
}

ScenarioCount = Annotated[int, Range(1, MAX_SCENARIOS)]
GridSize = Annotated[int, Range(2, 101)]


@gin.configurable(module="suite_metadrive", denylist=["env_name", "render_mode", "observation"])
@builds(BirdEyeObservation, ObjectsObservation, *COSTS)
def load(
    env_name: str,
    map: Annotated[int, Range(1, MAX_BLOCKS)] | str = 4,
    random_lane_num: bool = True,
    traffic_density: Fraction = 0.25,
    horizon: PositiveInt = 1200,
    num_scenarios: ScenarioCount = 5000,
    num_validation_scenarios: ScenarioCount = 1000,
    num_test_scenarios: ScenarioCount = 1000,
    action_grid: tuple[GridSize, GridSize] | None = None,
    multi_discrete: bool = False,
    action_repeat: Annotated[int, Range(1, 100)] = 1,
    driving_reward: NonNegative = 1.0,
    speed_reward: NonNegative = 0.15,
    success_reward: NonNegative = 200.0,
    crash_penalty: NonNegative = 50.0,
    out_of_road_penalty: NonNegative = 50.0,
    extra_reward_terms: Sequence[RewardTerm] = (),
    stock_stepping: bool = False,
    render_mode: Literal["rgb_array", "rgb_array_list"] | None = None,
    *,
    mend_ramps: AddedLater[bool] = False,
    brake_exponent: Annotated[float, Range(1, 10)] = 1.0,
    half_steering_speed_m_per_s: Positive | None = None,
    comfort_follows_difficulty: bool = False,
    twin: MetaDriveTwin | None = None,
    extra_observations: Sequence[Literal["BirdEye", "State", "Objects"]] = (),
    observation: Observation | None = None,
) -> MetaDriveTask:
    """Make ALF's driving task as 'BirdEye', 'State' or 'Objects'. docs/metadrive.md has the settings."""
    if env_name not in OBSERVATIONS:
        raise UserError(f"MetaDrive has no environment '{env_name}'. {suggest(env_name, OBSERVATIONS)}")
    MapSettings(map, random_lane_num, mend_ramps).check()
    if twin is None:  # with its maps in the cache, the twin trains without MetaDrive
        check_requirements()
    simulator_config = {
        "map": map,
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
    observation = observation or OBSERVATIONS[env_name]()
    if extras := [OBSERVATIONS[name]() for name in dict.fromkeys(extra_observations) if name != env_name]:
        observation = JoinedObservation([observation, *extras])
    task = MetaDriveTask(
        simulator_config,
        {"train": num_scenarios, "validation": num_validation_scenarios, "test": num_test_scenarios},
        observation,
        Actions(action_grid, multi_discrete, brake_exponent, half_steering_speed_m_per_s),
        [*(cost() for cost in COSTS), *extra_reward_terms],
        not stock_stepping,
        action_repeat,
        render_mode,
        mend_ramps,
        comfort_follows_difficulty,
    )
    if twin:
        task.metadata["check_evaluation"] = check_requirements
        task.metadata["batched_simulator"] = functools.partial(_make_twin, task, twin)
    return task


def _make_twin(task: MetaDriveTask, settings: MetaDriveTwin) -> "BatchedSimulator":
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
