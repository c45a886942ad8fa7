"""Proximal policy optimisation (Schulman et al., 2017)."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gin
from torch import Tensor

from algorithms.actor_critic import ActorCritic
from algorithms.constraints import CostConstraint, LagrangeMultiplier, costs_of
from algorithms.losses import (
    ErrorLoss,
    clipped_surrogate_loss,
    clipped_value_loss,
    element_wise_squared_loss,
    standardize,
)
from algorithms.returns import generalized_advantages
from algorithms.shapes import require_same_shape
from algorithms.teaching import advice_in, teacher_divergence
from framework.core.annotations import Fraction, NonNegative, NonNegativeInt, Positive, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule, value_at
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.rollout_buffer import RolloutBuffer
from framework.data.store import Tensors
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork, Features, Prediction
from framework.training.algorithm import Setup
from framework.training.learner import Learner
from framework.training.logger import Logger
from framework.training.optimizers import Adam, OptimizerCtor
from framework.training.remedies import Remedies


@gin.configurable
@dataclass(frozen=True)
class PPOLoss:
    """PPO's loss: −min(ρÂ, clip(ρ)Â) + td_loss_weight·(V − R)² − entropy_regularization·H.

    Args:
        entropy_regularization: a number or a schedule.
        normalize_advantages: give Â zero mean and unit deviation.
        compute_advantages_internally: normalise Â in each minibatch, not over the whole rollout.
        teacher_weight: a number or a schedule: the weight of the divergence from a teacher.
        value_clipping: how far V may move from its value at collection before that stops paying, in units of
            transformed rewards.
        target_kl: an update ends with the first minibatch whose `approx_kl` exceeds it.
    """

    gamma: Fraction = 0.99
    td_lambda: Fraction = 0.95
    importance_ratio_clipping: Positive = 0.2
    td_loss_weight: NonNegative = 0.5
    td_error_loss_fn: ErrorLoss = element_wise_squared_loss
    entropy_regularization: NonNegative | Schedule = 0.0
    normalize_advantages: bool = True
    compute_advantages_internally: bool = False
    teacher_weight: NonNegative | Schedule = 0.0
    value_clipping: Positive | None = None
    target_kl: Positive | None = None

    def __post_init__(self) -> None:
        if self.compute_advantages_internally and not self.normalize_advantages:
            raise UserError(
                "PPOLoss.compute_advantages_internally says where advantages are normalised, but "
                "PPOLoss.normalize_advantages is False. Set both to False, or both to True.",
                "PPOLoss.compute_advantages_internally",
            )

    def __call__(
        self,
        log_ratio: Tensor,
        advantage: Tensor,
        value: Tensor,
        target: Tensor,
        entropy: Tensor,
        env_steps: int = 0,
        divergence: Tensor | None = None,
        old_value: Tensor | None = None,
    ) -> Tensors:
        """Return the scalar loss as 'total', and terms to log. All tensor arguments are [batch].

        Args:
            log_ratio: the action's log-probability under the new policy minus that under the old.
            target: the λ-return that `value` learns.
            env_steps: the run's environment steps so far, for the weights' schedules.
            divergence: the `teacher_divergence`, in a run with a teacher.
            old_value: the value at collection, for `value_clipping`.
        """
        require_same_shape(
            log_ratio=log_ratio, advantage=advantage, value=value, target=target, entropy=entropy
        )
        ratio, clipping = log_ratio.exp(), self.importance_ratio_clipping
        policy_loss = clipped_surrogate_loss(ratio, advantage, clipping).mean()
        value_loss = self._value_errors(value, old_value, target).mean()
        entropy = entropy.mean()
        entropy_weight = value_at(self.entropy_regularization, env_steps)
        total = policy_loss.add(value_loss, alpha=self.td_loss_weight)
        if entropy_weight:  # or the backward pass would go through the entropy for nothing
            total = total.sub(entropy, alpha=entropy_weight)
        taught = {} if divergence is None else {"teacher": divergence.mean()}
        if taught:
            total = total.add(taught["teacher"], alpha=value_at(self.teacher_weight, env_steps))
        change = ratio.detach() - 1
        return {
            "total": total,
            "policy": policy_loss,
            "value": value_loss,
            "entropy": entropy,
            "approx_kl": (change - log_ratio.detach()).mean(),
            "clip_fraction": (change.abs() > clipping).float().mean(),
            **taught,
        }

    def _value_errors(self, value: Tensor, old_value: Tensor | None, target: Tensor) -> Tensor:
        if self.value_clipping is None:
            return self.td_error_loss_fn(value, target)
        assert old_value is not None
        return clipped_value_loss(value, old_value, target, self.value_clipping, self.td_error_loss_fn)


@gin.configurable
@dataclass(frozen=True)
class Warmup:
    """A gentle start for a policy that is already trained, which a first update at full rate would spoil.

    Args:
        value_env_steps: for so long only the weights that the policy does not use learn, so that the value
            fits the new task before it judges any action.
        rate_env_steps: after that, the learning rate rises from 0 over so many steps.
    """

    value_env_steps: NonNegativeInt = 0
    rate_env_steps: NonNegativeInt = 0

    def holds_policy(self, env_steps: int) -> bool:
        return env_steps < self.value_env_steps

    def rate_factor(self, env_steps: int) -> float:
        if self.holds_policy(env_steps) or not self.rate_env_steps:
            return 1.0
        return min(1.0, (env_steps - self.value_env_steps) / self.rate_env_steps)


# Registered and not wrapped, so that these bindings do not reach a subclass.
@gin.register(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, PPOLoss, Warmup, RolloutBuffer.gather_all)
class PPOAlgorithm(ActorCritic):
    """PPO with generalised advantages.

    Args:
        learning_rate_schedule: a factor on the optimiser's rate, such as `@LinearSchedule()`.
        max_grad_norm: the norm that larger gradients are scaled down to.
        constraint: `@CostConstraint()` bounds the cost of an episode.
    """

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        optimizer: OptimizerCtor = Adam,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = None,
        constraint: CostConstraint | None = None,
    ) -> None:
        super().__init__(setup, encoding_network_ctor)
        self._multiplier = constraint and LagrangeMultiplier(constraint, setup.num_environments)
        if constraint:
            self.network.add_cost_head()
        self._loss, self._warmup = PPOLoss(), Warmup()
        self.needs_teacher = bool(self._loss.teacher_weight)
        self._learner = Learner(
            self.network, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self._rollout_rows = setup.num_environments * self.config.unroll_length
        length = self.config.mini_batch_length or self.config.unroll_length
        self._add_to_memory_estimate(self._rollout_rows, self.config.mini_batch_size, length)
        self._warn_of_single_steps(length, "TrainerConfig.mini_batch_length")
        self.gamma, slower = self._loss.gamma, self._learner.learn_slower
        self.remedies = Remedies("raise PPOLoss.entropy_regularization", slower, slower)

    def _add_to_memory_estimate(self, num_rows: int, mini_batch_size: int | None, length: int) -> None:
        """Raise the memory estimate to cover minibatches of `length`-step sequences out of `num_rows`."""
        num_rows = min(num_rows, (mini_batch_size or num_rows) * length)
        self.memory_estimate = self.memory_estimate.with_minibatch(
            num_rows, self.micro_batch_size, self._row_bytes, length if self.recurrent_state_size else 1
        )

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        self._policy_phase(rollout, self._next_values(rollout), env_steps, logger)

    def training_state(self) -> dict[str, Any]:
        multiplier = {"multiplier": self._multiplier.state_dict()} if self._multiplier else {}
        return {"optimizer": self._learner.optimizer.state_dict(), **multiplier}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        self._learner.optimizer.load_state_dict(state["optimizer"])
        if self._multiplier:
            self._multiplier.load_state_dict(state["multiplier"])

    def _policy_phase(self, rollout: Rollout, next_value: Tensor, env_steps: int, logger: Logger) -> Tensors:
        """Take PPO's gradient steps. Under a constraint, return the 'cost_target', [time, environment]."""
        config, loss, extras = self.config, self._loss, rollout.extras
        advantage = self._advantages(rollout, next_value, loss.gamma, loss.td_lambda)
        target = advantage + extras["value"]
        self._summarize(rollout, advantage, target, logger)
        cost_target = {}
        if self._multiplier:
            self._multiplier.update(rollout, logger)
            cost_advantage = self._cost_advantages(rollout, self._multiplier)
            cost_target["cost_target"] = cost_advantage + extras["cost_value"]
            advantage = self._multiplier.lagrangian_advantages(advantage, cost_advantage)
        if loss.normalize_advantages and not loss.compute_advantages_internally:
            advantage = standardize(advantage)

        buffer = RolloutBuffer.of(
            rollout,
            self.device,
            sample=extras["sample"],
            log_prob=extras["log_prob"],
            advantage=advantage,
            target=target,
            old_value=extras["value"],
            **rollout.state_columns(),
            **cost_target,
            **advice_in(extras),
        )
        length = config.sequence_length(config.mini_batch_length, "TrainerConfig.mini_batch_length")
        minibatches = self._in_sequences(buffer.gather_all(), length).minibatches(
            config.mini_batch_size, length, config.num_updates_per_train_iter
        )

        logger.scalar(
            "learning_rate/policy",
            self._learner.follow_schedule(env_steps, self._warmup.rate_factor(env_steps)),
        )
        held = self.network.policy_parameters() if self._warmup.holds_policy(env_steps) else ()
        policy_loss = functools.partial(self._policy_loss, env_steps=env_steps)
        with logger.phase("policy", len(minibatches)) as advance:
            for num_steps, minibatch in enumerate(self._learner.feed(minibatches), 1):  # noqa: B007
                # What depends on the whole minibatch is settled before it is split into micro-batches.
                minibatch = minibatch.with_columns(noise=self.network.head.draw_noise(len(minibatch)))
                if loss.compute_advantages_internally:
                    advantage = standardize(minibatch["advantage"], minibatch.share)
                    minibatch = minibatch.with_columns(advantage=advantage)
                terms = self._learner.step(minibatch.to(self.device), policy_loss, held=held)
                logger.losses(terms)
                logger.scalar("health/entropy", terms["entropy"])
                logger.scalar("health/kl", terms["approx_kl"])
                advance()
                if loss.target_kl and terms["approx_kl"] > loss.target_kl:  # which all ranks agree on
                    break
        if loss.target_kl:
            logger.scalar("policy/share_of_steps_taken", num_steps / len(minibatches))
        return cost_target

    def _policy_loss(self, batch: Batch, env_steps: int) -> Tensors:
        head, ((policy, value, _), features) = self.network.head, self._predict_with_features(batch)
        log_ratio = head.distribution(policy).log_prob(batch["sample"]) - batch["log_prob"]
        entropy = head.entropy(policy, batch["noise"])
        optional = (
            {"divergence": teacher_divergence(head, policy, batch.columns)} if self.needs_teacher else {}
        )
        optional |= {"old_value": batch["old_value"]} if self._loss.value_clipping else {}
        terms = self._loss(
            log_ratio, batch["advantage"], value, batch["target"], entropy, env_steps, **optional
        )
        return self._with_cost_value_loss(terms, features, batch, self._loss.td_loss_weight)

    def _with_cost_value_loss(
        self, terms: Tensors, features: Features, batch: Batch, weight: float
    ) -> Tensors:
        if not self._multiplier:
            return terms
        error = self._loss.td_error_loss_fn(self.network.cost_value(features), batch["cost_target"]).mean()
        return terms | {"total": terms["total"].add(error, alpha=weight), "cost_value": error}

    def _predict(self, batch: Batch) -> Prediction:
        return self.network(self.stored_input(batch))

    def _predict_with_features(self, batch: Batch) -> tuple[Prediction, Features]:
        return self.network.predict_with_features(self.stored_input(batch))

    def _next_values(self, rollout: Rollout) -> Tensor:
        return self._after_each_step(rollout, rollout.extras["value"], lambda part: self._predict(part).value)

    def _after_each_step(self, rollout: Rollout, value: Tensor, predict: Callable[[Batch], Tensor]) -> Tensor:
        """Return the value of the observation after each step from those before, both [time, environment].

        Acting has computed most of them. `predict` runs only for truncations and the rollout's last step.
        """
        next_value, unseen = value.roll(-1, dims=0), rollout.truncated.clone()
        unseen[-1] = True
        next_value[unseen] = self._learner.predict(rollout.after(unseen), predict)
        return next_value

    def _cost_advantages(self, rollout: Rollout, multiplier: LagrangeMultiplier) -> Tensor:
        constraint = multiplier.constraint
        cost, value = costs_of(rollout) / multiplier.cost_unit, rollout.extras["cost_value"]
        next_value = self._after_each_step(
            rollout, value, lambda part: self.network.cost_value(self._predict_with_features(part)[1])
        )
        gamma = self._loss.gamma if constraint.gamma is None else constraint.gamma
        td_lambda = self._loss.td_lambda if constraint.td_lambda is None else constraint.td_lambda
        return generalized_advantages(
            cost, value, next_value, rollout.terminated, rollout.truncated, gamma, td_lambda
        )

    def _advantages(self, rollout: Rollout, next_value: Tensor, gamma: float, td_lambda: float) -> Tensor:
        reward, value = self.transformer.transform_reward(rollout.reward), rollout.extras["value"]
        return generalized_advantages(
            reward, value, next_value, rollout.terminated, rollout.truncated, gamma, td_lambda
        )

    def _summarize(self, rollout: Rollout, advantage: Tensor, target: Tensor, logger: Logger) -> None:
        if self.needs_teacher:
            logger.scalar("imitation/disagreement", rollout.extras["disagreement"].mean())
        if logger.debug_summaries:
            logger.scalar("advantage/mean", advantage.mean())
            logger.scalar("advantage/std", advantage.std(correction=0))
            logger.scalar("value/mean", rollout.extras["value"].mean())
            logger.scalar(
                "value/explained_variance",
                1 - advantage.var(correction=0) / (target.var(correction=0) + 1e-8),
            )
        if logger.summarize_action_distributions:
            for name, values in self.network.head.histograms(rollout.extras["policy"].flatten(0, 1)).items():
                logger.histograms[f"action_distribution/{name}"] = values
