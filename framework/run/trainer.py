"""The training loop: collect, update, log, checkpoint. It never asks which algorithm it holds."""

import contextlib
import gc
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.collect.episode import Episode
from framework.config.registry import isolated_gin
from framework.core import devices, ranks
from framework.core.console import warn
from framework.core.errors import NonFiniteError, NonFiniteStepError
from framework.core.imports import trust_imported
from framework.core.random_streams import random_state, random_streams_kept, set_random_state
from framework.core.run_files import STAGE_FOLDERS
from framework.core.threads import torch_threads
from framework.data.rollout import Rollout
from framework.data.signals import ADVICE, NEXT_STATE_KEY, PRESENT, STATE_KEY
from framework.monitor.health import Finding
from framework.monitor.metrics_file import read_last_metrics
from framework.monitor.monitor import Monitor
from framework.monitor.null_monitor import NullMonitor
from framework.run.checkpoints import latest_iteration, load_latest_checkpoint, save_checkpoint
from framework.run.experience import Experience, LiveExperience, RecordedExperience
from framework.run.experiment import Experiment, Stage, build_strictly
from framework.run.memory_plan import Plan, checked_plan
from framework.run.rank_sync import share_iteration, start_alike
from framework.run.run_folder import open_run_folder, unfinished_stages, write_record
from framework.run.signals import GRACE_SECONDS, StopSignals
from framework.run.sources import open_teacher, take_sources
from framework.run.validation import Validation
from framework.training.algorithm import LearnsFromDatasets
from framework.training.allocator import reuse_freed_memory, share_one_heap
from framework.training.logger import Logger
from framework.training.policy import Policy
from framework.training.policy_file import write_policy
from framework.training.run_state import RunState

_SAVE_INTERVAL_SECONDS = 600
_MIN_SAVE_INTERVAL_SECONDS = 30  # before an update that an interruption would not wait for
_MIN_EPISODES_AVERAGED = 10


@devices.reporting_a_full_gpu()
def train(experiment: Experiment, root_dir: Path, pause_iteration: int | None = None) -> None:
    """Train the run's stages, then the run until its end or the pause. Each goes on from its checkpoint."""
    with _opened(experiment, root_dir) as (plan, lines):
        for stage in unfinished_stages(experiment, root_dir):
            _train_stage(stage, root_dir)
            gc.collect()  # its buffers, which the memory plan does not expect beside the next one's
        _train_one(experiment, root_dir, root_dir / STAGE_FOLDERS["teacher"], plan, lines, pause_iteration)


def _train_stage(stage: Stage, root_dir: Path) -> None:
    if ranks.is_leader():
        print(f"First {stage.experiment.name} trains, as {stage.purpose}.")
    with isolated_gin(), random_streams_kept(device := stage.experiment.algorithm.device):
        # Built anew, as that seeds the random streams, so the stage trains as it would alone.
        fresh = build_strictly(stage.experiment.name, stage.experiment.statements, device)
        with _opened(fresh, root_dir / stage.folder) as opened:
            _train_one(fresh, root_dir / stage.folder, root_dir / stage.teacher_folder, *opened)


@contextlib.contextmanager
def _opened(experiment: Experiment, root_dir: Path) -> Iterator[tuple[Plan, list[str]]]:
    """Check that the run fits, apply its conf and lock its folder. Yield its plan and lines to show."""
    if ranks.is_leader():
        for warning in experiment.warnings:
            warn(warning)
    ranks.set_timeout(experiment.config.rank_timeout_seconds)
    with ranks.failing_together():
        plan = checked_plan(experiment, root_dir)
    reuse_freed_memory()
    with experiment.conf.applied(), open_run_folder(root_dir, experiment) as lines:
        trust_imported(experiment.conf.imports)
        yield plan, lines


