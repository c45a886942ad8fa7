"""Checks on the policy and on its updates."""

from gymnasium import Space
from gymnasium.spaces import Discrete

from framework.monitor.health.diagnostics import NEARLY
from framework.monitor.health.finding import Finding, Metrics, Streak
from framework.monitor.health.return_checks import Returns
from framework.training.remedies import Remedies

_NEARLY_ALWAYS = 0.96
_COLLAPSED_RANDOMNESS = 0.03
_LARGE_KL = 0.5
_VALUE_MARGIN, _NEW_NETWORK_VALUE = 2.0, 5.0


class ConstantAction:
    """Reports a policy that nearly always chooses the same action.

    With `is_greedy` it watches the greedy actions, which exploration hides, and waits longer to report.
    """

    def __init__(self, space: Space, returns: Returns, remedies: Remedies, is_greedy: bool) -> None:
        self._space, self._returns, self._remedies, self._is_greedy = space, returns, remedies, is_greedy
        self._streak, self._action = Streak(), 0.0

    def __call__(self, metrics: Metrics) -> Finding | None:
        tag = "health/top_greedy_action" if self._is_greedy else "health/top_action"
        if tag not in metrics:
            return None
        is_same = abs(metrics[tag] - self._action) <= NEARLY
        streak = self._streak.update(is_same and metrics[f"{tag}_share"] >= _NEARLY_ALWAYS, metrics)
        self._action = metrics[tag]
        if streak.readings < (40 if self._is_greedy else 5) or self._returns.is_solved:
            return None
        action = f"action {self._action:.0f}" if isinstance(self._space, Discrete) else "one action"
        policy = "greedy policy" if self._is_greedy else "policy"
        return Finding(
            "constant_action",
            f"For {streak.steps:,} steps the {policy} has chosen {action} nearly always, whatever it saw.",
            "doing nothing is safer than what it has tried, or its inputs are constant or badly scaled.",
            f"{self._remedies.explore_more}. If mere survival pays, subtract that pay with @RewardShifting.",
        )


class SaturatedAction:
    """Reports a greedy action stuck at a bound, unless the policy does well, as at full throttle it may."""

    def __init__(self, returns: Returns, remedies: Remedies) -> None:
        self._returns, self._remedies, self._streak = returns, remedies, Streak()

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "health/saturation" not in metrics:
            return None
        is_stuck = metrics["health/saturation"] >= _NEARLY_ALWAYS and not self._returns.is_doing_well
        if self._streak.update(is_stuck, metrics).readings < 5:
            return None
        return Finding(
            "saturated_action",
            f"For {self._streak.steps:,} steps one dimension of the greedy action has almost always been at "
            "a bound.",
            "large inputs or updates have pushed the mean far past the bound, where no gradient reaches it.",
            f"{self._remedies.stay_in_bounds}, or {self._remedies.learn_slower}.",
        )


class EntropyCollapse:
    """Reports a policy that has become almost deterministic without doing well."""

    def __init__(self, returns: Returns, remedies: Remedies) -> None:
        self._returns, self._remedies, self._streak = returns, remedies, Streak()

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "health/randomness" not in metrics:
            return None
        randomness = metrics["health/randomness"]
        has_collapsed = randomness < _COLLAPSED_RANDOMNESS and not self._returns.is_doing_well
        if self._streak.update(has_collapsed, metrics).readings < 5:
            return None
        return Finding(
            "entropy_collapse",
            f"For {self._streak.steps:,} steps the policy has been almost certain of its actions "
            f"({max(0.0, randomness):.1%} as random as a uniform one), without having learnt the task.",
            "it settled on the first thing that paid, and can no longer discover a better one.",
            f"{self._remedies.explore_more}, or {self._remedies.learn_slower}.",
        )


class KlSpike:
    """Reports an update or an auxiliary phase that moves the policy by a large KL divergence."""

    def __init__(self, remedies: Remedies) -> None:
        self._remedies = remedies

    def __call__(self, metrics: Metrics) -> Finding | None:
        if (kl := metrics.get("health/kl", 0.0)) >= _LARGE_KL:
            mover = "One update"
            remedy = f"{self._remedies.learn_slower}, or lower TrainerConfig.num_updates_per_train_iter"
        elif (kl := metrics.get("health/aux_kl", 0.0)) >= _LARGE_KL:
            mover, remedy = "One auxiliary phase", self._remedies.steady_aux_phase
        else:
            return None
        return Finding(
            "kl_spike",
            f"{mover} moved the policy by a KL divergence of about {kl:,.3g}, where 0.01 is usual.",
            "its steps are too large or too many.",
            f"{remedy}.",
        )


class ValueDivergence:
    """Reports values far above the largest reward over 1 − γ, which no true value exceeds."""

    def __init__(self, gamma: float, remedies: Remedies) -> None:
        self._horizon, self._remedies, self._streak = 1 / max(1 - gamma, 1e-4), remedies, Streak()
        self._reward_peak = 0.0

    def __call__(self, metrics: Metrics) -> Finding | None:
        self._reward_peak = max(self._reward_peak, metrics.get("health/reward_peak", 0.0))
        if "health/value_size" not in metrics:
            return None
        size, limit = metrics["health/value_size"], self._reward_peak * self._horizon
        if self._streak.update(size > _VALUE_MARGIN * limit + _NEW_NETWORK_VALUE, metrics).readings < 3:
            return None
        return Finding(
            "value_divergence",
            f"Values have a mean size of {size:,.4g}, but the rewards seen allow at most {limit:,.4g}.",
            "each target builds on the last one's error, faster than real rewards correct it.",
            f"{self._remedies.steady_values}.",
        )
