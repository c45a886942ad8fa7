"""What the trainer asks of an algorithm."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from framework.collect.collector import Decision
from framework.core.errors import NonFiniteError, UserError
from framework.core.renamed import forwarded_attribute
from framework.core.spaces import Spaces
from framework.data.chain import TransformerChain, move
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.training.config import TrainerConfig
from framework.training.logger import Logger
from framework.training.remedies import Remedies


@dataclass(frozen=True)
class Setup:
    """What an algorithm is built from."""

    config: TrainerConfig
    spaces: Spaces
    transformer: TransformerChain
    device: torch.device  # where its networks belong
    num_environments: int = 1  # in a rollout; under torchrun, each rank has so many


@dataclass(frozen=True)
class MemoryEstimate:
    """What the memory plan needs to know of an algorithm."""

    activation_bytes: int = 0  # that one micro-batch keeps for its backward pass
    num_micro_batches: int = 1  # in a minibatch; a CPU works on one for each thread
    weight_copies: int = 3  # in a checkpoint: the weights, and two for Adam
    buffer_steps: int = 0  # that it keeps beyond the rollout
    buffer_name: str = "buffer"
    buffer_setting: str = "the buffer's size"


Appetite = MemoryEstimate  # its released name


class Algorithm(nn.Module, abc.ABC):
    """Its `state_dict()` is the policy: networks and transformer statistics.

    It stays in eval mode, so that dropout and batch norm cannot make learning see another policy than the
    one that acted. `explore`, `greedy_action` and `value` get transformed batches, and record no gradients.
    """

    micro_batch_size: int | None = None  # saved with the run
    memory_estimate = MemoryEstimate()
    # Whether `explore` keeps no state, and gives each row the same draws from torch whatever the other rows
    # hold. Then environments need not wait for a stalled one.
    explores_row_by_row = False
    # An estimate of work that is put off to a later update, so that the time left can count it.
    deferred_seconds = 0.0
    # For the health checks. They also read a decision's extra 'value', and the report's 'health/entropy'
    # and 'health/kl'.
    gamma: float | None = None
    remedies = Remedies()

    appetite = forwarded_attribute("memory_estimate")  # its released name

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "appetite" in vars(cls):
            cls.memory_estimate = forwarded_attribute("appetite")

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.config, self.transformer, self.device = setup.config, setup.transformer, setup.device
        self.warnings: list[str] = []  # about its settings, shown before training

    @abc.abstractmethod
    def explore(self, observation: Tensors) -> Decision: ...

    @abc.abstractmethod
    def greedy_action(self, observation: Tensors) -> Tensor: ...

    def sampled_action(self, observation: Tensors, env_steps: int) -> Tensor:
        """An action as training would take it at that point of the run."""
        return self.explore(observation).action

    @abc.abstractmethod
    def value(self, observation: Tensors) -> Tensor:
        """In units of transformed rewards."""

    @abc.abstractmethod
    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        """Learn from a rollout. `env_steps` counts the run's steps before it."""

    @abc.abstractmethod
    def training_state(self) -> dict[str, Any]:
        """All that a resumed run needs beyond `state_dict()`, as tensors and built-in values."""

    @abc.abstractmethod
    def load_training_state(self, state: Mapping[str, Any]) -> None: ...

    @property
    def is_learning(self) -> bool:
        """Until then, nothing is expected of the policy."""
        return True

    @property
    def next_update_is_long(self) -> bool:
        """The trainer saves before such an update, as an interruption would not wait for it."""
        return False

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Begin a new run from another's `state_dict()`."""
        self.load_state_dict(policy)

    def require_finite(self) -> None:
        """An update can spoil the policy with a finite gradient, and that must never displace a good one."""
        spoilt = {name: ~weight.isfinite() for name, weight in self.named_parameters()}
        spoilt |= {name: buffer.isnan() for name, buffer in self.named_buffers()}  # a bound may be infinite
        for name, is_spoilt in spoilt.items():
            if is_spoilt.any():
                raise NonFiniteError(
                    f"the update made '{name}' non-finite.",
                    "huge observations or rewards, or a learning rate that is far too high.",
                    f"clip them in the environment, or {self.remedies.learn_slower}.",
                )

    def live_input(self, frames: Tensors) -> Tensors:
        """A network's input from the raw frames of a step being taken."""
        return self.transformer.transform_observation(move(frames, self.device))

    def stored_input(self, batch: Batch) -> Tensors:
        """A network's input from stored rows, transformed on the transformers' device."""
        frames = move(batch.read_frames(), self.transformer.device)
        return move(self.transformer.transform_observation(frames), self.device)


def build_algorithm(setup: Setup) -> Algorithm:
    ctor = setup.config.algorithm_ctor
    if isinstance(ctor, type) and not issubclass(ctor, Algorithm):
        raise UserError(
            f"{ctor.__name__} is no Algorithm. Give one, such as @PPOAlgorithm.",
            "TrainerConfig.algorithm_ctor",
        )
    algorithm = ctor(setup)
    assert isinstance(algorithm, Algorithm)
    for module in algorithm.eval().modules():
        if isinstance(module, nn.RNNBase):  # cuDNN gives a recurrent layer no gradients in eval mode
            module.train().dropout = 0.0
    return algorithm
