"""Averages over episodes."""

import math
from collections.abc import Sequence
from statistics import fmean

from framework.collect.episode import Episode


def average_episodes(episodes: Sequence[Episode]) -> dict[str, float]:
    columns: dict[str, Sequence[float]] = {
        "average_return": [episode.total_reward for episode in episodes],
        "average_episode_length": [episode.length for episode in episodes],
        **metric_columns(episodes),
    }
    return {name: fmean(column) for name, column in columns.items() if episodes}


def metric_columns(episodes: Sequence[Episode]) -> dict[str, Sequence[float]]:
    """Return the episodes' metrics as columns: `<name>_rate` for bools and `mean_<name>` for numbers.

    A bool that an episode leaves out counts as False, and a missing cost as 0. Other missing numbers, and
    non-finite ones, are dropped.
    """
    columns: dict[str, Sequence[float]] = {}
    for name in dict.fromkeys(name for episode in episodes for name in episode.metrics):
        values = [episode.metrics[name] for episode in episodes if name in episode.metrics]
        if all(isinstance(value, bool) for value in values):
            columns[f"{name}_rate"] = [bool(episode.metrics.get(name)) for episode in episodes]
            continue
        if name == "cost":
            values = [episode.metrics.get(name, 0.0) for episode in episodes]
        if finite := [float(value) for value in values if math.isfinite(value)]:
            columns[f"mean_{name}"] = finite
    return columns
