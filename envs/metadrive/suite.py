"""`suite_metadrive.load`: the settings of the driving task."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import gin
from gymnasium.vector import AutoresetMode, VectorEnv

from envs.metadrive.env import FIRST_SCENARIO, MAX_SCENARIOS, MetaDriveTask
from envs.metadrive.maps import MAX_BLOCKS, MapSettings, block_options
from envs.metadrive.observations import OBSERVATIONS, StateObservation
from envs.metadrive.options import (
    check_config,
    chosen_maps,
    option_beyond_the_twin,
    slow_options,
    with_spawn_lane,
)
from envs.metadrive.requirements import check_requirements
from envs.metadrive.rewards import COSTS, RewardTerm
from envs.metadrive.twin.settings import Factor, MetaDriveTwin
from envs.sim.actions import Actions
from envs.sim.observations import BirdEyeObservation, ObjectsObservation, Observer, SceneObservation
from envs.sim.perturbations import Name, changes, check_ranges
from envs.sim.scene import Scene, try_term
from framework.config import registry
from framework.core.annotations import (
    Fraction,
    NonNegative,
    Positive,
    PositiveInt,
    Range,
    Scored,
    ShapesTraining,
    builds,
)
from framework.core.errors import UserError, suggest

if TYPE_CHECKING:  # it imports torch, which a process that only simulates does not need
    from envs.metadrive.twin.simulator import TwinSimulator

ScenarioCount = Annotated[int, Range(1, MAX_SCENARIOS)]
Scenario = Annotated[int, Range(0, 1_000_000_000)]
GridSize = Annotated[int, Range(2, 101)]
Map = Annotated[int, Range(1, MAX_BLOCKS)] | str
SceneFunction = Callable[[Scene], Any]

_DEFAULT_MAP = 4
_CREEPING_REMEDY = (
    "lower those terms, or raise suite_metadrive.load.success_reward. The line include "
    "'common/metadrive_light.gin' drops the comfort costs, and ppo_metadrive_twin.gin learns with them, by "
    "suite_metadrive.load.brake_exponent and comfort_follows_difficulty."
)


@gin.configurable(module="suite_metadrive", denylist=["env_name", "render_mode", "observer"])
@builds(BirdEyeObservation, ObjectsObservation, *COSTS)
def load(
    env_name: str,
    map: Scored[Map | Sequence[Map]] = _DEFAULT_MAP,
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
    extra_observations: Sequence[Literal["BirdEye", "State", "Objects"] | SceneFunction] = (),
    config: Scored[Mapping[str, Any] | None] = None,
    first_scenario: Scenario = FIRST_SCENARIO["train"],
    first_validation_scenario: Scenario = FIRST_SCENARIO["validation"],
    first_test_scenario: Scenario = FIRST_SCENARIO["test"],
    scenarios: Sequence[Scenario] | None = None,
    observation: SceneFunction | None = None,
    action_delay_s: Scored[Annotated[float, Range(0, 2)]] = 0.0,
    action_noise: Scored[Fraction] = 0.0,
    observation_noise: Scored[Fraction] = 0.0,
    missed_car_share: Scored[Fraction] = 0.0,
    engine_factor: Scored[Factor] = 1.0,
    brake_factor: Scored[Factor] = 1.0,
    training_ranges: ShapesTraining[Mapping[Name, tuple[float, float]] | None] = None,
    observer: Observer | None = None,
) -> MetaDriveTask:
    """Make ALF's driving task as 'BirdEye', 'State' or 'Objects'. docs/metadrive.md has the settings."""
    if env_name not in OBSERVATIONS:
        own = "For a class of your own, set create_environment.env_load_fn = @suite_metadrive.load_subclass."
        advice = own if ":" in env_name else suggest(env_name, OBSERVATIONS)
        raise UserError(f"MetaDrive has no environment '{env_name}'. {advice}")
    config = check_config(config or {})
    with_lanes = config | {"random_lane_num": random_lane_num}
    maps = MapSettings.of(chosen_maps(map, map == _DEFAULT_MAP, with_lanes), mend_ramps, with_lanes)
    maps.check()
    if twin is None:  # with its maps in the cache, the twin trains without MetaDrive
        check_requirements()
    simulator_config = {
        **with_spawn_lane(config, random_lane_num),
        "map_config": config.get("map_config", {}) | block_options(maps.maps[0]),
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
    main = observation or env_name
    observers = [observer if observer and not observation else _observer(main, "observation")]
    observers += [
        _observer(it, "extra_observations") for it in dict.fromkeys(extra_observations) if it != main
    ]
    for each in observers:
        if isinstance(each, StateObservation):
            each.follow(config)
    splits = {
        "train": range(first_scenario, first_scenario + num_scenarios)
        if scenarios is None
        else list(scenarios),
        "validation": range(first_validation_scenario, first_validation_scenario + num_validation_scenarios),
        "test": range(first_test_scenario, first_test_scenario + num_test_scenarios),
    }
    _refuse_overlap(splits)
    values = action_delay_s, action_noise, observation_noise, missed_car_share, engine_factor, brake_factor
    scored = {name: (each, each) for name, each in zip(get_args(Name), values, strict=True)}
    perturbations = {"train": scored | dict(training_ranges or {}), "validation": scored, "test": scored}
    check_ranges(scored, "suite_metadrive.load.action_delay_s")
    check_ranges(perturbations["train"], "suite_metadrive.load.training_ranges")
    if main == "State" and any(changes(each, "missed_car_share") for each in perturbations.values()):
        raise UserError(
            "MetaDrive's own lidar cannot miss a car. Use 'Objects', or remove missed_car_share.",
            "suite_metadrive.load.missed_car_share",
        )
    slow = slow_options(config)
    task = MetaDriveTask(
        simulator_config,
        splits,
        maps,
        observers,
        Actions(action_grid, multi_discrete, brake_exponent, half_steering_speed_m_per_s),
        [*(cost() for cost in COSTS), *extra_reward_terms],
        not (stock_stepping or slow),
        action_repeat,
        render_mode,
        comfort_follows_difficulty,
        perturbations,
    )
    for name, term in task.reward_terms.items():
        if getattr(term, "works_on_arrays", False):
            try_term(term, name, "suite_metadrive.load.extra_reward_terms", size=1)
    if slow and not stock_stepping:
        task.metadata["warnings"] = [
            *task.metadata.get("warnings", ()),
            f"only MetaDrive's own stepping follows {', '.join(slow)}, so it takes the place of ours, "
            "which is five times as fast. suite_metadrive.load.stock_stepping = True says that you know.",
        ]
    task.metadata |= {"creeping_remedy": _CREEPING_REMEDY, "task_name": "MetaDrive"}
    task.metadata |= {"test_scenarios": splits["test"], "scenarios_setting": "suite_metadrive.load.scenarios"}
    task.metadata["fast_simulator"] = functools.partial(_twin_for_tests, task, config)
    if twin:
        # The memory plan would sample pictures from MetaDrive, which a machine that trains may not have.
        task.metadata["picture_bytes"] = sum(
            each.stored_bytes for each in observers if isinstance(each, BirdEyeObservation)
        )
        task.metadata["check_evaluation"] = check_requirements
        instead = "train on MetaDrive itself with suite_metadrive.load.twin = None"
        task.metadata["batched_simulator"] = functools.partial(_make_twin, task, config, instead, twin)
    return task


def _observer(choice: str | SceneFunction, parameter: str) -> Observer:
    if isinstance(choice, str):
        return OBSERVATIONS[choice]()
    return SceneObservation(choice, f"suite_metadrive.load.{parameter}")


def _refuse_overlap(splits: Mapping[str, Sequence[int]]) -> None:
    ranges = {split: each for split, each in splits.items() if isinstance(each, range)}
    for lower, higher in itertools.pairwise(sorted(ranges, key=lambda split: ranges[split].start)):
        if (end := ranges[lower].stop) > ranges[higher].start:
            setting = f"suite_metadrive.load.first_{higher}_scenario".replace("_train", "")
            raise UserError(
                f"scenario {ranges[higher].start:,} would be both a {lower} and a {higher} scenario. "
                f"Raise {setting} to {end:,}, or have fewer {lower} scenarios.",
                setting,
            )
    if "train" not in ranges:
        if not splits["train"]:
            raise UserError("the list of scenarios is empty. Add one.", "suite_metadrive.load.scenarios")
        for number, split in itertools.product(splits["train"], ranges):
            if number in ranges[split]:
                raise UserError(
                    f"{number:,} is a {split} scenario, which training must not see. Take it off the list. "
                    "For failures to train on, evaluate with "
                    "--gin_param suite_metadrive.load.first_test_scenario=10000, say.",
                    "suite_metadrive.load.scenarios",
                )


def _make_twin(
    task: MetaDriveTask, config: Mapping[str, Any], instead: str, *arguments: Any
) -> "TwinSimulator":
    """`instead` is what to do about a setting that it cannot follow, and `arguments` are the simulator's."""
    if option := option_beyond_the_twin(config):
        raise UserError(
            f"the twin cannot follow MetaDrive's option '{option}'. Remove it, or {instead}.",
            "suite_metadrive.load.config",
        )
    for name, term in task.reward_terms.items():
        if not getattr(term, "works_on_arrays", False):
            raise UserError(
                f"the twin cannot follow the reward term '{name}', which may read MetaDrive's objects. "
                f"Write it with NumPy and mark it @envs.metadrive.array_term, or {instead}.",
                "suite_metadrive.load.extra_reward_terms",
            )
    from envs.metadrive.twin.simulator import TwinSimulator  # only a run that uses numba pays for its import

    return TwinSimulator(task, *arguments)


def _twin_for_tests(
    task: MetaDriveTask, config: Mapping[str, Any], seeds: Sequence[int], driver: str | None
) -> "TwinSimulator":
    tests, settings = task.scenarios["test"], MetaDriveTwin.as_scored()
    scenarios = [tests[seed % len(tests)] for seed in seeds]
    return _make_twin(task, config, "leave out --fast", settings, scenarios, seeds[0], driver == "IDM", True)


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
    observer = OBSERVATIONS[env_name](
        **{name: settings.pop(name) for name in of_observation.keys() & settings.keys()}
    )
    return load(env_name, render_mode=render_mode, observer=observer, **settings)


def make_vec(
    env_name: str,
    num_envs: int = 1,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    num_threads: int | None = None,
    twin: MetaDriveTwin | None = None,
    **settings: Any,
) -> VectorEnv:
    """Build the twin for `gymnasium.make_vec`. `settings` are those of `make`."""
    from envs.sim.vector_env import SimulatorVectorEnv

    twin = twin or MetaDriveTwin.as_scored()
    task = make(env_name, twin=twin, **settings)
    instead = "use MetaDrive itself with vectorization_mode='async'"
    simulator = _make_twin(task, check_config(settings.get("config") or {}), instead, twin)
    return SimulatorVectorEnv(simulator, task, num_envs, autoreset_mode, num_threads)
