"""Learning from a teacher's actions: behaviour cloning, and DAgger (Ross et al., 2011)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import gin
import torch
from gymnasium.spaces import Box
from torch import Tensor
from torch.nn.functional import huber_loss

from algorithms.actor_critic import ActorCritic
from algorithms.base import build_loss
from algorithms.losses import ErrorLoss, element_wise_squared_loss
from algorithms.teaching import advice_in, disagreement, disagreement_in, teacher_divergence
from framework.collect.collector import Decision
from framework.core import ranks
from framework.core.annotations import Fraction, NonNegative, Positive, PositiveInt, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule, require_fraction, value_at
from framework.data.example_buffer import ExampleBuffer
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.signals import TEACHER_ACTION, TEACHER_FEATURES, TEACHER_POLICY, TEACHER_VALUE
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


@gin.configurable(denylist=["setup"])
@builds(DisjointPolicyValueNetwork, ImitationLoss)
class ImitationAlgorithm(ActorCritic):
    """Learns what `TrainerConfig.teacher` would do, or what was done in `TrainerConfig.dataset`.

    An iteration takes `num_updates_per_train_iter` gradient steps on `mini_batch_size` steps of its buffer.
    With a memory, that counts sequences of `mini_batch_length` steps.

    Args:
        teacher_share: the probability that a step takes the teacher's action, not the student's. At 1 this is
            behaviour cloning. A falling schedule makes it DAgger: the student learns to undo its own errors.
        greedy_student: the student takes its best action, as it will when scored, and draws none.
        prioritized: draw a step in proportion to how far the student was from the teacher when it met it.
        buffer_env_steps: how many of the latest steps it learns from.
        learning_rate_schedule, max_grad_norm, loss_ctor: as in PPO.
    """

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
        loss_ctor: Callable[..., ImitationLoss] = ImitationLoss,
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
        self._teacher_share, self._is_greedy, self._is_prioritized = (
            teacher_share,
            greedy_student,
            prioritized,
        )
        self.loss = build_loss(loss_ctor, ImitationLoss)
        if self.loss.action_weight and not isinstance(setup.spaces.action, Box):
            raise UserError(
                "ImitationLoss.action_weight is for continuous actions. Remove it.",
                "ImitationLoss.action_weight",
            )
        features = [TEACHER_FEATURES] if self.loss.feature_weight else []
        self.needs = replace(self.needs, signals=[TEACHER_ACTION, TEACHER_POLICY, TEACHER_VALUE, *features])
        self.register_buffer("was_taught_values", torch.tensor(False))
        if self.needs.state_size:
            self._length = self.config.mini_batch_length or self.config.unroll_length
            self._batch_size = self.config.drawn_batch_size("ImitationAlgorithm", "sequence")
        else:
            self._length, self._batch_size = 1, self.config.single_step_batch_size("ImitationAlgorithm")
        self._buffer = ExampleBuffer(math.ceil(buffer_env_steps / ranks.count()), self._length)
        self.saved["buffer"] = self._buffer
        self.learner = Learner(
            self.network, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self.memory_estimate = MemoryEstimate(
            buffer_steps=self._buffer.capacity,
            buffer_name="examples",
            buffer_setting="ImitationAlgorithm.buffer_env_steps",
        )
        self._plan_sequences(self._batch_size * self._length, self._length, "TrainerConfig.mini_batch_length")
        slower = self.learner.learn_slower
        self.remedies = Remedies("check that the teacher's actions vary", slower, slower)

    def explore(self, observation: Tensors) -> Decision:
        decision = super().explore(observation)
        if TEACHER_ACTION not in observation:  # it is being scored
            return decision
        own, advised = decision.action, observation[TEACHER_ACTION]
        if self._is_greedy:
            own = self.network.head.greedy_action(decision.extras["policy"])
        is_teachers = torch.rand(len(own), *[1] * (own.dim() - 1)) < value_at(
            self._teacher_share, self.env_steps
        )
        return replace(decision, action=torch.where(is_teachers.to(own.device), advised.to(own.dtype), own))

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        columns = advice_in(rollout.signals) | rollout.state_columns()
        if not self.config.dataset:
            gap = disagreement_in(rollout, self)
            logger.scalar("imitation/disagreement", gap.mean())
            logger.scalar("imitation/teacher_share", value_at(self._teacher_share, env_steps))
            if self._is_prioritized:
                columns["priority"] = (gap / (gap.mean() + 1e-8)).clamp(*_PRIORITY_RANGE)
        self._buffer.add(rollout, **columns)
        if env_steps % _SIZE_INTERVAL_ENV_STEPS < rollout.num_env_steps:
            logger.scalar("memory/examples_gb", self._buffer.nbytes / 1e9)
        self.was_taught_values.fill_(TEACHER_VALUE in columns and self.loss.td_loss_weight > 0)
        logger.scalar("learning_rate/policy", self.learner.follow_schedule(env_steps))
        count, num_updates = ranks.share_of(self._batch_size), self.config.num_updates_per_train_iter
        with logger.phase("imitate", num_updates) as advance:
            for sample in self.learner.feed(self._buffer.sample(count) for _ in range(num_updates)):
                minibatch = replace(sample, share=count / self._batch_size)
                logger.losses(self.learner.step(minibatch.to(self.device), self._imitation_loss))
                advance()

    def log_held_out(self, rollout: Rollout, logger: Logger) -> None:
        def loss_and_disagreement(part: Batch) -> Tensor:
            terms = self._imitation_loss(part.to(self.device))
            return torch.stack([terms["total"], terms["disagreement"]]).expand(len(part), 2)

        advice = {name: each.flatten(0, 1) for name, each in advice_in(rollout.signals).items()}
        steps = Batch(rollout.frames, rollout.frame_index.flatten(0, 1), advice)
        loss, gap = self.learner.predict(steps, loss_and_disagreement).mean(0)
        logger.scalar("imitation/held_out_loss", loss)
        logger.scalar("imitation/held_out_disagreement", gap)

    def _imitation_loss(self, batch: Batch) -> Tensors:
        (policy, value, _), features = self.predict(batch)
        head, target = self.network.head, batch.columns.get(TEACHER_VALUE)
        if target is not None:  # into the student's own scale of rewards
            target = target / self.transformer.restore_value(torch.ones_like(target))
        gap = disagreement(head.greedy_action(policy), batch[TEACHER_ACTION])
        taught = batch.columns.get(TEACHER_FEATURES)
        feature_gap = None if taught is None else features.policy[:, : taught.shape[1]] - taught
        return self.loss(teacher_divergence(head, policy, batch.columns), gap, value, target, feature_gap)
