"""Phasic policy gradient (Cobbe et al., 2021): PPO, and now and then a phase that distils values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gin
from torch import Tensor

from algorithms.constraints import CostConstraint
from algorithms.losses import ErrorLoss, element_wise_squared_loss
from algorithms.ppo import PPOAlgorithm, PPOLoss, Warmup
from algorithms.shapes import require_same_shape
from framework.core.annotations import Fraction, NonNegative, Positive, PositiveInt, builds
from framework.core.schedules import Schedule
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.rollout_buffer import RolloutBuffer
from framework.data.store import Tensors
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork
from framework.training.algorithm import Setup
from framework.training.learner import Learner
from framework.training.logger import Logger
from framework.training.optimizers import AdamTF, OptimizerCtor


@gin.configurable
@dataclass(frozen=True)
class PPGAuxOptions:
    """When the auxiliary phase runs, and on what batches. The last three are as in `TrainerConfig`.

    Args:
        interval: the iterations from one phase to the next. A phase learns from all their steps.
    """

    enabled: bool = True
    interval: PositiveInt = 32
    mini_batch_length: PositiveInt | None = None
    mini_batch_size: PositiveInt | None = 8
    num_updates_per_train_iter: PositiveInt = 6


@gin.configurable
@dataclass(frozen=True)
class PPGAuxPhaseLoss:
    """The auxiliary loss: (V − R)² + (V_aux − R)² + policy_kl_loss_weight·KL(π_old ‖ π), for λ-returns R."""

    gamma: Fraction = 0.99
    td_lambda: Fraction = 0.95
    td_error_loss_fn: ErrorLoss = element_wise_squared_loss
    policy_kl_loss_weight: NonNegative = 1.0

    def __call__(self, value: Tensor, aux_value: Tensor, target: Tensor, kl: Tensor) -> Tensors:
        """Return the scalar loss as 'total', and terms to log. All four arguments are [batch]."""
        require_same_shape(value=value, aux_value=aux_value, target=target, kl=kl)
        value_loss = self.td_error_loss_fn(value, target).mean()
        aux_value_loss = self.td_error_loss_fn(aux_value, target).mean()
        kl = kl.mean()
        total = value_loss + aux_value_loss + self.policy_kl_loss_weight * kl
        return {"total": total, "value": value_loss, "head_value": aux_value_loss, "kl": kl}


@gin.register(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, PPOLoss, Warmup, PPGAuxOptions, PPGAuxPhaseLoss, RolloutBuffer.gather_all)
class PPGAlgorithm(PPOAlgorithm):
    """PPO with a periodic auxiliary phase. Each phase has its own optimiser.

    `learning_rate_schedule` and `max_grad_norm` are as in PPO, and apply to both. So is `constraint`.
    """

    has_aux_head = True

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        policy_optimizer: OptimizerCtor = AdamTF,
        aux_optimizer: OptimizerCtor = AdamTF,
        aux_options: PPGAuxOptions | None = None,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = None,
        constraint: CostConstraint | None = None,
    ) -> None:
        super().__init__(
            setup, encoding_network_ctor, policy_optimizer, learning_rate_schedule, max_grad_norm, constraint
        )
        self._options = aux_options or PPGAuxOptions()
        self._aux_length = self.config.sequence_length(
            self._options.mini_batch_length, "PPGAuxOptions.mini_batch_length"
        )
        if self._options.enabled:  # left unbuilt, its bindings are reported as inactive
            self._aux_loss = PPGAuxPhaseLoss()
        self._aux_learner = Learner(
            self.network, aux_optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self._aux_buffer = RolloutBuffer(self.device)
        if self._options.enabled:
            buffer_rows = self._options.interval * self._rollout_rows
            self._add_to_memory_estimate(buffer_rows, self._options.mini_batch_size, self._aux_length)
            self._warn_of_single_steps(self._aux_length, "PPGAuxOptions.mini_batch_length")
            self.memory_estimate = replace(
                self.memory_estimate,
                weight_copies=5,
                buffer_steps=buffer_rows,
                buffer_name="auxiliary buffer",
                buffer_setting="PPGAuxOptions.interval",
            )
        steadier = f"raise PPGAuxPhaseLoss.policy_kl_loss_weight, or {self._aux_learner.learn_slower}"
        self.remedies = replace(self.remedies, steady_aux_phase=steadier)

    @property
    def next_update_is_long(self) -> bool:
        return self._options.enabled and self._aux_buffer.num_rollouts + 1 >= self._options.interval

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        next_value = self._next_values(rollout)
        cost_target = self._policy_phase(rollout, next_value, env_steps, logger)
        if not self._options.enabled or self._warmup.holds_policy(env_steps):
            return

        advantage = self._advantages(rollout, next_value, self._aux_loss.gamma, self._aux_loss.td_lambda)
        target = advantage + rollout.extras["value"]
        self._aux_buffer.add(rollout, target=target, **rollout.state_columns(), **cost_target)
        logger.scalar("memory/aux_buffer_gb", self._aux_buffer.nbytes / 1e9)
        epoch_seconds = logger.phase_seconds["policy"] / self.config.num_updates_per_train_iter
        self.deferred_seconds += epoch_seconds * self._options.num_updates_per_train_iter
        if self._aux_buffer.num_rollouts >= self._options.interval:
            batch = self._in_sequences(self._aux_buffer.gather_all(), self._aux_length)
            self._aux_phase(batch, env_steps, logger)
            self._aux_buffer.clear()
            self.deferred_seconds = 0.0

    def training_state(self) -> dict[str, Any]:
        aux = {
            "aux_optimizer": self._aux_learner.optimizer.state_dict(),
            "aux_buffer": self._aux_buffer.state_dict(),
        }
        return super().training_state() | aux

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        super().load_training_state(state)
        self._aux_learner.optimizer.load_state_dict(state["aux_optimizer"])
        self._aux_buffer.load_state_dict(state["aux_buffer"])

    def _aux_phase(self, batch: Batch, env_steps: int, logger: Logger) -> None:
        # The KL holds the policy to what it is now, not to the older ones that collected these steps.
        with logger.phase("aux_reference", math.ceil(len(batch) / self.micro_batch_size)) as advance:

            def current_policy(part: Batch) -> Tensor:
                advance()
                return self._predict(part).policy

            old_policy = self._learner.predict(batch, current_policy)
        batch = batch.with_columns(old_policy=old_policy.to(batch["target"].device))

        options = self._options
        minibatches = batch.minibatches(
            options.mini_batch_size, self._aux_length, options.num_updates_per_train_iter
        )
        logger.scalar(
            "learning_rate/aux",
            self._aux_learner.follow_schedule(env_steps, self._warmup.rate_factor(env_steps)),
        )
        with logger.phase("aux", len(minibatches)) as advance:
            for minibatch in self._aux_learner.feed(minibatches):
                terms = self._aux_learner.step(minibatch.to(self.device), self._aux_phase_loss, "aux_")
                logger.losses(terms, "aux_")
                logger.scalar("health/aux_kl", terms["kl"])
                advance()

    def _aux_phase_loss(self, batch: Batch) -> Tensors:
        (policy, value, aux_value), features = self._predict_with_features(batch)
        assert aux_value is not None
        kl = self.network.head.kl(batch["old_policy"], policy)
        terms = self._aux_loss(value, aux_value, batch["target"], kl)
        return self._with_cost_value_loss(terms, features, batch, weight=1.0)  # its encoder moves too
