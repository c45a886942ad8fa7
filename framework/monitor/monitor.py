"""Sends each iteration's numbers to the metrics file, TensorBoard, callbacks and the progress display."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from framework.collect.averages import average_episodes
from framework.collect.episode import Episode
from framework.core.drawing import join
from framework.core.formatting import format_number
from framework.core.run_files import HEALTH_FILE, METRICS_FILE
from framework.data.rollout import Rollout
from framework.monitor.callbacks import CallbackList
from framework.monitor.event_files import cut_event_files, event_file_bytes
from framework.monitor.health.finding import Finding
from framework.monitor.health.health import Health
from framework.monitor.memory import MemoryGauge
from framework.monitor.metrics_file import append_metrics, cut_metrics, read_iterations, write_metrics
from framework.monitor.monitored_run import MonitoredRun
from framework.monitor.progress import Progress, Status, forecast
from framework.monitor.tensorboard import Summaries
from framework.networks.input_picture import draw_input
from framework.training.logger import Logger
from framework.training.run_state import RunState

_NUM_SAMPLE_OBSERVATIONS, _NUM_PICTURES_PER_RUN = 3, 10
_FORECAST_AFTER_SECONDS = 60  # by then the pace has settled


class Monitor:
    """Logs a run's iterations, shows its progress and runs its health checks."""

    def __init__(
        self,
        root_dir: Path,
        experiment: MonitoredRun,
        state: RunState,
        saved: Mapping[str, Any] | None,
        start_up_bytes: float = 0.0,
    ) -> None:
        """
        Args:
            saved: the `state_dict()` in the checkpoint that the run goes on from.
            start_up_bytes: how much the memory plan expects the trainer to grow, buffers aside.
        """
        self._root_dir, self._experiment, self._config = root_dir, experiment, experiment.config
        missing = cut_metrics(root_dir, state.iteration)
        cut_event_files(root_dir, saved["event_file_bytes"] if saved else {})
        self._health = Health(root_dir, experiment, state.iteration, start_up_bytes)
        self._suite_group = experiment.environments.suite.metrics_group
        self._summaries = Summaries(root_dir / "train", self._suite_group)
        self._eval_summaries = (
            Summaries(root_dir / "eval", self._suite_group) if self._config.evaluate else None
        )
        # Kept until the next summary, or a phase that runs between summaries would never be shown.
        self._unsummarized: dict[str, float] = {}
        self._next_picture_iteration = 0.0
        if saved:
            self._health.diagnostics.load_state_dict(saved["diagnostics"])
            self._unsummarized, self._next_picture_iteration = saved["unsummarized"], saved["next_picture"]

        self._first_iteration, self._started = state.iteration + 1, time.monotonic()
        self._first_env_steps, self._has_forecast = state.env_steps, False
        self._memory = MemoryGauge()
        self._status = Status(
            state.iteration,
            experiment.end_iteration(state),
            state.env_steps,
            difficulty=experiment.environments.difficulty_at(state.env_steps),
            initial_policy=self._config.initial_policy,
        )
        self._progress = Progress(root_dir, self._status, self._memory)
        self.say, self.warn = self._progress.say, self._progress.warn
        self._callbacks = CallbackList(experiment.logging.callbacks, self.warn)
        self._progress.start()
        if missing:
            self.warn(
                f"{root_dir / METRICS_FILE} has no line for {len(missing):,} of the iterations so far, the "
                f"first being {missing[0]:,}. The run goes on, and its curves have a gap there."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "diagnostics": self._health.diagnostics.state_dict(),
            "unsummarized": {tag: float(value) for tag, value in self._unsummarized.items()},
            "next_picture": self._next_picture_iteration,
            "event_file_bytes": event_file_bytes(self._root_dir),
        }

    def begin_iteration(self, iteration: int) -> Logger:
        if iteration == self._first_iteration:  # starting the workers says nothing of the speed
            self._callbacks.on_start(self._root_dir)
            self._started = time.monotonic()
        wants_actions = self._config.summarize_action_distributions and self._is_summarized(iteration)
        return Logger(self._config.debug_summaries, wants_actions, self.show_phase)

    def end_iteration(
        self, state: RunState, rollout: Rollout, episodes: Sequence[Episode], logger: Logger
    ) -> None:
        averages = average_episodes([Episode(**episode) for episode in state.recent_episodes])
        metrics = {"env_steps": state.env_steps, "num_episodes": state.num_episodes, **averages}
        self._show_iteration(state, averages, logger.deferred_seconds)
        scalars = logger.scalars | self._resources(logger)
        line = {"iteration": state.iteration, "wall_seconds": state.wall_seconds, **metrics}
        line |= _evaluation_metrics(logger)
        left = {"iterations_left": self._status.last_iteration - state.iteration}
        try:
            start = time.perf_counter()
            diagnostics, findings = self._health.examine(
                line | scalars | left, rollout, episodes, logger.warnings.append
            )
            scalars |= diagnostics | {"time/health_seconds": time.perf_counter() - start}
        finally:  # the iteration stands, even if it is interrupted here
            append_metrics(self._root_dir, line | scalars)
        self._callbacks.on_iteration(line | scalars)
        for warning in logger.warnings:
            self._progress.warn(warning)
        for finding in findings:
            if self.record(finding, state.iteration):
                self._progress.warn(f"iteration {state.iteration:,}: {finding}")

        self._unsummarized |= scalars
        if self._is_summarized(state.iteration):
            self._summaries.metrics(metrics, state.iteration, state.env_steps)
            self._summarize(state.iteration, rollout, logger)
        if logger.evaluation:
            self._show_evaluation(state, logger)
        if state.iteration == self._status.last_iteration:
            self._status.phase = "finished"
            self._progress.say_status()

    def add_evaluation(self, state: RunState, logger: Logger) -> None:
        """Add an evaluation's metrics to the last iteration, which was logged without them."""
        lines = {line["iteration"]: line for line in read_iterations(self._root_dir)}
        bare = {
            "iteration": state.iteration,
            "wall_seconds": state.wall_seconds,
            "env_steps": state.env_steps,
        }
        lines[state.iteration] = lines.get(state.iteration, bare) | _evaluation_metrics(logger)
        write_metrics(self._root_dir, lines.values())
        self._show_evaluation(state, logger)

    def record(self, finding: Finding, iteration: int) -> bool:
        """Put a finding into health.jsonl and TensorBoard, and say whether it was new."""
        env_steps = (
            self._status.env_steps
            + (iteration - self._status.iteration) * self._experiment.steps_per_iteration
        )
        if is_new := self._health.record(finding, iteration, env_steps):
            self._summaries.text(f"health/{finding.code}", str(finding), iteration)
            self._summaries.flush()
        return is_new

    def recall_findings(self) -> None:
        if count := len(self._health.codes):
            self.say(f"Health findings: {count}, in {self._root_dir / HEALTH_FILE}")

    def close(self) -> None:
        try:
            self._callbacks.on_end()
        finally:
            self._progress.close()
            for summaries in filter(None, (self._summaries, self._eval_summaries)):
                summaries.close()

    def _is_summarized(self, iteration: int) -> bool:
        interval = self._config.summary_interval
        return iteration < interval or iteration % interval == 0 or iteration == self._status.last_iteration

    def _summarize(self, iteration: int, rollout: Rollout, logger: Logger) -> None:
        self._summaries.scalars(self._unsummarized, iteration)
        self._unsummarized = {}
        self._summaries.histograms(logger.histograms, iteration)
        if logger.summarize_action_distributions:
            actions = (taken := rollout.of_agents(rollout.action)).reshape(len(taken), -1).unbind(1)
            self._summaries.histograms({f"action/{i}": each for i, each in enumerate(actions)}, iteration)
        if iteration >= self._next_picture_iteration:
            self._summarize_observations(iteration, rollout)
            self._next_picture_iteration = iteration + self._status.last_iteration / _NUM_PICTURES_PER_RUN
        if self._config.summarize_grads_and_vars:
            self._summaries.weights_and_gradients(self._experiment.algorithm, iteration)
        self._summaries.flush()

    def _summarize_observations(self, iteration: int, rollout: Rollout) -> None:
        """Log a picture of the first few environments' latest observations, as the network sees them."""
        rows = slice(None) if rollout.is_present is None else rollout.is_present[-1]
        frames = rollout.frames.read(index := rollout.frame_index[-1, rows][:_NUM_SAMPLE_OBSERVATIONS])
        with torch.no_grad():
            seen = self._experiment.algorithm.live_input(frames)
        picture = join([draw_input(seen, row) for row in range(len(index))], is_vertical=False)
        self._summaries.picture("observation/samples", picture, iteration)

    def _show_evaluation(self, state: RunState, logger: Logger) -> None:
        assert self._eval_summaries
        self._eval_summaries.metrics(logger.evaluation, state.iteration, state.env_steps)
        if logger.evaluation_gif:
            self._eval_summaries.gif("video/first_episode", logger.evaluation_gif, state.iteration)
        self._eval_summaries.flush()
        score = format_number(logger.evaluation["average_return"], 1)
        kept = ", kept as the best policy" if logger.is_best_policy else ""
        self.say(f"Evaluation at iteration {state.iteration:,}: return {score}{kept}")

    def _resources(self, logger: Logger) -> dict[str, float]:
        resources = {f"time/{phase}_seconds": seconds for phase, seconds in logger.phase_seconds.items()}
        resources["time/steps_per_second"] = self._status.steps_per_second or 0.0
        resources["memory/total_gb"] = self._memory.total_bytes / 1e9
        resources["memory/trainer_gb"] = self._memory.trainer_bytes / 1e9
        if self._experiment.environments.has_workers:
            resources["memory/largest_worker_gb"] = self._memory.largest_worker_bytes / 1e9
        if self._experiment.algorithm.device.type == "cuda":
            resources["memory/cuda_peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
        return resources

    def show_phase(self, phase: str, done: int, total: int) -> None:
        status = self._status
        status.phase = f"{phase} {done}/{total}" if total else phase
        if phase == "collect" and done and not status.counts_updates:
            self._show_pace((time.monotonic() - self._started) * total / done, self._started)

    def _show_iteration(
        self, state: RunState, averages: Mapping[str, float], deferred_seconds: float
    ) -> None:
        status, now = self._status, time.monotonic()
        seconds = now - self._started + deferred_seconds
        seconds_each = seconds / (state.iteration - self._first_iteration + 1)
        status.last_iteration = self._experiment.end_iteration(state)
        status.iteration, status.env_steps = state.iteration, state.env_steps
        status.counts_updates = True
        status.difficulty = self._experiment.environments.difficulty_at(state.env_steps)
        status.average_return = averages.get("average_return")
        self._show_pace(seconds_each, now)
        status.steps_per_second = (state.env_steps - self._first_env_steps) / seconds
        if not self._has_forecast and now - self._started >= _FORECAST_AFTER_SECONDS:
            self._has_forecast = True
            seconds_left = seconds_each * (status.last_iteration - state.iteration)
            if line := forecast(seconds_left, self._experiment.logging.quick_conf):
                self.say(line)

    def _show_pace(self, seconds_each: float, since: float) -> None:
        """Update the speed and the end time, if from `since` each iteration left takes `seconds_each`."""
        status = self._status
        status.steps_per_second = self._experiment.steps_per_iteration / seconds_each
        status.end_time = since + seconds_each * (status.last_iteration - status.iteration)


def _evaluation_metrics(logger: Logger) -> dict[str, float]:
    return {f"eval_{name}": each for name, each in logger.evaluation.items()}
