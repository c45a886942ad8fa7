"""The terms of losses. Each works element by element, on tensors of one shape such as [batch]."""

from collections.abc import Callable

import gin
import torch
from torch import Tensor

from algorithms.shapes import require_same_shape
from framework.core import ranks

ErrorLoss = Callable[[Tensor, Tensor], Tensor]


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clipping: float) -> Tensor:
    """Return PPO's policy loss for each sample, [batch] (Schulman et al., 2017).

    Args:
        ratio: [batch], the action's probability under the new policy over that under the old.
        advantage: [batch].
        clipping: how far the ratio may move from 1 before that stops paying.
    """
    require_same_shape(ratio=ratio, advantage=advantage)
    advantage = advantage.detach()  # a weight, which the policy loss must not train
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clipping, 1 + clipping) * advantage)


def clipped_value_loss(
    value: Tensor, old_value: Tensor, target: Tensor, clipping: float, error_loss: ErrorLoss
) -> Tensor:
    """Return the larger error of `value` and of `value` held within `clipping` of `old_value`, [batch].

    So a value gains nothing by moving further than that towards its target. All tensors are [batch].
    """
    require_same_shape(value=value, old_value=old_value, target=target)
    clipped = value.clamp(old_value - clipping, old_value + clipping)
    return torch.maximum(error_loss(value, target), error_loss(clipped, target))


def standardize(advantage: Tensor, is_present: Tensor | None = None, share: float | None = None) -> Tensor:
    """Return advantages of any shape with zero mean and unit deviation. The arguments are `moments`'."""
    deviation, mean = moments(advantage, is_present, share)
    return (advantage - mean) / (deviation + 1e-8)


def moments(
    values: Tensor, is_present: Tensor | None = None, share: float | None = None
) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean of all ranks' values.

    Args:
        is_present: of the same shape, marks those that count.
        share: this rank's weight, if that is not the number of its values.
    """
    values = values if is_present is None else values[is_present]
    deviation, mean = torch.std_mean(values, correction=0)
    variance, mean, _ = ranks.pool_moments(deviation**2, mean, values.numel() if share is None else share)
    return variance.sqrt(), mean


@gin.register
def element_wise_squared_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return each element's squared error."""
    require_same_shape(prediction=prediction, target=target)
    return (prediction - target).square()


@gin.register
def element_wise_huber_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return half of each element's squared error up to an error of 1, and a linear loss beyond."""
    require_same_shape(prediction=prediction, target=target)
    return torch.nn.functional.huber_loss(prediction, target, reduction="none")
