"""Action heads, which ALF calls projection networks.

A head maps features to the parameters of a distribution, as one [batch, ...] tensor that can be stored. A
sample is what the distribution draws; `action` turns it into what the environment takes. Losses use the
stored sample, because a squashed or clipped action cannot be turned back into it.
"""

import abc
import math

import gin
import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal, kl_divergence
from torch.nn.functional import softplus

from framework.core.annotations import NonNegative, Positive
from framework.core.errors import UserError
from framework.core.masks import choice_counts
from framework.core.spaces import is_bounded
from framework.networks.choices import Choices

_NEAR_BOUND = 0.995  # stands for an action at its bound, which a tanh never reaches
_DEVIATIONS_BEYOND_BOUND = 1.5  # where 93% of the draws already give the bound


class ProjectionNetwork(nn.Module, abc.ABC):
    """The base of action heads, which are built from `(input_size, action_space)`.

    `forward` maps features, [batch, input_size], to a distribution's parameters, [batch, ...]. With an action
    mask it gets that as a second argument, as bools [batch, choice].
    """

    # Whether a row's sample is the same whatever the other rows hold. Not so with rejection sampling.
    samples_row_by_row = False

    @abc.abstractmethod
    def distribution(self, parameters: Tensor) -> Distribution:
        """Return the distribution with these parameters, [batch, ...]. Its log-probabilities are [batch]."""

    @abc.abstractmethod
    def action(self, sample: Tensor) -> Tensor:
        """Turn samples of the distribution into the environment's actions, [batch, *action shape]."""

    def greedy_action(self, parameters: Tensor) -> Tensor:
        """Return the actions, [batch, *action shape], at the modes of these distributions."""
        return self.action(self.distribution(parameters).mode)

    @property
    def family(self) -> str:
        """A name that two heads share if the same parameters make them act alike."""
        return type(self).__qualname__

    def sample_for(self, action: Tensor) -> Tensor:
        """Return samples that `action` would turn into these actions. Imitation needs it."""
        raise UserError(f"{type(self).__name__} cannot imitate actions. Give it the method sample_for.")

    def overshoot(self, parameters: Tensor) -> Tensor:
        """Return the squared distance of the mean beyond the bounds that actions are clipped to, [batch]."""
        return parameters.new_zeros(len(parameters))

    def draw_noise(self, batch_size: int) -> Tensor:
        """Draw the noise, [batch, ...], that `entropy` needs if it is a sampled estimate.

        It is drawn for a whole minibatch, so that the split into micro-batches changes no result.
        """
        return torch.empty(batch_size, 0)

    def entropy(self, parameters: Tensor, noise: Tensor) -> Tensor:
        """Return each distribution's entropy, [batch]. `noise` comes from `draw_noise`."""
        return self.distribution(parameters).entropy()

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        """Return KL(old ‖ new), [batch], from the parameters of both distributions."""
        return kl_divergence(self.distribution(old), self.distribution(new))

    def as_target(self, parameters: Tensor) -> Tensor:
        """Return parameters that act as these do, in the form that another policy should learn."""
        return parameters

    def histograms(self, parameters: Tensor) -> dict[str, Tensor]:
        """Return the values, by name, that TensorBoard shows as histograms of a batch of distributions."""
        return {}


def linear_head(input_size: int, output_size: int, gain: float = 1.0) -> nn.Linear:
    linear = nn.Linear(input_size, output_size)
    nn.init.normal_(linear.weight, std=gain / math.sqrt(input_size))
    nn.init.zeros_(linear.bias)
    return linear


