"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

Interval = tuple[float, float]

_Z = statistics.NormalDist().inv_cdf(0.975)


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Return Student's t interval for the mean, or None for fewer than two values."""
    if len(values) < 2:
        return None
    mean = statistics.fmean(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))
    return mean - margin, mean + margin


def rate_interval(outcomes: Sequence[float]) -> Interval:
    """Return Wilson's interval for a rate, which does not take 0 crashes in 20 episodes for certainty."""
    return _wilson(statistics.fmean(outcomes), len(outcomes))


def clustered_mean_interval(worlds: Sequence[Sequence[float]]) -> Interval | None:
    """Return the interval for the mean over all agents, where only the worlds are independent."""
    num_agents = sum(map(len, worlds))
    mean, mean_size = sum(map(sum, worlds)) / num_agents, num_agents / len(worlds)
    # The delta method for a ratio: each world's residual, for an agent, stands for that world.
    return mean_interval([mean + (sum(each) - mean * len(each)) / mean_size for each in worlds])


def clustered_rate_interval(worlds: Sequence[Sequence[float]]) -> Interval:
    """Return Wilson's interval for as many independent agents as would give the worlds' own scatter.

    That is at most the number of agents. Where a rate of 0 or 1 shows no scatter, it is that of the worlds.
    """
    num_agents = sum(map(len, worlds))
    rate = sum(map(sum, worlds)) / num_agents
    if rate in (0, 1) or not (interval := clustered_mean_interval(worlds)):
        return _wilson(rate, len(worlds))
    variance = rate * (1 - rate)
    return _wilson(rate, variance / max(((interval[1] - rate) / _Z) ** 2, variance / num_agents))


def _wilson(rate: float, total: float) -> Interval:
    centre = (rate * total + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * math.sqrt(rate * (1 - rate) * total + _Z**2 / 4) / (total + _Z**2)
    return (centre - margin if rate else 0.0), (centre + margin if rate < 1 else 1.0)
