"""Running mean and variance."""

import torch
from torch import Tensor, nn

from framework.core import ranks


class RunningMoments(nn.Module):
    """The mean and variance of all samples so far, over all ranks.

    Args:
        shape: that of one sample. Each element has its own statistics.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        # In float32 the statistics would stop moving after some millions of steps.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def forward(self, batch: Tensor) -> Tensor:
        """Return `batch`, [..., *shape], standardised on its own device. The statistics do not change."""
        return (batch - self.mean.to(batch)) * (self.variance.to(batch) + 1e-8).rsqrt()

    def update(self, batch: Tensor) -> None:
        """Add `batch`, [batch, *shape], to the statistics. All ranks must call it."""
        variance, mean, size = ranks.pool_moments(
            *torch.var_mean(batch.double(), 0, correction=0), len(batch)
        )
        variance, mean = variance.to(self.mean.device), mean.to(self.mean.device)
        self.count = self.count + size
        share, shift = size / self.count, mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance
