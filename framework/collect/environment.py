"""`create_environment`: which environment a run uses, how many of it, and where they run."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import gin
import gymnasium
from gymnasium.envs.registration import EnvSpec

from framework.collect.advice import make_advised, with_advice
from framework.collect.batched import BatchedSimulator, OnProgress, SimulatorBatch
from framework.collect.env_batch import EnvBatch, LocalBatch, StepBuffers
from framework.collect.factory import call_loader, make_evaluation_env, make_training_env
from framework.collect.seeding import Split
from framework.collect.suite import Suite
from framework.collect.workers import WorkerBatch
from framework.collect.world_batch import local_batch
from framework.core import ranks
from framework.core.annotations import Fraction, NonNegativeInt, Operational, Range
from framework.core.console import phase_bars
from framework.core.errors import UserError, suggest
from framework.core.faults import collecting_faults
from framework.core.schedules import FAR_FUTURE_ENV_STEPS, Schedule, require_fraction, value_at
from framework.core.spaces import Spaces
from framework.core.threads import num_cores
from framework.data.hindsight import GoalRules
from framework.data.signals import PRESENT, UNLOGGED

MAX_ENVIRONMENTS = 65_536
MAX_WORKERS = 1_024
_MOST_FAST_EPISODES = 1_024  # at once


@dataclass(frozen=True)
class Environments:
    """A run's environments, described but not started."""

    name: str
    spaces: Spaces
    suite: Suite
    size: int  # rows, one for each environment or seat. Like `num_workers`, it counts this rank's only.
    num_workers: int
    timeout_seconds: float
    max_failures: int
    difficulty: float | Schedule | None
    advisor: str | None = None  # the suite's own driver whose next action each observation carries
    goal_rules: GoalRules | None = None  # if it is a goal environment
    faults: Sequence[UserError] = ()  # see `framework.core.faults`
    spec: EnvSpec | None = None
    task: Mapping[str, Any] | None = None  # its `describe_task`, where it was opened for scoring
    info_keys: Sequence[str] = ()  # the signals that training takes from each step's info
    fast_seeds: Sequence[int] = ()  # the test seeds, if they run in the suite's fast simulator

    @property
    def task_name(self) -> str:
        """What returns are compared within. A suite's names may differ in no more than the observation."""
        return self.suite.task_name or self.name

    @property
    def total_size(self) -> int:
        return self.size * ranks.count()

    @property
    def has_many_agents(self) -> bool:
        return self.suite.num_seats > 0

    @property
    def num_seats(self) -> int:
        """The rows that each environment fills."""
        return self.suite.num_seats or 1

    @property
    def count(self) -> int:
        """The number of this rank's environments."""
        return self.size // self.num_seats

    @property
    def is_batched(self) -> bool:
        """Whether training runs in a simulator that steps them all in one call, on `num_workers` threads."""
        return self.suite.batched_simulator is not None

    @functools.cached_property
    def simulator(self) -> BatchedSimulator | None:
        """The batched simulator that training runs in, or None. It is built on first use, and not started."""
        return self.suite.batched_simulator() if self.suite.batched_simulator else None

    @property
    def has_workers(self) -> bool:
        """Whether training steps the environments in worker processes."""
        return self.num_workers > 0 and not self.is_batched

    @property
    def placement(self) -> str:
        if self.is_batched:
            return "a batched simulator on " + (
                f"{self.num_workers} threads" if self.num_workers > 1 else "one thread"
            )
        return f"{self.num_workers} worker processes" if self.num_workers else "this process"

    @property
    def render_mode(self) -> str | None:
        """The render mode for videos, if any. 'rgb_array_list' also gives the frames between two actions."""
        return next(
            (mode for mode in ("rgb_array_list", "rgb_array") if mode in self.suite.render_modes), None
        )

    def advised_by(self, driver: str) -> "Environments":
        """Return these environments with that driver's next action as a further entry of each observation."""
        if self.has_many_agents:
            raise UserError(
                f"{self.name} has many agents, and {driver} can advise only one. Use a trained policy."
            )
        if driver not in (drivers := self.suite.drivers):
            advice = suggest(driver, drivers) or "Use a trained policy."
            raise UserError(f"{self.name} has no driver '{driver}'. {advice}")
        return replace(self, advisor=driver)

    def fast(self, seeds: Sequence[int]) -> "Environments":
        """Return these environments with the suite's fast simulator for scores and videos of these seeds."""
        if self.suite.fast_world:
            return replace(self, fast_seeds=seeds)
        if self.suite.fast_simulator is None:
            raise UserError(
                f"this run's {self.name} has no fast simulator, which serves MetaDrive's own tasks without "
                "wrappers or mixes. Leave out --fast."
            )
        suite = replace(self.suite, drivers=self.suite.fast_simulator(seeds, None).drivers)
        return replace(self, suite=suite, fast_seeds=seeds)

    @property
    def scoring_simulator(self) -> str:
        if self.fast_seeds and self.suite.fast_simulator:
            return self.suite.fast_simulator(self.fast_seeds, None).name
        if self.fast_seeds and self.suite.fast_world:
            return self.suite.fast_world().metadata["simulator"]
        return self.suite.scoring_simulator

    def difficulty_at(self, env_steps: int) -> float | None:
        if self.difficulty is None:
            return None
        if not 0 <= (difficulty := value_at(self.difficulty, env_steps)) <= 1:
            raise UserError(
                f"create_environment.difficulty must stay from 0 to 1, but its schedule gives {difficulty:g} "
                f"after {env_steps:,} steps. Change the schedule.",
                "create_environment.difficulty",
            )
        return difficulty

    @property
    def warnings(self) -> list[str]:
        start, end = (self.difficulty_at(env_steps) or 0 for env_steps in (0, FAR_FUTURE_ENV_STEPS))
        declared = [*self.suite.warnings, *(self.simulator.warnings if self.simulator else ())]
        if start <= end:
            return declared
        return [
            *declared,
            f"create_environment.difficulty falls from {start:g} to {end:g}, so training gets easier as it "
            "goes. For a curriculum, give its schedule start = 0 and end = 1.",
        ]

    def check_training(self) -> None:
        """Raise `UserError` for settings that evaluation allows but training cannot use."""
        if self.difficulty is not None:
            require_fraction(self.difficulty, "create_environment.difficulty")
            if not self.suite.has_difficulty:
                raise UserError(
                    f"{self.name} takes no difficulty. Remove create_environment.difficulty, or read the "
                    "reset option 'difficulty' in the environment and set its metadata['has_difficulty'].",
                    "create_environment.difficulty",
                )
        if self.simulator is not None:  # building it refuses what it cannot follow
            return
        if self.suite.one_per_process and max(1, self.num_workers) < self.count:
            raise UserError(
                f"{self.name} needs a process for each of its {self.count} environments. Remove "
                "create_environment.num_workers, or lower num_parallel_environments.",
                "create_environment.num_workers",
            )
        if self.num_workers > MAX_WORKERS:
            raise UserError(
                f"{self.name} needs a process for each environment, so use {MAX_WORKERS} at most, "
                f"not {self.count}.",
                "create_environment.num_parallel_environments",
            )

    def require_scenarios(self, split: Split, num_episodes: int, setting: str) -> None:
        """Raise `UserError` if the split has fewer scenarios than `num_episodes`.

        A repeated scenario would narrow a confidence interval and add no evidence.
        """
        count, count_setting = self.suite.scenario_counts.get(split, (num_episodes, ""))
        if not count:
            raise UserError(f"there are no {split} scenarios. Raise {count_setting}.", count_setting)
        if num_episodes > count:
            raise UserError(
                f"{setting} is {num_episodes:,}, but there are only {count:,} {split} scenarios. Lower it"
                + (f", or raise {count_setting}." if count_setting else "."),
                setting,
            )

    def for_training(
        self, on_progress: OnProgress = lambda *progress: None
    ) -> contextlib.AbstractContextManager[EnvBatch]:
        """Start the training environments. A batched simulator tells `on_progress` of a slow start."""
        if (simulator := self.simulator) is not None:
            simulator.start(self.size, max(1, self.num_workers), on_progress)
            extras = self.difficulty is not None, [*self._signal_keys, UNLOGGED], self.advisor
            return contextlib.closing(SimulatorBatch(simulator, self.name, self.spaces, self.size, *extras))
        make = functools.partial(make_training_env, self.difficulty is not None)
        if self.num_workers:
            return self._in_workers(make, self.count, self.num_workers)
        return self._in_process(make, self.count)

    def for_evaluation(
        self, num_episodes: int, driver: str | None = None
    ) -> contextlib.AbstractContextManager[EnvBatch]:
        """Start separate environments for evaluation, one to a process, so training's are undisturbed."""
        if self.fast_seeds and self.suite.fast_simulator:
            return self._in_fast_simulator(min(num_episodes, _MOST_FAST_EPISODES), driver)
        make = functools.partial(make_evaluation_env, driver, None, bool(self.fast_seeds))
        if not self.num_workers and not self.suite.one_per_process:
            return self._in_process(make, 1)
        size = min(num_episodes, _num_cores(), max(1, self.num_workers))
        return self._in_workers(make, size, size)

    def for_rendering(self) -> contextlib.AbstractContextManager[WorkerBatch | SimulatorBatch]:
        """Start one environment for videos. It gets a worker, as closing it shuts down a process's pygame."""
        if self.fast_seeds and self.suite.fast_simulator:
            return self._in_fast_simulator(1, None)
        make = functools.partial(make_evaluation_env, None, self.render_mode, bool(self.fast_seeds))
        return self._in_workers(make, 1, 1)

    @property
    def _signal_keys(self) -> list[str]:
        return [*self.info_keys, *[PRESENT] * self.has_many_agents]

    def _in_fast_simulator(self, size: int, driver: str | None) -> contextlib.closing[SimulatorBatch]:
        assert self.suite.fast_simulator
        simulator = self.suite.fast_simulator(self.fast_seeds, driver)
        with phase_bars() as on_progress:
            simulator.start(size, _num_cores(), on_progress)
        return contextlib.closing(SimulatorBatch(simulator, self.name, self.spaces, size))

    def _in_process(self, make: Callable[[], gymnasium.Env], count: int) -> contextlib.closing[LocalBatch]:
        (make, space), size = self._advised(make), count * self.num_seats
        return contextlib.closing(
            local_batch(make, range(size), StepBuffers.allocate(space, size, self._signal_keys))
        )

    def _in_workers(
        self, make: Callable[[], gymnasium.Env], count: int, num_workers: int
    ) -> contextlib.closing[WorkerBatch]:
        (make, space), size = self._advised(make), count * self.num_seats
        settings = self.suite.preload_modules, self.timeout_seconds, self._signal_keys, self.num_seats
        return contextlib.closing(WorkerBatch(make, space, size, num_workers, *settings))

    def _advised(
        self, make: Callable[[], gymnasium.Env]
    ) -> tuple[Callable[[], gymnasium.Env], gymnasium.Space]:
        """Return how to make an environment with any advisor's entry, and its observation space."""
        if self.advisor is None:
            return make, self.spaces.observation
        return functools.partial(make_advised, make, self.advisor), with_advice(
            self.spaces.observation, self.spaces.action
        )


