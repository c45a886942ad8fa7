"""`suite_scenarios.load`: driving on real roads, and in recorded traffic."""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import gin
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from envs.scenarios.env import ScenarioWorld, scenes_of
from envs.scenarios.library import SETTING, Entry, find_scenes
from envs.scenarios.settings import AS_SCORED, ScenarioTraining, Settings
from envs.scenarios.splits import SplitBy, split_scenes
from envs.sim.actions import Actions
from envs.sim.observations import BirdEyeObservation, ObjectsObservation, Observer, joined_space
from envs.sim.state import State
from framework.collect.seeding import Split
from framework.core.annotations import Fraction, Positive, Range, Scored, builds
from framework.core.errors import UserError, suggest
from framework.core.spaces import Arrays

_OBSERVATIONS: dict[str, type[Observer]] = {"Objects": ObjectsObservation, "BirdEye": BirdEyeObservation}
_MOST_NAMED = 5  # skipped files


class SignsObservation:
    """The speed limit, and the nearness of the next green, yellow and red light on the route."""

    trail_steps = 0

    def __init__(self) -> None:
        self.space: Space = Dict({"signs": Box(-np.inf, np.inf, (8,))})

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        from envs.scenarios.signs import observe_signs

        observe_signs(state, rows, out["signs"])


@gin.configurable(module="suite_scenarios", denylist=["env_name", "render_mode", "fast"])
@builds(BirdEyeObservation, ObjectsObservation)
def load(
    env_name: str = "Objects",
    source: Scored[str | Sequence[str]] = gin.REQUIRED,
    num_agents: Scored[Annotated[int, Range(1, 1000)]] = 40,
    district_m: Scored[Annotated[float, Range(100, 5000)]] = 300.0,
    num_recorded_agents: Scored[Annotated[int, Range(1, 1000)]] = 1,
    others: Scored[Literal["replay", "IDM"]] = "replay",
    split_by: Scored[SplitBy] = None,
    validation_share: Scored[Fraction] = 0.1,
    test_share: Scored[Fraction] = 0.2,
    test_places: Scored[Sequence[str]] = (),
    action_repeat: Annotated[int, Range(1, 10)] = 2,
    brake_exponent: Annotated[float, Range(1, 10)] = 3.0,
    half_steering_speed_m_per_s: Positive | None = 6.0,
    training: ScenarioTraining | None = None,
    render_mode: Literal["rgb_array"] | None = None,
    fast: bool = False,
) -> ScenarioWorld:
    """Make a PettingZoo parallel environment of the source's scenes. docs/scenarios.md has the settings.

    Args:
        env_name: the observation, 'Objects' or 'BirdEye'.
        fast: play the recordings of the test split in our simulator too, and not in MetaDrive.
    """
    if env_name not in _OBSERVATIONS:
        raise UserError(f"there is no observation '{env_name}'. {suggest(env_name, _OBSERVATIONS)}")
    if not source:
        raise UserError("the source is empty. Give a file or a folder.", SETTING)
    sources = list(source) if isinstance(source, list | tuple) else [source]
    scenes, skipped = find_scenes(list(map(str, sources)), district_m)
    splits = split_scenes(scenes, split_by, validation_share, test_share, test_places)
    if split_by == "place":
        _check_places(scenes, bool(splits["test"]) or not test_share)
    observers = [_OBSERVATIONS[env_name](), SignsObservation()]
    settings = Settings(
        observers,
        joined_space([each.space for each in observers], SETTING),
        Actions(None, False, brake_exponent, half_steering_speed_m_per_s),
        action_repeat,
        num_agents,
        num_recorded_agents,
        max(num_recorded_agents if each.num_tracks else num_agents for each in scenes),
        others == "IDM",
    )
    env = ScenarioWorld(settings, splits, not fast, render_mode)
    shared = sorted({each.file.name for each in set(splits["train"]) & set(splits["test"])})
    env.metadata |= {
        "batched_simulator": functools.partial(_make_simulator, settings, splits, training or AS_SCORED),
        "fast_world": functools.partial(ScenarioWorld, settings, splits, False, render_mode),
        "has_difficulty": True,
        "picture_bytes": getattr(observers[0], "stored_bytes", None),
        "task_name": "scenarios",
        "warnings": _warnings(skipped, shared),
    }
    if not all(each.num_tracks for each in splits["test"]):
        env.metadata["scoring_simulator"] = "our simulator, as a bare map has no other"
    return env


def _check_places(scenes: Sequence[Entry], has_tests: bool) -> None:
    setting = "suite_scenarios.load.split_by"
    if nameless := next((each for each in scenes if not each.place), None):
        raise UserError(f"{nameless.file} does not say where it was recorded. Split by 'file'.", setting)
    if not has_tests:
        places = ", ".join(sorted({each.place for each in scenes})[:_MOST_NAMED])
        raise UserError(
            f"no place falls in the test split. Name some in suite_scenarios.load.test_places: {places}.",
            setting,
        )


def _warnings(skipped: Sequence[str], shared: Sequence[str]) -> list[str]:
    warnings = []
    if skipped:
        lines = [*skipped[:_MOST_NAMED], *["…"] * (len(skipped) > _MOST_NAMED)]
        warnings.append("\n  ".join([f"{len(skipped):,} of the source's files cannot be used:", *lines]))
    if shared:
        warnings.append(
            f"{', '.join(shared[:_MOST_NAMED])} is too small to hold districts out, so its test episodes "
            "have new traffic on the roads of training. For unseen roads, give a larger map or lower "
            "suite_scenarios.load.district_m."
        )
    return warnings


def _make_simulator(
    settings: Settings, splits: Mapping[Split, Sequence[Entry]], training: ScenarioTraining
) -> Any:
    from envs.scenarios.simulator import ScenarioSimulator  # only a run that uses numba pays for its import

    return ScenarioSimulator(settings, scenes_of(splits, "train"), training)
