"""Plays a run's policy on test episodes, into a file or a window."""

import contextlib
import functools
from pathlib import Path

from framework.cli import output_file, progress_bar, warn
from framework.collect.episode import Episode
from framework.errors import UserError
from framework.experiments.film import film, frames_per_second
from framework.experiments.trial import Trial, open_trial
from framework.experiments.video import show_window, write_video
from framework.monitor.numbers import format_number
from framework.screen import has_screen


def play_run(trial: Trial, record_file: Path | None) -> list[str]:
    """Returns a line on each episode."""
    if record_file is None and not has_screen():
        raise UserError("there is no screen for a window. Give --record_file drive.mp4, or drive.gif.")
    numbers = {seed: number for number, seed in enumerate(trial.episode_seeds, trial.seed)}
    titles = {seed: f"seed {n}, {'sampled' if trial.is_sampled else 'greedy'}" for seed, n in numbers.items()}
    lines = []
    with contextlib.ExitStack() as stack:
        partial = record_file and stack.enter_context(
            output_file(record_file, "--record_file", ".mp4", ".gif")
        )
        policy, environments = stack.enter_context(open_trial(trial))
        if not environments.render_mode:
            warn(f"{environments.name} has no render mode 'rgb_array', so the video shows no scene.")
        advance = stack.enter_context(progress_bar("Playing", trial.num_episodes))

        def note(episode: Episode) -> None:
            facts = f"return {format_number(episode.total_reward)}, length {episode.length:,}"
            lines.append(f"seed {numbers[episode.seed]}: {', '.join(filter(None, [facts, episode.outcome]))}")
            advance()

        frames = film(functools.partial(trial.actor, policy), environments, titles, note)
        stack.enter_context(contextlib.closing(frames))
        if partial:
            write_video(frames, frames_per_second(environments), partial)
        else:
            show_window(frames, frames_per_second(environments), str(trial.root_dir))
    return [*lines, f"Wrote {record_file}"] if record_file else lines
