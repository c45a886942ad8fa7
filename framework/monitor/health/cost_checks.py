"""Checks on a run with a limit on its cost."""

import math
from collections import deque
from statistics import fmean

from framework.collect.episode import STANDING_M_PER_S
from framework.monitor.health.finding import Finding, Metrics, Streak
from framework.monitor.health.return_checks import Returns

_MIN_READINGS, _MIN_EPISODES = 20, 100
_LONG_READINGS = 100
_RATIO_MIDWAY, _RATIO_AT_THE_END = 1.5, 1.25  # of cost to limit. A slow multiplier may still catch up.


class NoCost:
    """Reports a constraint on an environment that has not given a cost."""

    def __init__(self) -> None:
        self._has_seen_one = False

    def __call__(self, metrics: Metrics) -> Finding | None:
        self._has_seen_one |= "mean_cost" in metrics
        if self._has_seen_one or "constraint/cost" not in metrics or metrics["num_episodes"] < _MIN_EPISODES:
            return None
        return Finding(
            "no_cost",
            f"No step of {metrics['num_episodes']:,.0f} episodes had a cost, so the limit does nothing.",
            "the environment does not put 'cost' into its info, or a batched simulator has no `costs`.",
            "return info['cost'] from each step, or remove the constraint.",
        )


class LimitOutOfReach:
    """Reports a cost that stays above its limit, and does not fall, under the largest multiplier."""

    def __init__(self) -> None:
        self._streak, self._first_cost = Streak(), math.inf

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "constraint/cost" not in metrics:
            return None
        cost, limit = metrics["constraint/cost"], metrics["constraint/limit"]
        is_stuck = metrics["constraint/saturation"] >= 1 and cost > max(limit, 0.9 * self._first_cost)
        if not is_stuck:
            self._first_cost = cost
        streak = self._streak.update(is_stuck, metrics)
        if streak.readings < _MIN_READINGS or streak.episodes < _MIN_EPISODES:
            return None
        return Finding(
            "limit_out_of_reach",
            f"The cost of an episode is {cost:,.3g}, above its limit of {limit:,.3g}, and for "
            f"{streak.episodes:,} episodes it has not fallen under the largest multiplier.",
            "no policy can meet the limit, or exploration noise alone costs more than it allows.",
            "raise CostConstraint.limit or its max_multiplier, or lower PPOLoss.entropy_regularization.",
        )


class LimitNotMet:
    """Reports a cost well above its limit that has long stopped falling, or that the run ends with."""

    def __init__(self) -> None:
        self._costs: deque[float] = deque(maxlen=2 * _LONG_READINGS)

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "constraint/cost" in metrics:
            self._costs.append(metrics["constraint/cost"])
        if len(self._costs) < _MIN_READINGS or metrics["num_episodes"] < _MIN_EPISODES:
            return None
        costs, limit = list(self._costs), metrics["constraint/limit"]
        earlier, later = costs[:_LONG_READINGS], costs[_LONG_READINGS:]
        has_stalled = len(later) == _LONG_READINGS and fmean(later) > 0.9 * fmean(earlier)
        has_stalled = has_stalled and fmean(later) > _RATIO_MIDWAY * limit
        cost, is_last = fmean(costs[-_MIN_READINGS:]), metrics.get("iterations_left") == 0
        if cost <= _RATIO_AT_THE_END * limit or not (has_stalled or is_last):
            return None
        setting = "max_multiplier" if metrics.get("constraint/saturation", 0) >= 1 else "integral_gain"
        return Finding(
            "limit_not_met",
            f"The cost of an episode {'stays' if has_stalled else 'ends'} at {cost:,.3g}, above its limit of "
            f"{limit:,.3g}. The multiplier is {metrics['constraint/multiplier']:.3g}.",
            "the multiplier is capped or rises too slowly for the run's length, or the limit is too strict.",
            f"raise CostConstraint.{setting}, train for longer, or raise CostConstraint.limit.",
        )


class MetByStandingStill:
    """Reports a limit that the policy came to meet by not moving, or by giving up all its return."""

    def __init__(self, returns: Returns) -> None:
        self._returns, self._streak, self._was_binding = returns, Streak(), False

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "constraint/cost" not in metrics:
            return None
        self._was_binding |= metrics["constraint/multiplier"] > 0
        is_met = metrics["constraint/cost"] <= metrics["constraint/limit"]
        streak = self._streak.update(self._was_binding and is_met and self._is_idle(metrics), metrics)
        if streak.readings < _MIN_READINGS or streak.episodes < _MIN_EPISODES:
            return None
        return Finding(
            "standing_still",
            f"The last {streak.episodes:,} episodes kept the limit on cost by doing next to nothing: they "
            f"returned {metrics['average_return']:,.3g}.",
            "the multiplier rose before the policy had learnt the task, and standing costs nothing.",
            "start from a policy trained without the constraint, with TrainerConfig.initial_policy, or "
            "lower CostConstraint.proportional_gain and integral_gain.",
        )

    def _is_idle(self, metrics: Metrics) -> bool:
        if "mean_speed" in metrics:
            return abs(metrics["mean_speed"]) < STANDING_M_PER_S
        best, latest = self._returns.best, self._returns.latest
        return bool(best and latest and abs(latest.mean) < 0.05 * best.mean)
