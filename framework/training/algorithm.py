"""What the trainer asks of an algorithm."""

import abc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.collect.collector import Decision
from framework.core.errors import NonFiniteError, UserError
from framework.core.spaces import Spaces, leaf_spaces
from framework.data.chain import TransformerChain, move
from framework.data.hindsight import GoalRules
from framework.data.minibatch import Batch, in_whole_sequences
from framework.data.recurrence import IS_FIRST_KEY, STATE_KEY
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.networks.policy_value import DisjointPolicyValueNetwork
from framework.training.config import TrainerConfig
from framework.training.logger import Logger
from framework.training.remedies import Remedies


@dataclass(frozen=True)
class Setup:
    """The argument of an algorithm's constructor: the run's settings, spaces, transformers and device."""

    config: TrainerConfig
    spaces: Spaces
    transformer: TransformerChain  # its `output_spaces` are the networks' input spaces
    device: torch.device  # where its networks belong
    num_environments: int = 1  # in a rollout; under torchrun, each rank has so many
    goal_rules: GoalRules | None = None  # of a goal environment; a loaded policy has no environment

    def input_spaces(self, entries: Sequence[str] | None) -> dict[str, Box]:
        """Return the transformed inputs of a network that reads these entries of the observation."""
        read = leaf_spaces(self.spaces.only(entries).observation)
        hidden = leaf_spaces(self.spaces.observation).keys() - read.keys()
        return {key: box for key, box in self.transformer.output_spaces.items() if key not in hidden}


@dataclass(frozen=True)
class MemoryEstimate:
    """An algorithm's estimate of its activations and buffers, for the memory plan."""

    activation_bytes: int = 0  # that one micro-batch keeps for its backward pass
    num_micro_batches: int = 1  # in a minibatch; a CPU works on one for each thread
    weight_copies: int = 3  # in a checkpoint: the weights, and two for Adam
    buffer_steps: int = 0  # the environment steps that it stores beyond the rollout
    buffer_name: str = "buffer"  # what the plan calls that store
    buffer_setting: str = "the buffer's size"  # the setting to lower if it does not fit

    def with_minibatch(
        self, num_rows: int, micro_batch_size: int, row_bytes: int, sequence_length: int = 1
    ) -> "MemoryEstimate":
        """Return the estimate, raised to cover a gradient step on so many rows of activations.

        With a memory, a micro-batch holds whole sequences of `sequence_length` rows.
        """
        micro_batch_size = in_whole_sequences(micro_batch_size, sequence_length)
        return replace(
            self,
            activation_bytes=max(self.activation_bytes, row_bytes * min(micro_batch_size, num_rows)),
            num_micro_batches=max(self.num_micro_batches, math.ceil(num_rows / micro_batch_size)),
        )