@gin.configurable
def create_environment(
    env_name: str = gin.REQUIRED,
    env_load_fn: Callable[[str], gymnasium.Env] = gin.REQUIRED,
    num_parallel_environments: Annotated[int, Range(1, MAX_ENVIRONMENTS)] = 1,
    num_workers: Operational[Annotated[int, Range(0, MAX_WORKERS)] | None] = None,
    timeout_seconds: Operational[Annotated[float, Range(0, 1_000_000, exclusive=True)]] = 120.0,
    max_failures: Operational[NonNegativeInt] = 5,
    difficulty: Fraction | Schedule | None = None,
) -> Environments:
    """Describe the environments, after building one to learn its spaces.

    Args:
        env_load_fn: the suite, which turns `env_name` into an environment.
        num_parallel_environments: a world of many agents counts as one.
        num_workers: processes that share the environments; 0 steps them in the trainer. The default is 0,
            one for each core where the suite calls its simulator slow, or one for each environment where
            the simulator needs a process to itself. In a batched simulator they are threads, one a core.
        timeout_seconds: how long workers may stay silent before they are replaced.
        max_failures: lost workers and exceptions that training survives in 10,000 steps of each environment.
        difficulty: of training episodes, from 0 to 1; a schedule makes a curriculum. Evaluation ignores it.
    """
    try:
        with collecting_faults() as faults, contextlib.closing(call_loader(env_load_fn, env_name)) as env:
            suite, spec, goal_rules = Suite.of(env), env.spec, GoalRules.of(env)
            spaces = Spaces(env.observation_space, env.action_space, suite.image_layout)
        spaces.check(env_name)
    except UserError as error:
        raise UserError(error.message, error.setting or "create_environment.env_name") from None

    size, left_over = divmod(num_parallel_environments, ranks.count())
    if left_over:
        raise UserError(
            f"{ranks.count()} ranks cannot share {num_parallel_environments} environments equally. Make "
            f"create_environment.num_parallel_environments a multiple of {ranks.count()}.",
            "create_environment.num_parallel_environments",
        )
    if num_workers:
        num_workers = math.ceil(num_workers / ranks.count())
    elif num_workers is None:
        num_workers = _default_num_workers(suite, size)
    limits = min(num_workers, size), timeout_seconds, max_failures
    size *= suite.num_seats or 1
    return Environments(
        env_name, spaces, suite, size, *limits, difficulty, goal_rules=goal_rules, faults=faults, spec=spec
    )


def _default_num_workers(suite: Suite, size: int) -> int:
    if suite.one_per_process and not suite.batched_simulator:
        return size
    return _num_cores() if (suite.is_slow or suite.batched_simulator) and size > 1 else 0


def _num_cores() -> int:
    return max(1, num_cores() // ranks.count_on_machine())
