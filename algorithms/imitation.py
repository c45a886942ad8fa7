"""Learning from a teacher's actions: behaviour cloning, and DAgger (Ross et al., 2011)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gin
import torch
from gymnasium.spaces import Box
from torch import Tensor
from torch.nn.functional import huber_loss

from algorithms.actor_critic import ActorCritic
from algorithms.losses import ErrorLoss, element_wise_squared_loss
from algorithms.teaching import advice_in, disagreement, teacher_divergence
from framework.collect.collector import Decision
from framework.core import ranks
from framework.core.annotations import Fraction, NonNegative, Positive, PositiveInt, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule, require_fraction, value_at
from framework.data.example_buffer import ExampleBuffer
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork
from framework.training.algorithm import MemoryEstimate, Setup
from framework.training.learner import Learner
from framework.training.logger import Logger
from framework.training.optimizers import Adam, OptimizerCtor
from framework.training.remedies import Remedies

# As multiples of the mean disagreement. An easy step is still drawn, and a freak one does not take over.
_PRIORITY_RANGE = (0.3, 5.0)
_SIZE_INTERVAL_ENV_STEPS = 20_000  # between readings of the buffer's size, which take a pass over it


@gin.configurable
@dataclass(frozen=True)
class ImitationLoss:
    """The divergence from the teacher + action_weight·|a − a_teacher| + td_loss_weight·(V − V_teacher)².

    Args:
        action_weight: for continuous actions. The divergence alone lets a student that is unsure widen its
            noise rather than move its mean.
        td_loss_weight: for a teacher that has values.
        feature_weight: adds so much of the Huber loss between the output of the teacher's encoder and as
            many of the student's first features. They tell it far more about a scene than an action does.
    """

    action_weight: NonNegative = 0.0
    td_loss_weight: NonNegative = 0.5
    td_error_loss_fn: ErrorLoss = element_wise_squared_loss
    feature_weight: NonNegative = 0.0

    def __call__(
        self,
        divergence: Tensor,
        gap: Tensor,
        value: Tensor,
        target: Tensor | None,
        feature_gap: Tensor | None = None,
    ) -> Tensors:
        """Return the scalar loss as 'total', and terms to log. All arguments are [batch, ...].

        Args:
            gap: the `disagreement` of the two greedy actions.
            target: the teacher's value, if it has one.
            feature_gap: the student's features less the teacher's.
        """
        terms = {"divergence": divergence.mean(), "disagreement": gap.mean()}
        total = terms["divergence"] + self.action_weight * terms["disagreement"]
        if target is not None:
            terms["value"] = self.td_error_loss_fn(value, target).mean()
            total = total + self.td_loss_weight * terms["value"]
        if feature_gap is not None:
            terms["features"] = huber_loss(feature_gap, torch.zeros_like(feature_gap))
            total = total + self.feature_weight * terms["features"]
        return {"total": total, **terms}


@gin.register(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, ImitationLoss)
class ImitationAlgorithm(ActorCritic):
    """Learns what `TrainerConfig.teacher` would do, or what was done in `TrainerConfig.dataset`.

    An iteration takes `num_updates_per_train_iter` gradient steps on `mini_batch_size` steps of its buffer.
    With a memory, that counts sequences of `mini_batch_length` steps.

    Args:
        teacher_share: the chance that a step takes the teacher's action and not the student's. At 1 this is
            behaviour cloning. A falling schedule makes it DAgger: the student learns to undo its own errors.
        greedy_student: the student takes its best action, as it will when scored, and draws none.
        prioritized: draw a step in proportion to how far the student was from the teacher when it met it.
        buffer_env_steps: how many of the latest steps it learns from.
        learning_rate_schedule, max_grad_norm: as in PPO.
    """

    needs_teacher = learns_from_datasets = True
    was_taught_values: Tensor

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        teacher_share: Fraction | Schedule = 1.0,
        greedy_student: bool = False,
        prioritized: bool = False,
        buffer_env_steps: PositiveInt = 100_000,
        optimizer: OptimizerCtor = Adam,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = None,
    ) -> None:
        super().__init__(setup, encoding_network_ctor)
        require_fraction(teacher_share, "ImitationAlgorithm.teacher_share")
        for name, is_set in (("teacher_share", teacher_share != 1), ("prioritized", prioritized)):
            if self.config.dataset and is_set:
                raise UserError(
                    f"a student cannot drive in a recording. Remove ImitationAlgorithm.{name}, or give "
                    "TrainerConfig.teacher in place of the dataset.",
                    f"ImitationAlgorithm.{name}",
                )
        self._teacher_share, self._is_greedy, self._loss = teacher_share, greedy_student, ImitationLoss()
        if self._loss.action_weight and not isinstance(setup.spaces.action, Box):
            raise UserError(
                "ImitationLoss.action_weight is for continuous actions. Remove it.",
                "ImitationLoss.action_weight",
            )
        self._is_prioritized = prioritized
        self.needs_teacher_features = self._loss.feature_weight > 0
        self.register_buffer("was_taught_values", torch.tensor(False))
        if self.recurrent_state_size:
            self._length = self.config.mini_batch_length or self.config.unroll_length
            self._batch_size = self.config.drawn_batch_size("ImitationAlgorithm", "sequence")
            self._warn_of_single_steps(self._length, "TrainerConfig.mini_batch_length")
        else:
            self._length, self._batch_size = 1, self.config.single_step_batch_size("ImitationAlgorithm")
        self._buffer = ExampleBuffer(math.ceil(buffer_env_steps / ranks.count()), self._length)
        self._learner = Learner(
            self.network, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self.memory_estimate = MemoryEstimate(
            buffer_steps=self._buffer.capacity,
            buffer_name="examples",
            buffer_setting="ImitationAlgorithm.buffer_env_steps",
        ).with_minibatch(
            self._batch_size * self._length, self.micro_batch_size, self._row_bytes, self._length
        )
        slower = self._learner.learn_slower
        self.remedies = Remedies("check that the teacher's actions vary", slower, slower)

    @property
    def has_values(self) -> bool:
        return bool(self.was_taught_values)

    def explore_with_advice(self, observation: Tensors, advice: Tensors, env_steps: int) -> Decision:
        decision = super().explore_with_advice(observation, advice, env_steps)
        own, advised = decision.action, advice["teacher_action"]
        if self._is_greedy:
            own = self.network.head.greedy_action(decision.extras["policy"])
        is_teachers = torch.rand(len(own), *[1] * (own.dim() - 1)) < value_at(self._teacher_share, env_steps)
        return replace(decision, action=torch.where(is_teachers.to(own.device), advised.to(own.dtype), own))

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        columns = advice_in(rollout.extras) | rollout.state_columns()
        if self._is_prioritized:
            gap = rollout.extras["disagreement"]
            columns["priority"] = (gap / (gap.mean() + 1e-8)).clamp(*_PRIORITY_RANGE)
        self._buffer.add(rollout, **columns)
        if env_steps % _SIZE_INTERVAL_ENV_STEPS < rollout.num_env_steps:
            logger.scalar("memory/examples_gb", self._buffer.nbytes / 1e9)
        self.was_taught_values.fill_("teacher_value" in rollout.extras and self._loss.td_loss_weight > 0)
        if not self.config.dataset:
            logger.scalar("imitation/teacher_share", value_at(self._teacher_share, env_steps))
            logger.scalar("imitation/disagreement", rollout.extras["disagreement"].mean())
        logger.scalar("learning_rate/policy", self._learner.follow_schedule(env_steps))
        count, num_updates = ranks.share_of(self._batch_size), self.config.num_updates_per_train_iter
        with logger.phase("imitate", num_updates) as advance:
            for sample in self._learner.feed(self._buffer.sample(count) for _ in range(num_updates)):
                minibatch = replace(sample, share=count / self._batch_size)
                logger.losses(self._learner.step(minibatch.to(self.device), self._imitation_loss))
                advance()

    def log_held_out(self, rollout: Rollout, logger: Logger) -> None:
        def loss_and_disagreement(part: Batch) -> Tensor:
            terms = self._imitation_loss(part.to(self.device))
            return torch.stack([terms["total"], terms["disagreement"]]).expand(len(part), 2)

        advice = {name: each.flatten(0, 1) for name, each in advice_in(rollout.extras).items()}
        steps = Batch(rollout.frames, rollout.frame_index.flatten(0, 1), advice)
        loss, gap = self._learner.predict(steps, loss_and_disagreement).mean(0)
        logger.scalar("imitation/held_out_loss", loss)
        logger.scalar("imitation/held_out_disagreement", gap)

    def training_state(self) -> dict[str, Any]:
        return {"optimizer": self._learner.optimizer.state_dict(), "buffer": self._buffer.state_dict()}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        self._learner.optimizer.load_state_dict(state["optimizer"])
        self._buffer.load_state_dict(state["buffer"])

    def _imitation_loss(self, batch: Batch) -> Tensors:
        (policy, value, _), features = self.network.predict_with_features(self.stored_input(batch))
        head, target = self.network.head, batch.columns.get("teacher_value")
        if target is not None:  # into the student's own scale of rewards
            target = target / self.transformer.restore_value(torch.ones_like(target))
        gap = disagreement(head.greedy_action(policy), batch["teacher_action"])
        taught = batch.columns.get("teacher_features")
        feature_gap = None if taught is None else features.policy[:, : taught.shape[1]] - taught
        return self._loss(teacher_divergence(head, policy, batch.columns), gap, value, target, feature_gap)
