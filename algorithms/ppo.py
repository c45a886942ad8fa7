"""Proximal policy optimisation (Schulman et al., 2017)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import gin
from torch import Tensor

from algorithms.actor_critic import ActorCritic, Part
from algorithms.base import build_loss
from algorithms.constraints import CostConstraint, Lagrangian
from algorithms.losses import (
    ErrorLoss,
    clipped_surrogate_loss,
    clipped_value_loss,
    element_wise_squared_loss,
    standardize,
)
from algorithms.returns import generalized_advantages
from algorithms.shapes import require_same_shape
from algorithms.teaching import Distillation
from algorithms.warmup import Warmup
from framework.core.annotations import Fraction, NonNegative, Positive, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule, value_at
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.rollout_buffer import RolloutBuffer
from framework.data.signals import PRESENT
from framework.data.store import Tensors
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork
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
        bound_weight: of the squared distance by which a normal's mean lies beyond the action's bounds. Out
            there every sample is clipped to the same action, so no advantage can bring the mean back.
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
    bound_weight: NonNegative = 0.0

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
        old_value: Tensor | None = None,
    ) -> Tensors:
        """Return the scalar loss as 'total', and terms to log. All tensor arguments are [batch].

        Args:
            log_ratio: the action's log-probability under the new policy minus that under the old.
            target: the λ-return that `value` learns.
            env_steps: the run's environment steps so far, for the weights' schedules.
            old_value: the value at collection, for `value_clipping`.
        """
        require_same_shape(
            log_ratio=log_ratio, advantage=advantage, value=value, target=target, entropy=entropy
        )
        ratio, clipping = log_ratio.exp(), self.importance_ratio_clipping
        policy_loss = self.policy_loss(ratio, advantage).mean()
        value_loss = self.value_loss(value, old_value, target).mean()
        entropy = entropy.mean()
        entropy_weight = value_at(self.entropy_regularization, env_steps)
        total = policy_loss.add(value_loss, alpha=self.td_loss_weight)
        if entropy_weight:  # or the backward pass would go through the entropy for nothing
            total = total.sub(entropy, alpha=entropy_weight)
        change = ratio.detach() - 1
        return {
            "total": total,
            "policy": policy_loss,
            "value": value_loss,
            "entropy": entropy,
            "approx_kl": (change - log_ratio.detach()).mean(),
            "clip_fraction": (change.abs() > clipping).float().mean(),
        }

    def policy_loss(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Return each row's negative clipped surrogate objective, [batch]."""
        return clipped_surrogate_loss(ratio, advantage, self.importance_ratio_clipping)

    def value_loss(self, value: Tensor, old_value: Tensor | None, target: Tensor) -> Tensor:
        """Return each row's error of the value, [batch]."""
        if self.value_clipping is None:
            return self.td_error_loss_fn(value, target)
        assert old_value is not None
        return clipped_value_loss(value, old_value, target, self.value_clipping, self.td_error_loss_fn)


