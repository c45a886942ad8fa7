"""A limit on the cost of an episode, held by a PID-controlled Lagrange multiplier (Stooke et al., 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import gin
import torch
from torch import Tensor

from algorithms.actor_critic import ActorCritic, Part
from algorithms.losses import ErrorLoss, moments
from algorithms.returns import generalized_advantages
from framework.core import ranks
from framework.core.annotations import Fraction, NonNegative, Positive, PositiveInt
from framework.core.errors import NonFiniteStepError
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.signals import COST, UNLOGGED
from framework.data.store import Tensors
from framework.networks.policy_value import Features
from framework.training.logger import Logger


@gin.configurable
@dataclass(frozen=True)
class CostConstraint:
    """Keeps the mean over episodes of the sum of `info['cost']` at or below `limit`.

    The controller's error is (cost − limit) ÷ limit, at most 1, so its gains suit a cost of any size.

    Args:
        proportional_gain, integral_gain, derivative_gain: of the multiplier, for each iteration.
        max_multiplier: the most that the cost can weigh against the reward.
        num_episodes: the cost is the mean of an iteration's episodes, and of at least so many of the latest.
        gamma, td_lambda: of the cost's advantages. By default they are those of `PPOLoss`.
    """

    limit: Positive = gin.REQUIRED
    proportional_gain: NonNegative = 1.0
    integral_gain: NonNegative = 0.05
    derivative_gain: NonNegative = 0.0
    max_multiplier: Positive = 10.0
    num_episodes: PositiveInt = 30
    gamma: Fraction | None = None
    td_lambda: Fraction | None = None


class Lagrangian(Part):
    """Gives PPO a value head for the cost, and takes the cost's advantage off the reward's.

    `gamma`, `td_lambda` and `error_loss` are those of the reward. The constraint may have its own first two.
    """

    signals = (COST,)

    def __init__(
        self,
        algorithm: ActorCritic,
        constraint: CostConstraint,
        num_environments: int,
        gamma: float,
        td_lambda: float,
        error_loss: ErrorLoss,
    ) -> None:
        algorithm.network.add_cost_head()
        self._algorithm, self._value, self._error_loss = algorithm, algorithm.network.cost_value, error_loss
        self._multiplier = algorithm.saved["multiplier"] = LagrangeMultiplier(constraint, num_environments)
        self._gamma = gamma if constraint.gamma is None else constraint.gamma
        self._td_lambda = td_lambda if constraint.td_lambda is None else constraint.td_lambda

    def extras(self, features: Features) -> Tensors:
        return {"cost_value": self._value(features)}

    def prepare(self, rollout: Rollout, columns: Tensors, env_steps: int, logger: Logger) -> Tensors:
        algorithm, multiplier = self._algorithm, self._multiplier
        multiplier.update(rollout, logger)
        cost, value = rollout.signals[COST] / multiplier.cost_unit, rollout.extras["cost_value"]
        next_value = algorithm.next_values(
            rollout, value, lambda rows: self._value(algorithm.predict(rows)[1])
        )
        cost_advantage = generalized_advantages(
            cost, value, next_value, rollout.terminated, rollout.truncated, self._gamma, self._td_lambda
        )
        advantage = multiplier.lagrangian_advantages(columns["advantage"], cost_advantage, rollout.is_present)
        return {"advantage": advantage, "cost_target": cost_advantage + value}

    def value_terms(self, batch: Batch, features: Features) -> Tensors:
        return {"cost_value": self._error_loss(self._value(features), batch["cost_target"]).mean()}


class LagrangeMultiplier:
    """Adds up each episode's cost over the rollouts, and raises `value` while their mean is too high."""

    def __init__(self, constraint: CostConstraint, num_environments: int) -> None:
        self.constraint, self.value = constraint, 0.0
        self._running = torch.zeros(num_environments, dtype=torch.float64)  # of the episodes in flight
        self._latest: list[float] = []  # of the episodes that ended last, on all ranks
        self._integral, self._last_error = 0.0, 1.0
        self._peaks = {"step_cost": 0.0, "reward_deviation": 0.0, "cost_deviation": 0.0}  # of the run so far

    @property
    def cost_unit(self) -> float:
        """The unit of the cost's value, which keeps that value near 1."""
        return max(self.constraint.limit, self._peaks["step_cost"])

    def update(self, rollout: Rollout, logger: Logger) -> None:
        """Take one step of the controller if an episode ended in the rollout."""
        settings, costs = self.constraint, rollout.signals[COST]
        if not costs.isfinite().all():
            raise NonFiniteStepError(
                "a step's info['cost'] is not one finite number.",
                "a list or a dict of several costs, or a division by zero.",
                "give CostConstraint one number, such as their sum.",
            )
        self._raise_peak("step_cost", max(ranks.gather(costs.abs().max().item())))
        if ended := [cost for part in ranks.gather(self._episode_costs(rollout)) for cost in part]:
            self._latest = [*self._latest, *ended][-max(len(ended), settings.num_episodes) :]
            error = min(1.0, fmean(self._latest) / settings.limit - 1)
            self._integral = self._bounded(self._integral + settings.integral_gain * error)
            rise = max(0.0, error - self._last_error)  # it resists a rising cost, and never a falling one
            self.value = self._bounded(
                settings.proportional_gain * error + self._integral + settings.derivative_gain * rise
            )
            self._last_error = error
        logger.scalar("constraint/multiplier", self.value)
        logger.scalar("constraint/limit", settings.limit)
        if ended:
            logger.scalar("constraint/cost", fmean(self._latest))
            logger.scalar("constraint/saturation", self.value / settings.max_multiplier)

    def lagrangian_advantages(
        self, advantage: Tensor, cost_advantage: Tensor, is_present: Tensor | None = None
    ) -> Tensor:
        """Return (A − λ·β·A_cost) ÷ (1 + λ), where `cost_advantage` is in `cost_unit`s.

        β converts cost to reward: it is the ratio of the largest deviations that the two advantages have had.
        It soon settles, so the critic's error is not amplified in a rollout that has little cost.
        """
        cost_advantage = cost_advantage * self.cost_unit
        reward_deviation = self._raise_peak("reward_deviation", moments(advantage, is_present)[0].item())
        cost_deviation = self._raise_peak("cost_deviation", moments(cost_advantage, is_present)[0].item())
        beta = reward_deviation / cost_deviation if cost_deviation else 0.0
        return (advantage - self.value * beta * cost_advantage) / (1 + self.value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "integral": self._integral,
            "last_error": self._last_error,
            "latest": list(self._latest),
            "running": self._running.clone(),
            "peaks": dict(self._peaks),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.value, self._integral, self._last_error = state["value"], state["integral"], state["last_error"]
        self._latest, self._running = list(state["latest"]), state["running"].clone()
        self._peaks = dict(state["peaks"])

    def _raise_peak(self, name: str, latest: float) -> float:
        self._peaks[name] = max(self._peaks[name], latest)
        return self._peaks[name]

    def _bounded(self, multiplier: float) -> float:
        return min(max(multiplier, 0.0), self.constraint.max_multiplier)

    def _episode_costs(self, rollout: Rollout) -> list[float]:
        self._running[torch.from_numpy(rollout.follows_cut)] = 0.0
        costs = []
        counts = rollout.ended if rollout.is_present is None else rollout.ended & rollout.is_present
        if UNLOGGED in rollout.signals:  # a life that was cut short has had less time to cost anything
            counts = counts & (rollout.signals[UNLOGGED] == 0)
        for cost, ended, is_counted in zip(rollout.signals[COST], rollout.ended, counts, strict=True):
            self._running += cost
            costs += self._running[is_counted].tolist()
            self._running[ended] = 0.0
        return costs
