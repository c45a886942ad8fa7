"""Evaluation during training, on validation episodes. It keeps the best policy."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from framework.collect.averages import average_episodes
from framework.collect.episode import Episode, of_agents
from framework.collect.failures import EnvFailure, FailureLimit
from framework.collect.seeding import evaluation_seeds
from framework.core import ranks
from framework.core.errors import RunError
from framework.evaluation.actors import MakeActor, PolicyActor
from framework.evaluation.episodes import run_episodes
from framework.evaluation.rendering import render_episodes
from framework.evaluation.video import write_video
from framework.run.experiment import Experiment
from framework.training.algorithm import require_finite
from framework.training.logger import Logger
from framework.training.policy import Policy
from framework.training.policy_file import best_validation_return, write_policy

_MAX_VIDEO_SECONDS = 30


class Validation:
    def __init__(self, experiment: Experiment, root_dir: Path) -> None:
        self._experiment, self._config, self._root_dir = experiment, experiment.config, root_dir
        self._seeds = evaluation_seeds("validation", self._config.num_eval_episodes)
        self._best_return = best_validation_return(root_dir) if self._config.evaluate else None
        self._has_video = self._config.summarize_eval_video

    def is_due(self, iteration: int, last_iteration: int) -> bool:
        return self._config.evaluate and (
            iteration % self._config.eval_interval == 0 or iteration == last_iteration
        )

    def run(self, iteration: int, logger: Logger) -> None:
        experiment = self._experiment
        require_finite(experiment.algorithm)
        policy = Policy(experiment.algorithm, experiment.scored_environments.spaces)
        make_actor = functools.partial(PolicyActor, policy, False)
        with ranks.failing_together():
            episodes = self._run_episodes(make_actor, self._seeds[ranks.index() :: ranks.count()], logger)
        logger.evaluation = average_episodes(
            of_agents(each for part in ranks.gather(episodes) for each in part)
        )
        with ranks.failing_together():
            if ranks.is_leader():
                self._keep_if_best(policy, logger)
                self._add_video(make_actor, iteration, logger)

    def _run_episodes(self, make_actor: MakeActor, seeds: list[int], logger: Logger) -> list[Episode]:
        environments = self._experiment.scored_environments
        failures = FailureLimit(environments.max_failures, logger.warnings.append)
        with logger.phase("evaluate", len(seeds)) as advance:
            while seeds:
                try:
                    return run_episodes(make_actor, environments, seeds, advance)
                except EnvFailure as failure:
                    if failure.raised:  # the same seed would raise again
                        raise
                    failures.note(failure, step=0)
        return []

    def _keep_if_best(self, policy: Policy, logger: Logger) -> None:
        score = logger.evaluation["average_return"]
        if self._best_return is None or score >= self._best_return:  # of two equals, the one trained longer
            write_policy(self._root_dir, policy, self._experiment.policy_conf.text(), validation_return=score)
            self._best_return, logger.is_best_policy = score, True

    def _add_video(self, make_actor: Callable[[int], PolicyActor], iteration: int, logger: Logger) -> None:
        if self._has_video:
            try:
                with logger.phase("video", 1):
                    logger.evaluation_gif = self._render_gif(make_actor, f"iteration {iteration:,}")
            except RunError as error:
                self._has_video = False
                logger.warnings.append(f"the run goes on without TrainerConfig.summarize_eval_video: {error}")

    def _render_gif(self, make_actor: Callable[[int], PolicyActor], title: str) -> bytes:
        environments = self._experiment.scored_environments
        frames = render_episodes(make_actor, environments, {self._seeds[0]: title})
        with contextlib.closing(frames), tempfile.TemporaryDirectory() as folder:
            rate, path = environments.suite.render_fps, Path(folder) / "video.gif"
            write_video(itertools.islice(frames, round(rate * _MAX_VIDEO_SECONDS)), rate, path)
            return path.read_bytes()
