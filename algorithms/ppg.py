"""Phasic policy gradient (Cobbe et al., 2021): PPO, and now and then a phase that distils values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import gin
from torch import Tensor

from algorithms.base import build_loss
from algorithms.constraints import CostConstraint
from algorithms.losses import ErrorLoss, element_wise_squared_loss
from algorithms.ppo import PPO, PPOLoss
from algorithms.shapes import require_same_shape
from algorithms.warmup import Warmup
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


@gin.configurable(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, PPOLoss, Warmup, PPGAuxOptions, PPGAuxPhaseLoss, RolloutBuffer.gather_all)
class PPGAlgorithm(PPO):
    """PPO with a periodic auxiliary phase. Each phase has its own optimiser.

    `learning_rate_schedule` and `max_grad_norm` are as in PPO, and apply to both. `constraint` and
    `loss_ctor` are as in PPO too, and `aux_loss_ctor` is `PPGAuxPhaseLoss` or a subclass.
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
        loss_ctor: Callable[..., PPOLoss] = PPOLoss,
        aux_loss_ctor: Callable[..., PPGAuxPhaseLoss] = PPGAuxPhaseLoss,
    ) -> None:
        super().__init__(
            setup,
            encoding_network_ctor,
            policy_optimizer,
            learning_rate_schedule,
            max_grad_norm,
            constraint,
            loss_ctor,
        )
        self._options = aux_options or PPGAuxOptions()
        self._aux_length = self.config.sequence_length(
            self._options.mini_batch_length, "PPGAuxOptions.mini_batch_length"
        )
        if self._options.enabled:  # left unbuilt, its bindings are reported as inactive
            self.aux_loss = build_loss(aux_loss_ctor, PPGAuxPhaseLoss)
        self._aux_learner = Learner(
            self.network, aux_optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self._aux_buffer, self._deferred_seconds = RolloutBuffer(self.device), 0.0
        self.saved |= {"aux_optimizer": self._aux_learner.optimizer, "aux_buffer": self._aux_buffer}
        if self._options.enabled:
            buffer_rows = self._options.interval * self._rollout_rows
            num_rows = min(buffer_rows, (self._options.mini_batch_size or buffer_rows) * self._aux_length)
            self._plan_sequences(num_rows, self._aux_length, "PPGAuxOptions.mini_batch_length")
            self.memory_estimate = replace(
                self.memory_estimate,
                weight_copies=5,
                buffer_steps=buffer_rows,
                buffer_name="auxiliary buffer",
                buffer_setting="PPGAuxOptions.interval",
            )
        steadier = f"raise PPGAuxPhaseLoss.policy_kl_loss_weight, or {self._aux_learner.learn_slower}"
        self.remedies = replace(self.remedies, steady_aux_phase=steadier)

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        options, next_value = self._options, self._next_values(rollout)
        columns = self._policy_phase(rollout, next_value, env_steps, logger)
        if not options.enabled or self.learner.held:  # in a warm-up the policy must not move
            return

        advantage = self._advantages(rollout, next_value, self.aux_loss.gamma, self.aux_loss.td_lambda)
        targets = {name: each for name, each in columns.items() if name.endswith("_target")}  # of the parts
        targets |= rollout.state_columns() | rollout.presence_columns()
        self._aux_buffer.add(rollout, target=advantage + rollout.extras["value"], **targets)
        logger.scalar("memory/aux_buffer_gb", self._aux_buffer.nbytes / 1e9)
        epoch_seconds = logger.phase_seconds["policy"] / self.config.num_updates_per_train_iter
        self._deferred_seconds += epoch_seconds * options.num_updates_per_train_iter
        if self._aux_buffer.num_rollouts >= options.interval:
            self._aux_phase(
                self._in_sequences(self._aux_buffer.gather_all(), self._aux_length), env_steps, logger
            )
            self._aux_buffer.clear()
            self._deferred_seconds = 0.0
        logger.deferred_seconds = self._deferred_seconds
        logger.next_update_is_long = self._aux_buffer.num_rollouts + 1 >= options.interval

    def _aux_phase(self, batch: Batch, env_steps: int, logger: Logger) -> None:
        # The KL holds the policy to what it is now, not to the older ones that collected these steps.
        with logger.phase("aux_reference", math.ceil(len(batch) / self.micro_batch_size)) as advance:

            def current_policy(part: Batch) -> Tensor:
                advance()
                return self.predict(part)[0].policy

            old_policy = self.learner.predict(batch, current_policy)
        batch = batch.with_columns(old_policy=old_policy.to(batch["target"].device))

        options = self._options
        minibatches = batch.minibatches(
            options.mini_batch_size, self._aux_length, options.num_updates_per_train_iter
        )
        self._aux_learner.rate_factor = self.learner.rate_factor
        logger.scalar("learning_rate/aux", self._aux_learner.follow_schedule(env_steps))
        with logger.phase("aux", len(minibatches)) as advance:
            for minibatch in self._aux_learner.feed(minibatches):
                terms = self._aux_learner.step(minibatch.to(self.device), self._aux_phase_loss, "aux_")
                logger.losses(terms, "aux_")
                logger.scalar("health/aux_kl", terms["kl"])
                advance()

    def _aux_phase_loss(self, batch: Batch) -> Tensors:
        batch, (policy, value, aux_value), features = self.predict_for_agents(batch)
        assert aux_value is not None
        kl = self.network.head.kl(batch["old_policy"], policy)
        terms = self.aux_loss(value, aux_value, batch["target"], kl)
        for part in self.parts:  # their heads must follow the encoder, which moves
            for name, error in part.value_terms(batch, features).items():
                terms |= {"total": terms["total"] + error, name: error}
        return terms
