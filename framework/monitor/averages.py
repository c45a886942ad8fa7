"""Averages over episodes."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from framework.collect.batch import Episode


def average_episodes(episodes: Iterable[Episode]) -> dict[str, float]:
    """Return, length, `<outcome>_rate` for each outcome and `mean_<measure>` for each measure."""
    values = defaultdict(list)
    for episode in episodes:
        values["average_return"].append(episode.total_reward)
        values["average_episode_length"].append(episode.length)
        for name, value in episode.metrics.items():
            values[f"{name}_rate" if isinstance(value, bool) else f"mean_{name}"].append(value)
    return {name: fmean(each) for name, each in values.items()}
