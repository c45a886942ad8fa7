"""Scores a run's policy on test episodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from framework import configurables, load_policy  # noqa: F401
from framework.collect.environment import create_environment
from framework.collect.seeding import evaluation_seeds
from framework.config.conf import check_conf
from framework.config.registry import recording_calls
from framework.config.syntax import read_statements
from framework.config.usage import find_usage
from framework.errors import UserError
from framework.experiments.episodes import run_episodes
from framework.monitor.averages import average_episodes
from framework.training.run_folder import CONFIG_FILE

MAX_EPISODES = 1_000_000


def score_run(
    root_dir: Path, num_episodes: int, seed: int = 0, gin_params: Sequence[str] = ()
) -> dict[str, Any]:
    """The scores on test episodes `seed`, `seed + 1` and so on. `gin_params` change the environment."""
    if not 1 <= num_episodes <= MAX_EPISODES:
        raise UserError(f"--num_episodes must be from 1 to {MAX_EPISODES:,}, not {num_episodes}.")
    if seed < 0:
        raise UserError(f"--seed must be 0 or more, not {seed}.")
    policy = load_policy(root_dir)
    conf = check_conf(read_statements(root_dir / CONFIG_FILE, gin_params), roots=("create_environment",))
    with conf.applied():
        with recording_calls() as calls:
            environments = create_environment()
        usage = find_usage(conf, calls)
        for binding in usage.unused + usage.displaced:
            if binding.where.startswith("--gin_param"):
                raise binding.error(
                    f"{binding.key} does not affect the environment, and a policy is fixed. Remove it."
                )
        spaces = environments.spaces
        if (spaces.observation, spaces.action) != (policy.observation_space, policy.action_space):
            raise UserError(
                f"the policy maps {policy.observation_space} to {policy.action_space}, but the environment "
                f"now has {spaces.observation} and {spaces.action}. Undo the change that altered them."
            )
        torch.set_num_threads(1)  # one observation at a time gains nothing from more
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_interactive) as progress:
            task = progress.add_task("Evaluating", total=num_episodes)
            seeds = evaluation_seeds("test", num_episodes, seed)
            episodes = run_episodes(policy, environments, seeds, lambda: progress.advance(task))

    averages = average_episodes(episodes)
    scores = {
        "episodes": num_episodes,
        "mean_return": averages.pop("average_return"),
        "mean_length": averages.pop("average_episode_length"),
    }
    scores |= {name: value for name, value in averages.items() if name not in scores}
    return scores | {"returns": [episode.total_reward for episode in episodes]}


def format_scores(scores: dict[str, Any]) -> str:
    lines = [f"Greedy policy, {scores['episodes']} test episodes"]
    for name, value in scores.items():
        if isinstance(value, float):
            shown = f"{value:.0%}" if name.endswith("_rate") else f"{value:,.2f}"
            lines.append(f"  {name:<24}{shown:>10}")
    return "\n".join(lines)
