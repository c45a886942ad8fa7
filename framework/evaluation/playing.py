"""Plays a run's policy on test episodes, into a file or a window."""

import contextlib
import functools
from pathlib import Path

from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.core.console import progress_bar, warn
from framework.core.formatting import format_number
from framework.evaluation.rendering import render_episodes
from framework.evaluation.request import Evaluation
from framework.evaluation.video import show_window, write_video
from framework.training.policy import Policy


def play_policy(
    policy: Policy, environments: Environments, evaluation: Evaluation, video_file: Path | None
) -> list[str]:
    """Play the test episodes into `video_file`, or without one into a window. Return a line on each."""
    numbers = {seed: number for number, seed in enumerate(evaluation.episode_seeds, evaluation.seed)}
    actions = "sampled" if evaluation.is_sampled else "greedy"
    where = f", in {environments.scoring_simulator}" * evaluation.is_fast
    titles = {seed: f"seed {number}, {actions}{where}" for seed, number in numbers.items()}
    if not environments.render_mode:
        warn(f"{environments.name} has no render mode 'rgb_array', so the video shows no scene.")
    lines = []
    with progress_bar("Playing", evaluation.num_episodes) as advance:

        def note(episode: Episode) -> None:
            facts = f"return {format_number(episode.total_reward)}, length {episode.length:,}"
            lines.append(
                f"seed {numbers[episode.seed]}{where}: {', '.join(filter(None, [facts, episode.outcome]))}"
            )
            advance()

        frames = render_episodes(functools.partial(evaluation.actor, policy), environments, titles, note)
        with contextlib.closing(frames):
            if video_file:
                write_video(frames, environments.suite.render_fps, video_file)
            else:
                show_window(frames, environments.suite.render_fps, str(evaluation.root_dir))
    return lines
