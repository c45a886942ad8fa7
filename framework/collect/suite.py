"""What a suite declares about its environment. An environment gives each field as a key of its `metadata`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from framework.collect.batched import BatchedSimulator
from framework.core.run_files import ORIGINAL_SIMULATOR
from framework.core.spaces import ImageLayout


@dataclass(frozen=True)
class Suite:
    """An environment's `metadata`, typed. docs/extending.md explains the keys that a user may set."""

    # How it runs.
    batched_simulator: Callable[[], BatchedSimulator] | None = None
    # For --fast: takes consecutive test seeds and any driver. An ended row may go without a reset in it.
    fast_simulator: Callable[[Sequence[int], str | None], BatchedSimulator] | None = None
    fast_world: Callable[[], Any] | None = None  # the same for many agents, as a PettingZoo environment
    num_seats: int = 0  # the rows that a world of many agents fills, or 0 for a Gymnasium environment
    one_per_process: bool = False
    is_slow: bool = False
    preload_modules: Sequence[str] = ()
    environment_bytes: float = 20e3
    picture_bytes: float | None = None
    check_evaluation: Callable[[], None] = lambda: None
    warnings: Sequence[str] = ()

    # What its `reset` takes, and how its episodes end.
    has_splits: bool = False
    scenario_counts: Mapping[str, tuple[int, str]] = field(default_factory=dict)  # and the setting, by split
    test_scenarios: Sequence[int] = ()  # by number, if seed s starts the one at place s % their count
    scenarios_setting: str = ""  # which takes a list of such numbers to train on
    has_difficulty: bool = False
    drivers: Sequence[str] = ()
    has_time_limit: bool = False

    # What its observations and actions mean.
    image_layout: ImageLayout | None = None
    legends: Mapping[str, str] = field(default_factory=dict)  # what each entry holds, for videos
    vehicle_features: Sequence[str] = ()  # the columns of a table of vehicles
    more_entries: str = "Give the environment the teacher's entries too"  # the remedy where one lacks them
    action_names: Sequence[str] = ()
    constant_actions: Sequence[Any] | None = None

    # How it is judged and shown.
    task_name: str | None = None
    scoring_simulator: str = ORIGINAL_SIMULATOR  # another name where the task has no original
    solved_return: float | None = None
    creeping_m_per_s: float = 0.0
    creeping_remedy: str = "lower the penalties, or pay more for progress and for arriving."
    outcomes: Sequence[str] = ()  # the episode metrics of which each episode sets one
    step_seconds: float | None = None  # of simulated time, for a world's arrivals a minute
    metrics_group: str = "Environment"
    metric_units: Mapping[str, str] = field(default_factory=dict)
    render_modes: Sequence[str] = ()
    render_fps: float = 15

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Suite":
        """Read the keys that are fields. Gymnasium and the simulators keep others there too."""
        given = {each.name: env.metadata.get(each.name) for each in fields(cls)}
        if env.spec and env.spec.max_episode_steps:
            given["has_time_limit"] = True
        layer = env
        while isinstance(layer, OrderEnforcing | PassiveEnvChecker):
            layer = layer.env
        if isinstance(layer, gymnasium.Wrapper):  # a fast simulator would not follow its changes
            given["fast_simulator"] = None
        return cls(**{name: value for name, value in given.items() if value is not None})
