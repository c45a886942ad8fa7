"""The terms of losses. Each maps [batch] tensors to a [batch] tensor."""

from collections.abc import Callable

import gin
import torch
from torch import Tensor

from framework import ranks

ErrorLoss = Callable[[Tensor, Tensor], Tensor]


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clipping: float) -> Tensor:
    """PPO's policy loss (Schulman et al., 2017). `ratio` is the new probability over the old."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clipping, 1 + clipping) * advantage)


def standardize(advantage: Tensor, share: float | None = None) -> Tensor:
    """Over all ranks, of whose advantages these are an equal part, or else the given share."""
    deviation, mean = torch.std_mean(advantage, correction=0)
    variance, mean = ranks.pool_moments(deviation**2, mean, share)
    return (advantage - mean) / (variance.sqrt() + 1e-8)


@gin.register
def element_wise_squared_loss(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square()


@gin.register
def element_wise_huber_loss(prediction: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.huber_loss(prediction, target, reduction="none")