@gin.configurable(denylist=["input_size", "action_space"])
class CategoricalProjectionNetwork(ProjectionNetwork):
    """A categorical for each variable of a Discrete, MultiDiscrete or MultiBinary space."""

    samples_row_by_row = True
    padding: Tensor
    mask_index: Tensor
    start: Tensor

    def __init__(self, input_size: int, action_space: Space, init_gain: Positive = 0.1) -> None:
        super().__init__()
        if not isinstance(action_space, Discrete | MultiDiscrete | MultiBinary):
            name = type(self).__name__
            raise UserError(f"{name} needs discrete actions, not {action_space}.", f"@{name}")
        counts = choice_counts(action_space)
        start = np.broadcast_to(getattr(action_space, "start", 0), action_space.shape or ())
        padding = np.arange(counts.max()) >= counts[:, None]
        self._is_padded = bool(padding.any())
        self.register_buffer("padding", torch.from_numpy(padding), persistent=False)
        # For each [variable, choice], its place in an action mask.
        self.register_buffer("mask_index", (~self.padding).flatten().cumsum(0) - 1, persistent=False)
        self.register_buffer("start", torch.tensor(start.astype(np.int64)), persistent=False)
        self.logits = linear_head(input_size, padding.size, init_gain)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return log-probabilities, [batch, variable, choice]. All are finite, so that 0 × log 0 stays 0."""
        logits = self.logits(features).view(-1, *self.padding.shape)
        if mask is None and not self._is_padded:
            return logits.log_softmax(-1)
        is_illegal = (
            self.padding if mask is None else self.padding | ~mask[:, self.mask_index].view_as(logits)
        )
        return logits.masked_fill(is_illegal, -1e30).log_softmax(-1)

    def distribution(self, parameters: Tensor) -> Distribution:
        return Choices(parameters)

    def action(self, sample: Tensor) -> Tensor:
        return sample.view(-1, *self.start.shape) + self.start

    @property
    def family(self) -> str:
        return "categorical"

    def sample_for(self, action: Tensor) -> Tensor:
        return (action.long() - self.start).reshape(len(action), -1)

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        # torch's own is infinite as soon as a probability underflows.
        return (old.exp() * (old - new)).sum((1, 2))

    def histograms(self, parameters: Tensor) -> dict[str, Tensor]:
        return {f"top_probability/{i}": each for i, each in enumerate(parameters.amax(2).exp().unbind(1))}


class ContinuousHead(ProjectionNetwork):
    """The base of heads for a Box. They work in unit actions, in which a bounded dimension spans ±1."""

    parameter_names: tuple[str, ...]  # along the second axis of its parameters
    low: Tensor
    high: Tensor
    centre: Tensor
    half_range: Tensor
    is_bounded: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        name = type(self).__name__
        if not isinstance(space, Box):
            raise UserError(f"{name} needs continuous actions, not {space}.", f"@{name}")
        low, high = (torch.tensor(bound, dtype=torch.float64).float() for bound in (space.low, space.high))
        bounded = torch.tensor(is_bounded(space))
        centre = torch.where(bounded, (high + low) / 2, torch.zeros_like(low).clamp(low, high))
        half_range = torch.where(bounded, (high - low) / 2, 1.0)
        buffers = {
            "low": low,
            "high": high,
            "centre": centre,
            "half_range": half_range,
            "is_bounded": bounded,
        }
        for key, tensor in buffers.items():
            self.register_buffer(key, tensor, persistent=False)
        self.num_dimensions, self._whole_numbers = low.numel(), np.issubdtype(space.dtype, np.integer)

    def from_unit(self, unit: Tensor) -> Tensor:
        """Return the environment's actions, [batch, *action shape], for unit actions, [batch, dimension]."""
        action = (self.centre + self.half_range * unit.view(-1, *self.low.shape)).clamp(self.low, self.high)
        return action.round() if self._whole_numbers else action

    def to_unit(self, action: Tensor) -> Tensor:
        """Undo `from_unit`."""
        return ((action.float() - self.centre) / self.half_range).nan_to_num().reshape(len(action), -1)

    @property
    def log_scale(self) -> Tensor:
        """The entropy of an action less that of its unit action. A dimension with low == high adds none."""
        return torch.where(self.half_range > 0, self.half_range, 1.0).log().sum()

    def histograms(self, parameters: Tensor) -> dict[str, Tensor]:
        named = zip(self.parameter_names, parameters.unbind(1), strict=True)
        return {f"{name}/{i}": each for name, values in named for i, each in enumerate(values.unbind(1))}


def log_tanh_slope(sample: Tensor) -> Tensor:
    """Return log(1 − tanh²) of each element, in a form that stays finite where tanh saturates."""
    return 2 * (math.log(2) - sample - softplus(-2 * sample))


