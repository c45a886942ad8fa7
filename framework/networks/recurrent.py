"""Recurrent layers between an encoder and the heads. Their state is passed in and out."""

import abc
import math
from collections.abc import Callable
from typing import Annotated

import gin
import torch
from torch import Tensor, nn

from framework.core.annotations import Range

HiddenSize = Annotated[int, Range(1, 65_536)]

_LONGEST_INITIAL_STEPS = 100  # for which a new unit keeps what it holds


class RecurrentLayer(nn.Module, abc.ABC):
    """The base of recurrent layers, which are built from the number of the encoder's features.

    The heads read those features and the memory's output side by side, so nothing of the present has to pass
    through a gate.

    Args:
        hidden_size: the numbers that it outputs, which are the first of its state.
        state_size: the numbers that it carries from step to step. They are zeros at an episode's start.
    """

    def __init__(self, input_size: int, hidden_size: int, state_size: int) -> None:
        super().__init__()
        self.hidden_size, self.state_size, self.output_size = (
            hidden_size,
            state_size,
            input_size + hidden_size,
        )

    @abc.abstractmethod
    def step(self, features: Tensor, state: Tensor) -> Tensor:
        """Return the next state, [batch, state_size], from the features of one step, [batch, input_size]."""

    def forward(
        self, features: Tensor, state: Tensor, is_first: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return what the heads read, [sequence × step, output_size], and each sequence's last state.

        Args:
            features: [sequence × step, input_size].
            state: [sequence, state_size], before each sequence.
            is_first: [sequence, step], where the state is cleared. Without it, sequences have one step.
        """
        if is_first is None:
            states = state = self.step(features, state)
        else:
            after_each = []
            steps = features.unflatten(0, is_first.shape).unbind(1)
            for step_features, starts in zip(steps, is_first[..., None].unbind(1), strict=True):
                after_each.append(state := self.step(step_features, state.masked_fill(starts, 0.0)))
            states = torch.stack(after_each, 1).flatten(0, 1)
        return torch.cat([features, states[:, : self.hidden_size]], 1), state


RecurrentCtor = Callable[..., RecurrentLayer]


@gin.configurable(denylist=["input_size"])
class GRUMemory(RecurrentLayer):
    """A gated recurrent unit (Cho et al., 2014)."""

    def __init__(self, input_size: int, hidden_size: HiddenSize = 64) -> None:
        super().__init__(input_size, hidden_size, state_size=hidden_size)
        self.cell = nn.GRUCell(input_size, hidden_size)
        _reset_gate, update_gate, _candidate = _zeroed_biases(self.cell)
        update_gate += _keeping_biases(hidden_size)

    def step(self, features: Tensor, state: Tensor) -> Tensor:
        return self.cell(features, state)


@gin.configurable(denylist=["input_size"])
class LSTMMemory(RecurrentLayer):
    """A long short-term memory (Hochreiter and Schmidhuber, 1997). Its state is its output, then its cell."""

    def __init__(self, input_size: int, hidden_size: HiddenSize = 64) -> None:
        super().__init__(input_size, hidden_size, state_size=2 * hidden_size)
        self.cell = nn.LSTMCell(input_size, hidden_size)
        _input_gate, forget_gate, _candidate, _output_gate = _zeroed_biases(self.cell)
        forget_gate += _keeping_biases(hidden_size)

    def step(self, features: Tensor, state: Tensor) -> Tensor:
        return torch.cat(self.cell(features, state.chunk(2, 1)), 1)


def _zeroed_biases(cell: nn.GRUCell | nn.LSTMCell) -> tuple[Tensor, ...]:
    """Set a cell's biases to zero, and return a view of each gate's."""
    nn.init.zeros_(cell.bias_hh)
    return nn.init.zeros_(cell.bias_ih).detach().split(cell.hidden_size)


def _keeping_biases(hidden_size: int) -> Tensor:
    """Return gate biases that give units a spread of time scales, each about exp(bias) steps.

    With biases of 0 a new memory halves its state at each step, and no gradient reaches far back.
    """
    return torch.linspace(0, math.log(_LONGEST_INITIAL_STEPS), hidden_size)
