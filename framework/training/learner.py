"""Gradient steps on minibatches. Splitting one into micro-batches to suit the device keeps its gradient."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from framework.core import ranks
from framework.core.console import warn
from framework.core.errors import NonFiniteError, RunError
from framework.core.random_streams import random_position, random_streams_kept
from framework.core.schedules import Schedule
from framework.data.minibatch import Batch
from framework.data.read_ahead import read_ahead
from framework.data.store import Tensors
from framework.training.micro_batches import LossFunction, backpropagate_in_turn, backpropagate_side_by_side
from framework.training.optimizers import OptimizerCtor

T = TypeVar("T")


class Learner:
    """Takes a network's gradient steps, in micro-batches and with gradients averaged over all ranks.

    Args:
        optimizer_ctor: builds the optimiser from the network's trainable parameters.
        micro_batch_size: the most rows in one pass. It is halved when the GPU runs out of memory.
        learning_rate_schedule: a factor on the optimiser's rate, which `follow_schedule` applies.
        max_grad_norm: the norm that larger gradients are scaled down to.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer_ctor: OptimizerCtor,
        micro_batch_size: int,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimizer = optimizer_ctor(self._parameters)
        self.optimizer.register_load_state_dict_post_hook(_lay_out_like_weights)
        self._network = network
        self._base_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._micro_batch_size = micro_batch_size
        self._schedule, self._max_grad_norm = learning_rate_schedule, max_grad_norm
        self._device = self._parameters[0].device
        self._may_use_threads = self._device.type == "cpu"
        # For a warm-up to set: a further factor on the rate, and weights that a step leaves as they are.
        self.rate_factor = 1.0
        self.held: Sequence[nn.Parameter] = ()

    @property
    def learn_slower(self) -> str:
        """The advice to lower the learning rate, with that setting's name and value."""
        return f"lower {type(self.optimizer).__name__}.lr (now {self._base_rates[0]:g})"

    def follow_schedule(self, env_steps: int) -> float:
        """Set the learning rate for this point of the run, and return it."""
        factor = self.rate_factor * (float(self._schedule(env_steps)) if self._schedule else 1.0)
        for group, base_rate in zip(self.optimizer.param_groups, self._base_rates, strict=True):
            group["lr"] = base_rate * factor
        return self._base_rates[0] * factor

    def feed(self, minibatches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield minibatches for `step`. On a GPU, each is decoded while it learns from the one before."""
        return read_ahead(minibatches, self._micro_batch_size, self._device)

    def step(self, minibatch: Batch, loss: LossFunction, prefix: str = "") -> Tensors:
        """Take one gradient step, and return the loss's scalar terms and 'grad_norm', before clipping.

        Args:
            loss: maps a micro-batch to named means over its rows, of which 'total' is minimised. On a CPU it
                may run for several micro-batches at once.
            prefix: goes before a term's name in an error, as it does in the metrics.
        """
        terms = self._in_micro_batches(minibatch, lambda size: self._backpropagate(minibatch, loss, size))
        if ranks.count() > 1:
            terms = _average_over_ranks(self._parameters, terms, minibatch.share)
        for parameter in self.held:
            parameter.grad = None
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if not (math.isfinite(norm) and math.isfinite(terms["total"])):
            raise self.non_finite_error(self._first_non_finite(terms, prefix))
        if self._max_grad_norm and float(norm) > self._max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, norm)
        self.optimizer.step()
        return terms | {"grad_norm": norm}

    @torch.no_grad()
    def predict(self, batch: Batch, function: Callable[[Batch], Tensor]) -> Tensor:
        """Return `function` of the batch, [row, ...] on the CPU, run in micro-batches without gradients."""
        return self._in_micro_batches(
            batch, lambda size: torch.cat([function(part) for part in self.feed(batch.split(size))]).cpu()
        )

    def non_finite_error(self, what: str) -> NonFiniteError:
        return NonFiniteError(
            f"{what} is not finite.",
            "huge observations or rewards, or a learning rate that made the weights diverge.",
            f"{self.learn_slower}, or scale the data with @ObservationNormalizer and @RewardNormalizer.",
        )

    def _backpropagate(self, minibatch: Batch, loss: LossFunction, size: int) -> Tensors:
        self._drop_gradients()
        if self._may_use_threads and len(minibatch) > size and torch.get_num_threads() > 1:
            with random_streams_kept():
                position = random_position()
                terms = backpropagate_side_by_side(minibatch, loss, size, self._parameters)
                if random_position() == position:
                    return terms
            # The loss draws random numbers, and timing must not decide which rows get which.
            self._may_use_threads = False
            self._drop_gradients()
        return backpropagate_in_turn(minibatch, loss, size, self._device)

    def _drop_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _in_micro_batches(self, batch: Batch, work: Callable[[int], T]) -> T:
        """Return `work(micro_batch_size)`, retried with half the size whenever the GPU runs out of memory."""
        while True:
            try:
                return work(self._micro_batch_size)
            except torch.OutOfMemoryError:
                size = min(self._micro_batch_size, len(batch))
                if batch.sequence_length > 1 and size < 2 * batch.sequence_length:
                    raise RunError(
                        f"the GPU has no memory for even one sequence of {batch.sequence_length} steps. "
                        "Lower mini_batch_length, stop its other jobs, or shrink the encoder."
                    ) from None
                if not (smaller := size // 2):
                    raise RunError(
                        "the GPU has no memory for even one row. Stop its other jobs, or shrink the encoder."
                    ) from None
            self._micro_batch_size = smaller
            warn(f"the GPU ran out of memory, so the run goes on with micro-batches of {smaller}.")

    def _first_non_finite(self, terms: Tensors, prefix: str) -> str:
        for name in sorted(terms, key=lambda name: name == "total"):  # the total only follows its parts
            if not math.isfinite(terms[name]):
                return f"the loss term '{prefix}{name}'"
        for name, parameter in self._network.named_parameters():
            if parameter.grad is not None and not parameter.grad.isfinite().all():
                return f"the gradient of '{name}'"
        return "the gradient's norm"


def _average_over_ranks(parameters: list[nn.Parameter], terms: Tensors, share: float | None) -> Tensors:
    """Average the gradients over all ranks in place, and return the averaged terms, with one all-reduce."""
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
    is_reached = torch.tensor([float(each.grad is not None) for each in parameters]).to(gradients[0])
    parts = [is_reached, torch.stack(list(terms.values())), *gradients]
    message = torch.cat([part.flatten() for part in parts]) * (1 / ranks.count() if share is None else share)
    is_reached, values, *means = ranks.add_up(message).split([part.numel() for part in parts])
    for parameter, gradient, mean, reached in zip(
        parameters, gradients, means, is_reached.tolist(), strict=True
    ):
        # An optimiser leaves a weight without a gradient alone, but not one whose gradient is zero.
        parameter.grad = gradient.copy_(mean.view(gradient.shape)) if reached else None
    return dict(zip(terms, values, strict=True))


def _lay_out_like_weights(optimizer: torch.optim.Optimizer) -> None:
    """A fused step pairs numbers by their place in memory, and a checkpoint may have had another layout."""
    for weight, state in optimizer.state.items():
        for name, each in state.items():
            if isinstance(each, Tensor) and each.shape == weight.shape and each.stride() != weight.stride():
                state[name] = torch.empty_like(weight, dtype=each.dtype).copy_(each)
