"""The distribution of discrete actions. torch's own takes longer to build than a small network to run."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution


class Choices(Distribution):
    """Independent categoricals, from finite log-probabilities [batch, variable, choice]."""

    def __init__(self, log_probabilities: Tensor) -> None:
        super().__init__(log_probabilities.shape[:1], log_probabilities.shape[1:2], validate_args=False)
        self._log_probabilities = log_probabilities

    @property
    def mode(self) -> Tensor:
        return self._log_probabilities.argmax(2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return draw_index(self._log_probabilities.detach().exp().expand(*sample_shape, -1, -1, -1))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_probabilities.gather(2, value.unsqueeze(2)).sum((1, 2))

    def entropy(self) -> Tensor:
        return -(self._log_probabilities.exp() * self._log_probabilities).sum((1, 2))


def draw_index(probabilities: Tensor) -> Tensor:
    """Along the last axis, as `multinomial` does, but without its checks, which also make a GPU wait."""
    waits = torch.empty_like(probabilities).exponential_().clamp_min_(1e-30)  # 0 / 0 would win
    return (probabilities / waits).argmax(-1)