def _train_one(
    experiment: Experiment,
    root_dir: Path,
    teacher_dir: Path,
    plan: Plan,
    source_lines: list[str],
    pause_iteration: int | None = None,
) -> None:
    """Train one run whose stages are done. `teacher_dir` is where a teacher that is a stage has trained."""
    if experiment.stages:  # each has set its own
        ranks.set_timeout(experiment.config.rank_timeout_seconds)
    with contextlib.ExitStack() as stack:
        if not latest_iteration(root_dir):
            with ranks.failing_together():
                source_lines += take_sources(experiment, root_dir, teacher_dir) if ranks.is_leader() else []
        if experiment.environments.has_workers:  # so no simulator has threads here
            share_one_heap()
        stack.enter_context(torch_threads(experiment.num_threads))
        stack.enter_context(devices.tf32(experiment.config.tf32, experiment.algorithm.device))
        checkpoint = load_latest_checkpoint(root_dir, experiment.algorithm, warn)
        if not checkpoint:
            start_alike(experiment.algorithm)
        with ranks.failing_together():
            if checkpoint and ranks.is_leader():
                write_record(root_dir, experiment)
        state, saved = checkpoint or (RunState([0] * experiment.environments.size), {})
        monitor = (
            Monitor(root_dir, experiment, state, saved.get("monitor"), plan.start_up_bytes)
            if ranks.is_leader()
            else NullMonitor()
        )
        stack.callback(monitor.close)
        for line in [*experiment.outline(root_dir), *source_lines, *plan.lines()]:
            monitor.say(line)
        signals = stack.enter_context(StopSignals())
        _Run(experiment, root_dir, state, pause_iteration, monitor, signals).finish(saved)