class Algorithm(nn.Module, abc.ABC):
    """The base of RL algorithms. Its `state_dict()` is the policy: networks and transformer statistics.

    It stays in eval mode, so that dropout and batch norm cannot make learning see another policy than the one
    that acted. `explore`, `greedy_action` and `value` record no gradients. Their `observation` is a dict of
    transformed entries, each [batch, ...] on `device`. With a memory it also holds the state, under
    `STATE_KEY`.
    """

    # The numbers in the state of its memory, or 0. `explore` returns the next as `Decision.next_state`.
    recurrent_state_size = 0
    micro_batch_size: int | None = None  # saved with the run
    memory_estimate = MemoryEstimate()
    # Whether `explore` keeps no state, and gives each row the same draws from torch whatever the other rows
    # hold. Then environments need not wait for a stalled one.
    explores_row_by_row = False
    # An estimate of work that is put off to a later update, so that the time left can count it.
    deferred_seconds = 0.0
    # For the health checks. They also read a decision's extra 'value', and the logger's 'health/entropy'
    # and 'health/kl'.
    gamma: float | None = None
    remedies = Remedies()
    # Whether it keeps `TrainerConfig.value_entries` from its policy.
    has_separate_value_inputs = False
    # Whether it learns from `TrainerConfig.teacher`, and whether a `TrainerConfig.dataset` can stand in.
    needs_teacher = learns_from_datasets = False
    # Whether the teacher's advice should include the output of its encoder.
    needs_teacher_features = False
    # Whether it gives stored steps other goals, for which it needs `Setup.goal_rules`.
    relabels_goals = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.config, self.transformer, self.device = setup.config, setup.transformer, setup.device
        self.spaces = setup.spaces
        self.warnings: list[str] = []  # about its settings, shown before training

    @abc.abstractmethod
    def explore(self, observation: Tensors) -> Decision:
        """Return the actions to collect with, and the extras to keep in the rollout, each [batch, ...]."""

    def explore_with_advice(self, observation: Tensors, advice: Tensors, env_steps: int) -> Decision:
        """Do as `explore` in a run with a teacher, and keep what `Teacher.advise` returned as extras."""
        decision = self.explore(observation)
        return replace(decision, extras=decision.extras | advice)

    @abc.abstractmethod
    def greedy_action(self, observation: Tensors) -> Tensor:
        """Return the best actions, [batch, *action shape], as the environment takes them."""

    def sampled_action(self, observation: Tensors, env_steps: int) -> Tensor:
        """Return actions, [batch, *action shape], drawn as training would after `env_steps` steps."""
        return self.explore(observation).action

    @abc.abstractmethod
    def value(self, observation: Tensors) -> Tensor:
        """Return each observation's value, [batch], in units of transformed rewards."""

    def next_recurrent_state(self, observation: Tensors) -> Tensor:
        """Return the memory's state after the observation, [batch, state]."""
        raise NotImplementedError(f"{type(self).__name__} has a memory, so it needs next_recurrent_state.")

    @abc.abstractmethod
    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        """Learn from one iteration's rollout.

        Args:
            rollout: raw transitions on the CPU, [time, environment, ...].
            env_steps: the run's environment steps before this rollout.
            logger: takes the update's scalars and progress.
        """

    def log_held_out(self, rollout: Rollout, logger: Logger) -> None:
        """Log the loss on steps of the dataset that training never sees."""

    @abc.abstractmethod
    def training_state(self) -> dict[str, Any]:
        """Return all that a resumed run needs beyond `state_dict()`, as tensors and built-in values."""

    @abc.abstractmethod
    def load_training_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `training_state` returned."""

    @property
    def is_learning(self) -> bool:
        """Whether gradient steps have begun. Until then, nothing is expected of the policy."""
        return True

    @property
    def has_values(self) -> bool:
        """Whether `value` has been trained, so that a student may learn it."""
        return True

    @property
    def next_update_is_long(self) -> bool:
        """Whether the next update may outlast an interruption's grace period, so the trainer saves first."""
        return False

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Begin a new run from another's `state_dict()`."""
        self.load_state_dict(policy)

    def require_finite(self) -> None:
        """Raise `NonFiniteError` if a weight is not finite or a buffer holds NaN.

        Even a finite gradient can cause that, and such a policy must never replace a good one.
        """
        spoilt = {name: ~weight.isfinite() for name, weight in self.named_parameters()}
        spoilt |= {name: buffer.isnan() for name, buffer in self.named_buffers()}  # a bound may be infinite
        for name, is_spoilt in spoilt.items():
            if is_spoilt.any():
                raise NonFiniteError(
                    f"the update made '{name}' non-finite.",
                    "huge observations or rewards, or a learning rate that is far too high.",
                    f"clip them in the environment, or {self.remedies.learn_slower}.",
                )

    def no_memory_error(self) -> UserError:
        return UserError(
            f"{type(self).__name__} cannot train a memory. Use PPO or PPG, or set "
            "TrainerConfig.memory_ctor to None and show it the latest frames with @FrameStacker.",
            "TrainerConfig.memory_ctor",
        )

    def live_input(self, frames: Tensors) -> Tensors:
        """Return a network's input, [batch, ...] on `device`, from raw frames, [batch × stack, ...].

        A memory's state, [batch, state], passes through.
        """
        frames = move(frames, self.device)
        state = {STATE_KEY: frames[STATE_KEY]} if STATE_KEY in frames else {}
        return self.transformer.transform_observation(frames) | state

    def stored_input(self, batch: Batch) -> Tensors:
        """Return a network's input, [batch, ...], from stored rows. The transformers use their device."""
        frames = move(batch.read_frames(), self.transformer.device)
        observation, length = self.transformer.transform_observation(frames), batch.sequence_length
        if self.recurrent_state_size:
            observation = observation | {STATE_KEY: batch[STATE_KEY][::length]}
            observation |= {IS_FIRST_KEY: batch[IS_FIRST_KEY].view(-1, length)} if length > 1 else {}
        return move(observation, self.device)

    def initial_recurrent_state(self, num_rows: int) -> Tensors:
        """Return what to add to the frames or the input at an episode's start: nothing without a memory."""
        return (
            {STATE_KEY: torch.zeros(num_rows, self.recurrent_state_size, device=self.device)}
            if self.recurrent_state_size
            else {}
        )


def policy_value_network(algorithm: Algorithm) -> DisjointPolicyValueNetwork | None:
    """Return the algorithm's `network` if it is of this kind, whose distributions others can read."""
    network = getattr(algorithm, "network", None)
    return network if isinstance(network, DisjointPolicyValueNetwork) else None


def build_algorithm(setup: Setup) -> Algorithm:
    ctor = setup.config.algorithm_ctor
    if isinstance(ctor, type) and not issubclass(ctor, Algorithm):
        raise UserError(
            f"{ctor.__name__} is no Algorithm. Give one, such as @PPOAlgorithm.",
            "TrainerConfig.algorithm_ctor",
        )
    algorithm = ctor(setup)
    assert isinstance(algorithm, Algorithm)
    if setup.config.value_entries is not None and not algorithm.has_separate_value_inputs:
        raise UserError(
            f"{type(algorithm).__name__} has no critic that could read other entries than its policy. Remove "
            "TrainerConfig.value_entries, or use PPO or PPG.",
            "TrainerConfig.value_entries",
        )
    if setup.config.memory_ctor and not algorithm.recurrent_state_size:
        raise algorithm.no_memory_error()
    for module in algorithm.eval().modules():
        if isinstance(module, nn.RNNBase):  # cuDNN gives a recurrent layer no gradients in eval mode
            module.train().dropout = 0.0
    return algorithm
