"""A head for bounded actions whose distribution ends at the bounds (Chou et al., 2017)."""

import math

import gin
import torch
from gymnasium import Space
from torch import Tensor
from torch.distributions import Beta, Distribution, Independent

from framework.core.errors import UserError
from framework.networks.heads import ContinuousHead, linear_head

_INITIAL_EXCESS = 4.0  # of α + β over 2, so a new policy is Beta(3, 3)
_NEAR_END = 0.0025  # stands for an action at its bound, where the density is 0


@gin.configurable(denylist=["input_size", "action_space"])
class BetaProjectionNetwork(ContinuousHead):
    """A Beta distribution for each dimension, so no action is clipped. The greedy action is its mean.

    Parameters are [batch, (α, β), dimension], and samples lie between 0 and 1.
    """

    parameter_names = ("alpha", "beta")

    def __init__(self, input_size: int, action_space: Space) -> None:
        super().__init__(action_space)
        if not self.is_bounded.all():
            raise UserError(
                f"BetaProjectionNetwork needs bounded actions, not {action_space}. "
                "Use @NormalProjectionNetwork.",
                "@BetaProjectionNetwork",
            )
        self.place_and_log_excess = linear_head(input_size, 2 * self.num_dimensions, gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        # From 1 up there is one peak, and the density is finite. With the usual softplus for the exponential,
        # a policy takes far longer to grow precise, and moves its peak to a bound meanwhile.
        place, log_excess = self.place_and_log_excess(features).chunk(2, 1)
        return 1 + _INITIAL_EXCESS * log_excess.exp()[:, None] * torch.stack([place, -place], 1).sigmoid()

    def distribution(self, parameters: Tensor) -> Distribution:
        alpha, beta = parameters.unbind(1)
        return Independent(Beta(alpha, beta, validate_args=False), 1, validate_args=False)

    def action(self, sample: Tensor) -> Tensor:
        return self.from_unit(2 * sample - 1)

    def greedy_action(self, parameters: Tensor) -> Tensor:
        # Not the mode, which in a wide distribution lies at a bound, far from most draws.
        return self.action(parameters[:, 0] / parameters.sum(1))

    def sample_for(self, action: Tensor) -> Tensor:
        return ((self.to_unit(action) + 1) / 2).clamp(_NEAR_END, 1 - _NEAR_END)

    def entropy(self, parameters: Tensor, noise: Tensor) -> Tensor:
        return self.distribution(parameters).entropy() + self.num_dimensions * math.log(2) + self.log_scale
