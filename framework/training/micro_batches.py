"""A minibatch's gradient from its micro-batches, and the size that suits a device."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.threads import torch_threads
from framework.data.minibatch import Batch
from framework.data.read_ahead import read_ahead
from framework.data.store import Tensors
from framework.networks.inputs import blank_input

# Maps a batch to named means over its rows. The one named 'total' is minimised; the rest are for logging.
LossFunction = Callable[[Batch], Tensors]

# Activations that one core goes through at full speed. Beyond this it waits for memory and for fresh pages.
_CPU_ACTIVATION_BYTES = 48 << 20
_CUDA_MEMORY_SHARE = 0.125
_CPU = torch.device("cpu")


def backpropagate_in_turn(
    minibatch: Batch, loss: LossFunction, size: int, device: torch.device = _CPU
) -> Tensors:
    """Add the gradient of the minibatch's loss to the weights' own, and return the loss's terms."""
    if len(minibatch) <= size:
        (terms := loss(minibatch))["total"].backward()
        return {name: term.detach() for name, term in terms.items()}
    means: Tensors = {}
    for part in read_ahead(minibatch.split(size), size, device):
        terms = _weighted(loss(part), part.num_steps / minibatch.num_steps)
        terms["total"].backward()
        means = _added(means, terms)
    return means


def backpropagate_side_by_side(
    minibatch: Batch, loss: LossFunction, size: int, weights: Sequence[nn.Parameter]
) -> Tensors:
    """Do as `backpropagate_in_turn`, with a micro-batch per thread, so that no core waits for another.

    The gradients are added in the order of the rows, whichever is ready first.
    """

    def differentiate(part: Batch) -> tuple[Tensors, Sequence[Tensor | None]]:
        terms = _weighted(loss(part), part.num_steps / minibatch.num_steps)
        return terms, torch.autograd.grad(terms["total"], weights, allow_unused=True)

    parts, num_threads, means = list(minibatch.split(size)), torch.get_num_threads(), Tensors()
    width = min(num_threads, len(parts))
    with torch_threads(1):
        for terms, gradients in _pool(width, num_threads // width).map(differentiate, parts):
            means = _added(means, terms)
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    # An optimiser's kernels take a gradient to lie in memory as its weight does.
                    weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                    weight.grad += gradient
    return means


@functools.cache
def _pool(width: int, threads_each: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # or torch would give this thread the process's count at its first operation
        torch.set_num_threads(threads_each)

    return ThreadPoolExecutor(width, "micro-batch", start)


def _weighted(terms: Tensors, share: float) -> Tensors:
    return {name: term * share for name, term in terms.items()}


def _added(sums: Tensors, terms: Tensors) -> Tensors:
    return {name: term.detach() + sums.get(name, 0) for name, term in terms.items()}


def choose_micro_batch_size(row_bytes: int, device: torch.device) -> int:
    """Return the largest power of two of rows whose activations fit the device's budget. Nothing is timed."""
    budget_bytes = _CPU_ACTIVATION_BYTES
    if device.type == "cuda":
        budget_bytes = int(torch.cuda.get_device_properties(device).total_memory * _CUDA_MEMORY_SHARE)
    return 2 ** int(math.log2(max(1, budget_bytes // row_bytes)))


def activation_bytes_per_row(network: nn.Module, input_spaces: dict[str, Box]) -> int:
    # The difference of two batch sizes leaves the weights out.
    small, large = (_saved_bytes(network.eval(), blank_input(input_spaces, rows)) for rows in (2, 3))
    return max(1, large - small)


def _saved_bytes(network: nn.Module, observation: Tensors) -> int:
    saved = []

    def keep(tensor: Tensor) -> Tensor:
        saved.append(tensor.untyped_storage())
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(observation)
    return sum({storage.data_ptr(): storage.nbytes() for storage in saved}.values())
