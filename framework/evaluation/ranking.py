"""Ranks settings by the interquartile mean of their seeds' scores, and says how far to trust the order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

# Of two equal settings, one has all its seeds above the other's 1 time in 10 with three seeds each, and 1
# time in 35 with four. A bootstrap interval of so few is just their range, so it knows no better.
MIN_SEEDS = 4

_NUM_RESAMPLES = 10_000


@dataclass(frozen=True)
class Standing:
    name: str
    scores: Sequence[float]
    mean: float  # the interquartile mean
    interval: tuple[float, float] | None


def interquartile_mean(scores: Sequence[float]) -> float:
    """Return the mean of the middle half. A score that straddles a quartile counts by its part inside."""
    return float(_interquartile_means(np.asarray(scores, float)))


def rank(scores_by_name: Mapping[str, Sequence[float]], lower_is_better: bool = False) -> list[Standing]:
    """Return the standings, best first and ties in the order given. Each name needs at least one score."""
    standings = [
        Standing(name, scores, interquartile_mean(scores), _bootstrap_interval(scores))
        for name, scores in scores_by_name.items()
    ]
    return sorted(standings, key=lambda standing: standing.mean if lower_is_better else -standing.mean)


def verdict(standings: Sequence[Standing]) -> str:
    """Return one sentence on whether the first of `rank`'s standings is really the best."""
    if not standings:
        return "There is no score to rank."
    first, *others = standings
    if not others:
        return f"Only {first.name} has a score, so there is nothing to compare."
    if (fewest := min(len(standing.scores) for standing in standings)) < MIN_SEEDS:
        seeds = "1 seed is" if fewest == 1 else f"{fewest} seeds are"
        return (
            f"{first.name} comes first, but {seeds} too few to tell that from luck: give each setting at "
            f"least {MIN_SEEDS}."
        )
    if num_rivals := sum(_overlap(first, other) for other in others):
        rivals = "1 other" if num_rivals == 1 else f"{num_rivals} others"
        return f"{first.name} comes first, but cannot be told from {rivals}: their 95% intervals overlap."
    side = "above" if first.mean > others[0].mean else "below"
    return f"{first.name} is clearly ahead: its 95% interval lies {side} every other."


def _interquartile_means(scores: np.ndarray) -> np.ndarray:
    """Return interquartile means along the last axis.

    With each score taken four times, the quartiles fall between whole entries.
    """
    count = scores.shape[-1]
    return np.sort(scores).repeat(4, axis=-1)[..., count : 3 * count].mean(axis=-1)


def _bootstrap_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Return the 95% percentile interval of the interquartile mean. It depends on the scores alone."""
    if len(scores) < 2:
        return None
    resamples = np.random.default_rng(0).choice(sorted(scores), (_NUM_RESAMPLES, len(scores)))
    low, high = np.percentile(_interquartile_means(resamples), [2.5, 97.5])
    return float(low), float(high)


def _overlap(better: Standing, worse: Standing) -> bool:
    assert better.interval and worse.interval
    return worse.interval[1] >= better.interval[0] and better.interval[1] >= worse.interval[0]
