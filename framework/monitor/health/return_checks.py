"""Checks on the course of the return."""

import math
from dataclasses import dataclass

from framework.monitor.health.finding import Finding, Metrics, Streak
from framework.training.remedies import Remedies

_MIN_EPISODES = 30
_CLEAR_STANDARD_ERRORS = 4.0


@dataclass
class Block:
    """The count, mean and variance of the returns of consecutive episodes."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0
    iteration: int = 0  # in which its last episode ended

    def add(self, count: int, mean: float, deviation: float) -> None:
        self.count += count
        share, shift = count / self.count, mean - self.mean
        self.mean += share * shift
        self.variance = (1 - share) * (self.variance + share * shift * shift) + share * deviation * deviation

    def is_clearly_above(self, other: "Block") -> bool:
        error = math.sqrt(self.variance / self.count + other.variance / other.count)
        return self.mean - other.mean > _CLEAR_STANDARD_ERRORS * error and not _same(self.mean, other.mean)


class Returns:
    """Tracks the return in blocks of episodes. It reports nothing itself: other checks consult it."""

    def __init__(self, num_environments: int, solved_return: float | None) -> None:
        # Environments start together, so short and long episodes end in waves. A block spans two.
        self._block_size = max(_MIN_EPISODES, 2 * num_environments)
        self._solved_return = solved_return
        self.first: Block | None = None
        self.best: Block | None = None
        self.latest: Block | None = None
        self._open, self._num_episodes = Block(), 0
        self._difficulty: float | None = None

    def __call__(self, metrics: Metrics) -> None:
        count = int(metrics["num_episodes"]) - self._num_episodes
        self._num_episodes += count
        if (difficulty := metrics.get("curriculum/difficulty")) != self._difficulty:
            self._difficulty, self.best = difficulty, None  # an easier task's return is no yardstick
        if metrics.get("constraint/cost", 0) > metrics.get("constraint/limit", 0):
            self.best = None  # nor is a return that came at too high a cost
        if "health/return_mean" in metrics:
            self._open.add(count, metrics["health/return_mean"], metrics["health/return_std"])
        if self._open.count >= self._block_size:
            self.latest, self._open = self._open, Block()
            self.latest.iteration = int(metrics["iteration"])
            self.first = self.first or self.latest
            self.best = self.best if self.best and self.best.mean > self.latest.mean else self.latest

    def solves(self, level: float) -> bool:
        return self._solved_return is not None and level >= self._solved_return

    @property
    def is_solved(self) -> bool:
        return self.latest is not None and self.solves(self.latest.mean)

    @property
    def is_doing_well(self) -> bool:
        """Whether the task is solved or, with no solved return known, the return has clearly risen."""
        if self._solved_return is None and self.first and self.latest:
            return self.latest.is_clearly_above(self.first)
        return self.is_solved


class ConstantReturn:
    """Reports a long series of episodes with the same return, unless that looks like solving the task."""

    def __init__(self, returns: Returns, remedies: Remedies) -> None:
        self._returns, self._remedies, self._streak = returns, remedies, Streak()
        self._level: float | None = None
        self._highest, self._has_varied, self._has_one_action = -math.inf, False, False

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "health/top_greedy_action_share" in metrics:
            self._has_one_action = metrics["health/top_greedy_action_share"] == 1
        if "health/return_mean" not in metrics:
            return None
        level, highest = metrics["health/return_mean"], metrics["health/return_max"]
        holds = _same(level, highest) and (self._level is None or _same(level, self._level))
        self._level, self._highest = level, max(self._highest, highest)
        self._has_varied |= not holds
        streak = self._streak.update(holds, metrics)
        if streak.readings < 10 or streak.episodes < _MIN_EPISODES or self._returns.solves(level):
            return None
        # To have learnt to get the best return that it ever saw, each time, is what solving looks like.
        if self._has_varied and _same(level, self._highest) and not self._has_one_action:
            return None
        cause = "no episode has yet found a reward that depends on its actions."
        if self._has_varied or self._has_one_action:
            cause = "the policy does the same thing in every episode, and no longer tries others."
        return Finding(
            "constant_return",
            f"Each of the last {streak.episodes:,} episodes returned {level:,.6g}.",
            cause,
            f"{self._remedies.explore_more}, or reward partial progress. If that return solves the task, set "
            "HealthChecks.solved_return to it.",
        )


class ReturnCollapse:
    """Reports a return that rose clearly and then lost most of its gain."""

    def __init__(self, returns: Returns, remedies: Remedies) -> None:
        self._returns, self._remedies, self._streak = returns, remedies, Streak()

    def __call__(self, metrics: Metrics) -> Finding | None:
        first, best, latest = self._returns.first, self._returns.best, self._returns.latest
        if not (first and best and latest) or latest.iteration != metrics["iteration"]:
            return None
        has_lost_most = latest.mean - first.mean < 0.2 * (best.mean - first.mean)
        holds = has_lost_most and best.is_clearly_above(first) and best.is_clearly_above(latest)
        if self._streak.update(holds, metrics).readings < 3:
            return None
        return Finding(
            "return_collapse",
            f"The mean return rose from {first.mean:,.4g} to {best.mean:,.4g} at iteration "
            f"{best.iteration:,}, and has fallen back to {latest.mean:,.4g}.",
            "updates that were too large, or values that diverged, have undone what was learnt.",
            f"{self._remedies.learn_slower}. TrainerConfig.evaluate = True keeps a run's best policy.",
        )


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-12)