class PPO(ActorCritic):
    """PPO with generalised advantage estimation (GAE). `PPOAlgorithm` and `PPGAlgorithm` configure it.

    Args:
        learning_rate_schedule: a factor on the optimiser's rate, such as `@LinearSchedule()`.
        max_grad_norm: the norm that larger gradients are scaled down to.
        constraint: `@CostConstraint()` bounds the cost of an episode.
        loss_ctor: `PPOLoss` or a subclass.
    """

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        optimizer: OptimizerCtor = Adam,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = None,
        constraint: CostConstraint | None = None,
        loss_ctor: Callable[..., PPOLoss] = PPOLoss,
    ) -> None:
        super().__init__(setup, encoding_network_ctor)
        self.loss = loss = build_loss(loss_ctor, PPOLoss)
        self.parts: list[Part] = [Warmup(self)]
        if loss.teacher_weight:
            self.parts.append(Distillation(self, loss.teacher_weight))
        if constraint:
            defaults = loss.gamma, loss.td_lambda, loss.td_error_loss_fn
            self.parts.append(Lagrangian(self, constraint, setup.num_environments, *defaults))
        self.needs = replace(
            self.needs, signals=[PRESENT, *(name for it in self.parts for name in it.signals)]
        )
        self.learner = Learner(
            self.network, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self._rollout_rows = setup.num_environments * self.config.unroll_length
        self._length = self.config.mini_batch_length or self.config.unroll_length
        num_rows = min(self._rollout_rows, (self.config.mini_batch_size or self._rollout_rows) * self._length)
        self._plan_sequences(num_rows, self._length, "TrainerConfig.mini_batch_length")
        self.gamma, slower = loss.gamma, self.learner.learn_slower
        self.remedies = Remedies("raise PPOLoss.entropy_regularization", slower, slower)
        if not loss.bound_weight:
            remedy = f"set PPOLoss.bound_weight = 0.1, {self.remedies.stay_in_bounds}"
            self.remedies = replace(self.remedies, stay_in_bounds=remedy)

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        self._policy_phase(rollout, self._next_values(rollout), env_steps, logger)

    def _policy_phase(self, rollout: Rollout, next_value: Tensor, env_steps: int, logger: Logger) -> Tensors:
        """Take PPO's gradient steps, and return their columns, each [time, environment, ...]."""
        config, loss, old = self.config, self.loss, rollout.extras
        advantage = self._advantages(rollout, next_value, loss.gamma, loss.td_lambda)
        columns = {"advantage": advantage, "target": advantage + old["value"], "old_value": old["value"]}
        columns |= {"sample": old["sample"], "log_prob": old["log_prob"]}
        columns |= rollout.state_columns() | rollout.presence_columns()
        self._summarize(rollout, advantage, columns["target"], logger)
        for part in self.parts:
            columns |= part.prepare(rollout, columns, env_steps, logger)
        if loss.normalize_advantages and not loss.compute_advantages_internally:
            columns["advantage"] = standardize(columns["advantage"], rollout.is_present)

        steps = self._in_sequences(
            RolloutBuffer.of(rollout, self.device, **columns).gather_all(), self._length
        )
        minibatches = steps.minibatches(
            config.mini_batch_size, self._length, config.num_updates_per_train_iter
        )
        logger.scalar("learning_rate/policy", self.learner.follow_schedule(env_steps))
        with logger.phase("policy", len(minibatches)) as advance:
            for num_steps, minibatch in enumerate(self.learner.feed(minibatches), 1):  # noqa: B007
                terms = self._gradient_step(minibatch, env_steps)
                logger.losses(terms)
                logger.scalar("health/entropy", terms["entropy"])
                logger.scalar("health/kl", terms["approx_kl"])
                advance()
                if loss.target_kl and terms["approx_kl"] > loss.target_kl:  # which all ranks agree on
                    break
        if loss.target_kl:
            logger.scalar("policy/share_of_steps_taken", num_steps / len(minibatches))
        return columns

    def _gradient_step(self, minibatch: Batch, env_steps: int) -> Tensors:
        # What depends on the whole minibatch is settled before it is split into micro-batches.
        minibatch = minibatch.with_columns(noise=self.network.head.draw_noise(len(minibatch)))
        if self.loss.compute_advantages_internally:
            advantage = standardize(minibatch["advantage"], minibatch.columns.get(PRESENT), minibatch.share)
            minibatch = minibatch.with_columns(advantage=advantage)
        return self.learner.step(
            minibatch.to(self.device), functools.partial(self._loss_of, env_steps=env_steps)
        )

    def _loss_of(self, batch: Batch, env_steps: int) -> Tensors:
        head, (batch, (policy, value, _), features) = self.network.head, self.predict_for_agents(batch)
        log_ratio = head.distribution(policy).log_prob(batch["sample"]) - batch["log_prob"]
        entropy = head.entropy(policy, batch["noise"])
        added: dict[str, tuple[float, Tensor]] = {}
        if self.loss.bound_weight:
            added["bound"] = self.loss.bound_weight, head.overshoot(policy).mean()
        for part in self.parts:
            added |= part.policy_terms(batch, policy, env_steps)
            added |= {
                name: (self.loss.td_loss_weight, it) for name, it in part.value_terms(batch, features).items()
            }
        terms = self.loss(
            log_ratio, batch["advantage"], value, batch["target"], entropy, env_steps, batch["old_value"]
        )
        for name, (weight, term) in added.items():
            terms |= {"total": terms["total"].add(term, alpha=weight), name: term}
        return terms

    def _next_values(self, rollout: Rollout) -> Tensor:
        return self.next_values(rollout, rollout.extras["value"], lambda rows: self.predict(rows)[0].value)

    def _advantages(self, rollout: Rollout, next_value: Tensor, gamma: float, td_lambda: float) -> Tensor:
        reward, value = self.transformer.transform_reward(rollout.reward), rollout.extras["value"]
        return generalized_advantages(
            reward, value, next_value, rollout.terminated, rollout.truncated, gamma, td_lambda
        )

    def _summarize(self, rollout: Rollout, advantage: Tensor, target: Tensor, logger: Logger) -> None:
        if logger.debug_summaries:
            advantage, target = rollout.of_agents(advantage), rollout.of_agents(target)
            logger.scalar("advantage/mean", advantage.mean())
            logger.scalar("advantage/std", advantage.std(correction=0))
            logger.scalar("value/mean", rollout.of_agents(rollout.extras["value"]).mean())
            logger.scalar(
                "value/explained_variance",
                1 - advantage.var(correction=0) / (target.var(correction=0) + 1e-8),
            )
        if logger.summarize_action_distributions:
            for name, values in self.network.head.histograms(
                rollout.of_agents(rollout.extras["policy"])
            ).items():
                logger.histograms[f"action_distribution/{name}"] = values


@gin.configurable(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, PPOLoss, Warmup, RolloutBuffer.gather_all)
class PPOAlgorithm(PPO):
    """PPO under its name in a conf. Its bindings reach a subclass too, but not PPG."""
