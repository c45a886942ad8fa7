"""What the trainer asks of an algorithm."""

import abc
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.collect.collector import Decision
from framework.core.errors import NonFiniteError, UserError
from framework.core.spaces import Spaces, leaf_spaces
from framework.data.chain import TransformerChain, move
from framework.data.hindsight import GoalRules
from framework.data.minibatch import Batch, in_whole_sequences
from framework.data.rollout import Rollout
from framework.data.signals import IS_FIRST_KEY, STATE_KEY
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
    micro_batch_size: int | None = None  # the rows in one pass, which the run records

    def with_minibatch(
        self, num_rows: int, micro_batch_size: int, row_bytes: int, sequence_length: int = 1
    ) -> "MemoryEstimate":
        """Return the estimate, raised to cover a gradient step on so many rows of activations.

        With a memory, a micro-batch holds whole sequences of `sequence_length` rows.
        """
        size = in_whole_sequences(micro_batch_size, sequence_length)
        return replace(
            self,
            activation_bytes=max(self.activation_bytes, row_bytes * min(size, num_rows)),
            num_micro_batches=max(self.num_micro_batches, math.ceil(num_rows / size)),
            micro_batch_size=micro_batch_size,
        )


@dataclass(frozen=True)
class Needs:
    """What an algorithm needs beyond rewards and observations. A run that cannot give it is refused."""

    signals: Collection[str] = ()  # to find in `Rollout.signals`: see `framework.data.signals`
    state_size: int = 0  # of a recurrent policy, whose `explore` returns the next as `Decision.next_state`
    goals: bool = False  # a goal environment, whose rules are `Setup.goal_rules`
    value_entries: bool = False  # `TrainerConfig.value_entries`, which it keeps from its policy
    initial_env_steps: int = 0  # to collect before it learns. Until then, nothing is expected of the policy.


class Algorithm(nn.Module, abc.ABC):
    """The base of RL algorithms. Its `state_dict()` is the policy: networks and transformer statistics.

    It stays in eval mode, so that dropout and batch norm cannot make learning see another policy than the one
    that acted. `explore`, `greedy_action` and `value` record no gradients. Their `observation` is a dict of
    transformed entries, each [batch, ...] on `device`.
    """

    needs = Needs()
    # Whether `explore` keeps no state, and gives each row the same draws from torch whatever the other rows
    # hold. Then environments need not wait for a stalled one.
    explores_row_by_row = False
    # What the memory plan and the health checks read.
    memory_estimate = MemoryEstimate()
    gamma: float | None = None
    remedies = Remedies()

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.config, self.transformer, self.device = setup.config, setup.transformer, setup.device
        self.spaces = setup.spaces
        self.env_steps = 0  # of the run so far, for schedules of exploration. The trainer keeps it.
        self.warnings: list[str] = []  # about its settings, shown before training

    @abc.abstractmethod
    def explore(self, observation: Tensors) -> Decision:
        """Return the actions to collect with, and the extras to keep in the rollout, each [batch, ...]."""

    @abc.abstractmethod
    def greedy_action(self, observation: Tensors) -> Tensor:
        """Return the best actions, [batch, *action shape], as the environment takes them."""

    @abc.abstractmethod
    def value(self, observation: Tensors) -> Tensor:
        """Return each observation's value, [batch], in units of transformed rewards."""

    @abc.abstractmethod
    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        """Learn from one iteration's rollout.

        Args:
            rollout: raw transitions on the CPU, [time, environment, ...].
            env_steps: the run's environment steps before this rollout.
            logger: takes the update's scalars and progress.
        """

    @abc.abstractmethod
    def training_state(self) -> dict[str, Any]:
        """Return all that a resumed run needs beyond `state_dict()`, as tensors and built-in values."""

    @abc.abstractmethod
    def load_training_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `training_state` returned."""

    def next_recurrent_state(self, observation: Tensors) -> Tensor:
        """Return a recurrent policy's state after the observation, [batch, state]."""
        raise NotImplementedError(f"{type(self).__name__} has a state, so it needs next_recurrent_state.")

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
        if self.needs.state_size:
            observation = observation | {STATE_KEY: batch[STATE_KEY][::length]}
            observation |= {IS_FIRST_KEY: batch[IS_FIRST_KEY].view(-1, length)} if length > 1 else {}
        return move(observation, self.device)


@runtime_checkable
class LearnsFromDatasets(Protocol):
    """An algorithm for which `TrainerConfig.dataset` can stand in for a teacher."""

    def log_held_out(self, rollout: Rollout, logger: Logger) -> None:
        """Log the loss on steps of the dataset that training never sees."""


def initial_state(algorithm: Algorithm, num_rows: int) -> Tensors:
    """Return what a recurrent policy's input has at an episode's start, and nothing for any other."""
    size = algorithm.needs.state_size
    return {STATE_KEY: torch.zeros(num_rows, size, device=algorithm.device)} if size else {}


def has_trained_values(algorithm: Algorithm) -> bool:
    """Return False for a student whose teacher gave it no values."""
    return bool(getattr(algorithm, "was_taught_values", True))


def require_finite(algorithm: Algorithm) -> None:
    """Raise `NonFiniteError` if a weight is not finite or a buffer holds NaN.

    Even a finite gradient can cause that, and such a policy must never replace a good one.
    """
    spoilt = {name: ~weight.isfinite() for name, weight in algorithm.named_parameters()}
    spoilt |= {name: buffer.isnan() for name, buffer in algorithm.named_buffers()}  # a bound may be infinite
    for name, is_spoilt in spoilt.items():
        if is_spoilt.any():
            raise NonFiniteError(
                f"the update made '{name}' non-finite.",
                "huge observations or rewards, or a learning rate that is far too high.",
                f"clip them in the environment, or {algorithm.remedies.learn_slower}.",
            )


def refuse_unused_memory(algorithm: Algorithm) -> None:
    if algorithm.config.memory_ctor and not algorithm.needs.state_size:
        raise UserError(
            f"{type(algorithm).__name__} cannot train a memory. Use PPO or PPG, or set "
            "TrainerConfig.memory_ctor to None and show it the latest frames with @FrameStacker.",
            "TrainerConfig.memory_ctor",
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
    if setup.config.value_entries is not None and not algorithm.needs.value_entries:
        raise UserError(
            f"{type(algorithm).__name__} has no critic that could read other entries than its policy. Remove "
            "TrainerConfig.value_entries, or use PPO or PPG.",
            "TrainerConfig.value_entries",
        )
    refuse_unused_memory(algorithm)
    for module in algorithm.eval().modules():
        if isinstance(module, nn.RNNBase):  # cuDNN gives a recurrent layer no gradients in eval mode
            module.train().dropout = 0.0
    return algorithm
