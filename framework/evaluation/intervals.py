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
    count, total = sum(outcomes), len(outcomes)
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - margin if count else 0.0), (centre + margin if count < total else 1.0)