class _Run:
    def __init__(
        self,
        experiment: Experiment,
        root_dir: Path,
        state: RunState,
        pause_iteration: int | None,
        monitor: Monitor | NullMonitor,
        signals: StopSignals,
    ) -> None:
        self._experiment, self._config, self._algorithm = experiment, experiment.config, experiment.algorithm
        self._root_dir, self._state, self._monitor, self._signals = root_dir, state, monitor, signals
        self._algorithm.env_steps = state.env_steps
        self._saved_iteration, self._saved_at = state.iteration, time.monotonic()
        self._clock_origin = time.monotonic() - state.wall_seconds
        self._is_between_iterations = True
        self._validation, self._pause_iteration = Validation(experiment, root_dir), pause_iteration

    @property
    def _last_iteration(self) -> int:
        return self._experiment.end_iteration(self._state, self._pause_iteration)

    def finish(self, saved: dict[str, Any]) -> None:
        """Train to the end or the pause. `saved` is the checkpoint less the algorithm and run state."""
        state, say = self._state, self._monitor.say
        if state.iteration:
            self._write_policy()  # in case the run was killed between its checkpoint and its policy file
            say(f"Going on from the checkpoint of iteration {state.iteration:,}.")
        if state.iteration < self._last_iteration:
            with self._open_experience(saved) as self._experience:
                if saved:  # last, as environments may have drawn from them
                    set_random_state(saved, self._algorithm.device)
                self._loop()
        elif state.iteration == self._last_iteration and self._config.evaluate:
            self._make_up_for_evaluation()
        if state.iteration < self._experiment.end_iteration(state):
            say(f"Paused after {state.env_steps:,} steps.")
            return
        limit = "iterations" if self._config.num_iterations == self._last_iteration else "env_steps"
        say(f"Done after {state.env_steps:,} steps, having reached TrainerConfig.num_{limit}.")
        self._monitor.recall_findings()
        say(f"The policy is in {self._root_dir}")

    def _make_up_for_evaluation(self) -> None:
        """Run the final evaluation if it is missing, because it failed or was switched off."""
        if not ranks.gather("eval_average_return" in read_last_metrics(self._root_dir))[0]:
            self._validation.run(self._state.iteration, logger := Logger())
            self._monitor.add_evaluation(self._state, logger)

    @contextlib.contextmanager
    def _open_experience(self, saved: dict[str, Any]) -> Iterator[Experience]:
        experiment, monitor, before_step = self._experiment, self._monitor, self._signals.raise_held
        if experiment.dataset:
            yield RecordedExperience(experiment, experiment.dataset, before_step)
            return
        with ranks.failing_together():
            teacher = open_teacher(experiment, self._root_dir)
        trainers_own = *ADVICE, STATE_KEY, NEXT_STATE_KEY, PRESENT
        info_keys = [each for each in self._algorithm.needs.signals if each not in trainers_own]
        environments = replace(experiment.environments, info_keys=info_keys)
        if experiment.advisor:
            environments = environments.advised_by(experiment.advisor)
        with environments.for_training(monitor.show_phase) as envs:
            yield LiveExperience(experiment, envs, teacher, self._state, saved, monitor.warn, before_step)

    def _loop(self) -> None:
        iteration = self._state.iteration
        try:
            # Ranks can save only if they stop at the same point, so they heed a signal in collection alone.
            with self._signals.held() if ranks.count() > 1 else contextlib.nullcontext():
                while (iteration := iteration + 1) <= self._last_iteration:
                    self._iterate()
        except BaseException as error:
            is_sound = self._is_between_iterations and ranks.is_shared(error) and not self._signals.is_urgent
            if isinstance(error, NonFiniteError):
                self._monitor.record(Finding("non_finite", *error.args), iteration)
                is_sound &= isinstance(error, NonFiniteStepError)  # or else the policy has diverged
            if is_sound and self._state.iteration > self._saved_iteration:
                with self._signals.held():
                    self._save(is_milestone=False)
            if self._saved_iteration:
                self._monitor.say(
                    f"Stopped. The same command goes on from iteration {self._saved_iteration:,}."
                )
            raise

    def _iterate(self) -> None:
        algorithm, state = self._algorithm, self._state
        logger = self._monitor.begin_iteration(state.iteration + 1)
        with ranks.failing_together():
            rollout, episodes = self._experience.gather(state, logger)
        rollout = rollout.counted()

        with self._signals.held():
            self._is_between_iterations, update_start = False, time.monotonic()
            self._experience.commit(state)
            algorithm.transformer.observe_rewards(rollout)
            algorithm.update(rollout, state.env_steps, logger)
            algorithm.transformer.observe_observations(rollout)
            episodes = share_iteration(algorithm, episodes, self._monitor)
            self._count(rollout, episodes)
            self._log_held_out(logger)
            was_slow = time.monotonic() - update_start > GRACE_SECONDS
            try:
                if self._validation.is_due(state.iteration, self._last_iteration):
                    self._validation.run(state.iteration, logger)
            except Exception:  # the update stands. An interrupted evaluation is redone with it instead.
                self._end_iteration(rollout, episodes, logger)
                raise
            self._end_iteration(rollout, episodes, logger)
            is_evaluation_next = self._validation.is_due(state.iteration + 1, self._last_iteration)
            self._save_if_due(is_long_next=was_slow or logger.next_update_is_long or is_evaluation_next)

    def _end_iteration(self, rollout: Rollout, episodes: list[Episode], logger: Logger) -> None:
        self._state.wall_seconds = time.monotonic() - self._clock_origin
        self._monitor.end_iteration(self._state, rollout, episodes, logger)
        # Taken now, as a stop may come when the next collection has drawn from them.
        self._random_state = random_state(self._algorithm.device)
        self._is_between_iterations = True

    def _log_held_out(self, logger: Logger) -> None:
        iteration, dataset = self._state.iteration, self._experiment.dataset
        if dataset and (
            iteration % self._config.summary_interval == 0 or iteration in (1, self._last_iteration)
        ):
            assert isinstance(self._algorithm, LearnsFromDatasets)
            self._algorithm.log_held_out(dataset.held_out, logger)

    def _count(self, rollout: Rollout, episodes: list[Episode]) -> None:
        state = self._state
        state.iteration += 1
        state.env_steps = self._algorithm.env_steps = state.env_steps + rollout.num_env_steps
        state.num_episodes += len(episodes)
        window = max(_MIN_EPISODES_AVERAGED, self._experiment.environments.total_size)
        state.recent_episodes = [*state.recent_episodes, *map(vars, episodes[-window:])][-window:]

    def _save_if_due(self, is_long_next: bool) -> None:
        iteration, last = self._state.iteration, self._experiment.end_iteration(self._state)
        count = self._config.num_checkpoints
        is_milestone = iteration * count // last > (iteration - 1) * count // last
        interval = _MIN_SAVE_INTERVAL_SECONDS if is_long_next else _SAVE_INTERVAL_SECONDS
        is_late = time.monotonic() - self._saved_at >= interval
        if is_milestone or iteration == self._last_iteration or any(ranks.gather(is_late)):
            self._save(is_milestone)

    def _save(self, is_milestone: bool) -> None:
        in_flight = self._experience.state_dict()
        rest = {"in_flight": in_flight, "monitor": self._monitor.state_dict(), **self._random_state}
        start = time.perf_counter()
        save_checkpoint(self._root_dir, self._algorithm, self._state, rest, is_milestone)
        self._saved_iteration, self._saved_at = self._state.iteration, time.monotonic()
        self._write_policy()
        seconds = time.perf_counter() - start
        self._monitor.say(f"Saved iteration {self._saved_iteration:,} in {seconds:.2f} s.", on_screen=False)

    def _write_policy(self) -> None:
        if ranks.is_leader():
            policy = Policy(self._algorithm, self._experiment.environments.spaces)
            write_policy(self._root_dir, policy, self._experiment.policy_conf.text())
