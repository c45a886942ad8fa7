"""Evaluation during training, on validation episodes. It keeps the best policy."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from framework import ranks
from framework.collect.episode import Episode
from framework.collect.failures import Failures
from framework.collect.faults import Setback
from framework.collect.seeding import evaluation_seeds
from framework.errors import RunError
from framework.experiments.actors import MakeActor, PolicyActor
from framework.experiments.episodes import run_episodes
from framework.experiments.film import film, frames_per_second
from framework.experiments.video import write_video
from framework.monitor.averages import average_episodes
from framework.monitor.report import Report
from framework.training.experiment import Experiment
from framework.training.policy import Policy
from framework.training.policy_file import best_validation_return, write_policy

_MAX_VIDEO_SECONDS = 30


class Validation:
    def __init__(self, experiment: Experiment, root_dir: Path, end_iteration: int) -> None:
        self._experiment, self._config, self._root_dir = experiment, experiment.config, root_dir
        self._seeds = evaluation_seeds("validation", self._config.num_eval_episodes)
        self._best_return = best_validation_return(root_dir) if self._config.evaluate else None
        self._is_filmed, self._end_iteration = self._config.summarize_eval_video, end_iteration

    def is_due(self, iteration: int) -> bool:
        is_last = iteration == self._end_iteration
        return self._config.evaluate and (iteration % self._config.eval_interval == 0 or is_last)

    def run(self, iteration: int, report: Report) -> None:
        experiment = self._experiment
        experiment.algorithm.require_finite()
        environments, env_steps = experiment.environments, iteration * experiment.steps_per_iteration
        policy = Policy(experiment.algorithm, environments.spaces, env_steps)
        make_actor = functools.partial(PolicyActor, policy, False)
        with ranks.failing_together():
            episodes = self._run_episodes(make_actor, self._seeds[ranks.index() :: ranks.count()], report)
        report.evaluation = average_episodes([each for part in ranks.gather(episodes) for each in part])
        with ranks.failing_together():
            if ranks.is_leader():
                self._keep_if_best(policy, report)
                self._add_video(make_actor, iteration, report)

    def _run_episodes(self, make_actor: MakeActor, seeds: list[int], report: Report) -> list[Episode]:
        environments = self._experiment.environments
        failures = Failures(environments.max_failures, report.warnings.append)
        with report.phase("evaluate", len(seeds)) as advance:
            while seeds:
                try:
                    return run_episodes(make_actor, environments, seeds, advance)
                except Setback as setback:
                    if setback.raised:  # the same seed would raise again
                        raise
                    failures.note(setback, step=0)
        return []

    def _keep_if_best(self, policy: Policy, report: Report) -> None:
        score = report.evaluation["average_return"]
        if self._best_return is None or score >= self._best_return:  # of two equals, the one trained longer
            write_policy(self._root_dir, policy, self._experiment.policy_conf.text(), validation_return=score)
            self._best_return, report.is_best_policy = score, True

    def _add_video(self, make_actor: Callable[[int], PolicyActor], iteration: int, report: Report) -> None:
        if self._is_filmed:
            try:
                with report.phase("video", 1):
                    report.evaluation_gif = self._film(make_actor, f"iteration {iteration:,}")
            except RunError as error:
                self._is_filmed = False
                report.warnings.append(f"the run goes on without TrainerConfig.summarize_eval_video: {error}")

    def _film(self, make_actor: Callable[[int], PolicyActor], title: str) -> bytes:
        environments = self._experiment.environments
        frames = film(make_actor, environments, {self._seeds[0]: title})
        with contextlib.closing(frames), tempfile.TemporaryDirectory() as folder:
            rate, path = frames_per_second(environments), Path(folder) / "video.gif"
            write_video(itertools.islice(frames, round(rate * _MAX_VIDEO_SECONDS)), rate, path)
            return path.read_bytes()
