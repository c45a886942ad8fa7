"""Where a run's rollouts come from: its environments, with any teacher's advice, or a dataset."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from framework.collect.collector import Collector, Decision, InFlight
from framework.collect.datasets import Dataset
from framework.collect.env_batch import EnvBatch
from framework.collect.episode import Episode
from framework.collect.failures import FailureLimit
from framework.core import ranks
from framework.core.spaces import leaf_spaces
from framework.core.threads import torch_threads
from framework.data.rollout import Rollout
from framework.data.signals import STATE_KEY
from framework.data.store import Tensors
from framework.run.experiment import Experiment
from framework.training.logger import Logger
from framework.training.run_state import RunState
from framework.training.teacher import Lesson, Teacher


class LiveExperience:
    """Collects in the environments. The algorithm gets only its own entries of the observation.

    Args:
        saved: the checkpoint that the run goes on from, or nothing.
        before_step: called where it is safe to stop.
    """

    def __init__(
        self,
        experiment: Experiment,
        envs: EnvBatch,
        teacher: Teacher | None,
        state: RunState,
        saved: Mapping[str, Any],
        warn: Callable[[str], None],
        before_step: Callable[[], None],
    ) -> None:
        self._experiment, self._before_step = experiment, before_step
        self._algorithm, self._environments = experiment.algorithm, experiment.environments
        self._keys = leaf_spaces(self._algorithm.spaces.observation)
        self._own_sizes = self._algorithm.transformer.stack_size, self._algorithm.needs.state_size
        self._lesson = lesson = teacher and Lesson(self._algorithm, teacher)
        stack_size, state_size = (lesson.stack_size, lesson.state_size) if lesson else self._own_sizes
        self._num_threads = experiment.num_collection_threads
        self._collector = Collector(
            envs,
            stack_size,
            experiment.config.random_seed,
            state.episodes_started,
            saved.get("in_flight"),
            FailureLimit(self._environments.max_failures, warn),
            self._algorithm.explores_row_by_row,
            self._environments.difficulty_at(state.env_steps),
            state_size,
            # A batched simulator restarts its own worlds.
            1 if self._environments.is_batched else self._environments.num_seats,
        )
        if saved and not saved["in_flight"]:
            warn(
                "the simulator cannot rebuild the checkpoint's episodes in flight. They count as truncated, "
                "and from here the run differs from an unbroken one."
            )

    def gather(self, state: RunState, logger: Logger) -> tuple[Rollout, list[Episode]]:
        """Return the next iteration's rollout, and the episodes that ended in it."""
        length = self._experiment.config.unroll_length
        if (difficulty := self._environments.difficulty_at(state.env_steps)) is not None:
            self._collector.set_difficulty(difficulty)
            logger.scalar("curriculum/difficulty", difficulty)
        with torch_threads(self._num_threads), logger.phase("collect", length) as advance:
            rollout, episodes = self._collector.collect(self._explore, length, advance)
        return rollout.only(self._keys, *self._own_sizes), episodes

    def commit(self, state: RunState) -> None:
        """Note that the run learns from the latest rollout, so that a checkpoint goes on after it."""
        self._in_flight: InFlight = self._collector.in_flight()
        state.episodes_started = self._collector.episodes_started

    def state_dict(self) -> dict[str, Any] | None:
        """Return the episodes in flight at the last `commit`, or None if they cannot go on."""
        can_go_on = not self._environments.is_batched or self._in_flight.simulator is not None
        return self._in_flight.state_dict() if can_go_on else None

    @torch.no_grad()
    def _explore(self, frames: Tensors) -> Decision:
        self._before_step()
        if self._lesson:
            return self._lesson.explore(frames)
        own = {key: each for key, each in frames.items() if key in self._keys or key == STATE_KEY}
        return self._algorithm.explore(self._algorithm.live_input(own))


class RecordedExperience:
    """Reads the dataset. Its place follows from the run's step count, so it has no state to save."""

    def __init__(self, experiment: Experiment, dataset: Dataset, before_step: Callable[[], None]) -> None:
        self._dataset, self._size, self._before_step = dataset, experiment.rollout_size, before_step

    def gather(self, state: RunState, logger: Logger) -> tuple[Rollout, list[Episode]]:
        self._before_step()
        with logger.phase("read", 1):
            rollout = self._dataset.read(state.env_steps + ranks.index() * self._size, self._size)
        logger.scalar("imitation/passes", (state.env_steps + rollout.num_env_steps) / self._dataset.num_steps)
        return rollout, []

    def commit(self, state: RunState) -> None: ...

    def state_dict(self) -> None: ...


Experience = LiveExperience | RecordedExperience