class _NormalHead(ContinuousHead):
    """The base of normal heads. Parameters are [batch, (mean, std), dimension]."""

    parameter_names = ("mean", "std")
    samples_row_by_row = True

    def __init__(
        self, size: int, space: Space, state_dependent_std: bool, squash_mean: bool, scale_distribution: bool
    ) -> None:
        super().__init__(space)
        if (scale_distribution or squash_mean) and not self.is_bounded.all():
            option = f"{type(self).__name__}.{'scale_distribution' if scale_distribution else 'squash_mean'}"
            raise UserError(f"{option} needs bounded actions, not {space}. Set it to False.", option)
        self._scaled, self._squashed_mean = scale_distribution, squash_mean and not scale_distribution
        self.mean_layer = linear_head(size, self.num_dimensions, gain=0.01)
        self.std_layer = linear_head(size, self.num_dimensions, gain=0.01) if state_dependent_std else None
        self.std_bias = None if state_dependent_std else nn.Parameter(torch.zeros(self.num_dimensions))

    @abc.abstractmethod
    def mean_and_std(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and deviation from two linear outputs, [batch, dimension], that start near 0."""

    def forward(self, features: Tensor) -> Tensor:
        a = self.mean_layer(features)
        b = self.std_bias if self.std_layer is None else self.std_layer(features)
        assert b is not None
        mean, std = self.mean_and_std(a, b.expand_as(a))
        return torch.stack([mean.tanh() if self._squashed_mean else mean, std], dim=1)

    def distribution(self, parameters: Tensor) -> Distribution:
        """Return the normal before any tanh, whose Jacobian cancels in probability ratios and in the KL."""
        mean, std = parameters.unbind(1)
        return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)

    def action(self, sample: Tensor) -> Tensor:
        return self.from_unit(sample.tanh() if self._scaled else sample)

    @property
    def family(self) -> str:
        return "squashed normal" if self._scaled else "normal"

    def sample_for(self, action: Tensor) -> Tensor:
        unit = self.to_unit(action)
        return unit.clamp(-_NEAR_BOUND, _NEAR_BOUND).atanh() if self._scaled else unit

    def as_target(self, parameters: Tensor) -> Tensor:
        """Draw in a mean that lies far beyond a bound. How far changes no action, but would swamp a KL."""
        mean, std = parameters.unbind(1)
        bound = math.atanh(_NEAR_BOUND) if self._scaled else 1.0
        reach = torch.where(self.is_bounded.flatten(), bound + _DEVIATIONS_BEYOND_BOUND * std, math.inf)
        return torch.stack([mean.clamp(-reach, reach), std], dim=1)

    def overshoot(self, parameters: Tensor) -> Tensor:
        is_clipped = self.is_bounded.flatten() & (not self._scaled)
        return ((parameters[:, 0].abs() - 1).relu().square() * is_clipped).sum(-1)

    def draw_noise(self, batch_size: int) -> Tensor:
        return torch.randn(batch_size, self.num_dimensions if self._scaled else 0)

    def entropy(self, parameters: Tensor, noise: Tensor) -> Tensor:
        """Return the action's entropy, [batch]. A tanh's Jacobian is estimated from one sample."""
        entropy = self.distribution(parameters).entropy() + self.log_scale
        if not self._scaled:
            return entropy
        return entropy + log_tanh_slope(parameters[:, 0] + parameters[:, 1] * noise).sum(-1)


@gin.configurable(denylist=["input_size", "action_space"])
class NormalProjectionNetwork(_NormalHead):
    """A normal with a linear mean and a learnt log deviation. Actions are clipped to their bounds.

    Args:
        squash_mean: keep the mean within the bounds, by tanh.
        scale_distribution: squash whole samples by tanh instead.
        init_std: the deviation at the start, where bounded actions span ±1.
    """

    def __init__(
        self,
        input_size: int,
        action_space: Space,
        state_dependent_std: bool = False,
        squash_mean: bool = False,
        scale_distribution: bool = False,
        init_std: Positive = 1.0,
    ) -> None:
        super().__init__(input_size, action_space, state_dependent_std, squash_mean, scale_distribution)
        self._init_std = init_std

    def mean_and_std(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a, self._init_std * b.exp()


@gin.configurable(denylist=["input_size", "action_space"])
class StableNormalProjectionNetwork(_NormalHead):
    """A normal with σ = min_std + 1 / (softplus(b) + 1 / (max_std − min_std)) and mean a·σ.

    Learning the inverse deviation keeps gradients bounded as the policy grows certain. σ starts at 1, or
    midway between its limits if they exclude 1. The switches are those of `NormalProjectionNetwork`.
    """

    def __init__(
        self,
        input_size: int,
        action_space: Space,
        state_dependent_std: bool = False,
        squash_mean: bool = False,
        scale_distribution: bool = False,
        min_std: NonNegative = 1e-3,
        max_std: Positive = 10.0,
    ) -> None:
        super().__init__(input_size, action_space, state_dependent_std, squash_mean, scale_distribution)
        if min_std >= max_std:
            raise UserError(
                f"StableNormalProjectionNetwork.min_std ({min_std}) must be below its max_std ({max_std}).",
                "StableNormalProjectionNetwork.min_std",
            )
        self._min_std, self._min_precision = min_std, 1 / (max_std - min_std)
        init_std = 1.0 if min_std < 1 < max_std else (min_std + max_std) / 2
        excess = 1 / (init_std - min_std) - self._min_precision
        self._offset = excess + math.log(-math.expm1(-excess))  # softplus(offset) = excess

    def mean_and_std(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        std = self._min_std + 1 / (softplus(b + self._offset) + self._min_precision)
        return a * std, std
