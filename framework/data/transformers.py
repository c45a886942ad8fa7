"""Data transformers. Each works on the device where its input lies, wherever its own state is kept."""

from collections.abc import Callable, Sequence
from typing import Annotated

import gin
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.annotations import Fraction, Positive, Range
from framework.core.errors import UserError, suggest
from framework.core.spaces import is_pixels
from framework.data.moments import RunningMoments
from framework.data.store import Tensors

Boxes = dict[str, Box]


class DataTransformer(nn.Module):
    """The base of observation and reward transformers, which by itself changes nothing.

    A subclass overrides what it changes, and sets `output_spaces` to match.

    Args:
        spaces: the Box of each observation entry, as the previous transformer gives it.
    """

    def __init__(self, spaces: Boxes) -> None:
        super().__init__()
        self.output_spaces = dict(spaces)

    def transform_observation(self, observation: Tensors) -> Tensors:
        """Return the observation as `output_spaces` describes it. Each entry is [batch, ...]."""
        return observation

    def transform_reward(self, reward: Tensor) -> Tensor:
        """Return the transformed rewards, in the shape of `reward`, which may be any."""
        return reward

    def restore_value(self, value: Tensor) -> Tensor:
        """Undo on a value whatever scaling `transform_reward` applies."""
        return value

    def observe_observations(self, observation: Tensors) -> None:
        """Update statistics from observations whose entries are [batch, ...].

        It is called after each update, so that acting and learning see the same inputs.
        """

    def observe_rewards(self, reward: Tensor, ended: Tensor, is_present: Tensor | None = None) -> None:
        """Update statistics before each update. All are [time, environment]. Many agents give the last."""

    def training_state(self) -> Tensors:
        """Return the state that a resumed run needs and a policy does not."""
        return {}

    def load_training_state(self, state: Tensors) -> None: ...


@gin.configurable(denylist=["spaces"])
class FrameStacker(DataTransformer):
    """Joins the latest frames along their first axis, oldest first. An episode's first frame is repeated.

    It keeps no frames: its input holds `stack_size` consecutive rows for each row of its output.

    Args:
        fields: the entries to stack (default: all). The others keep their newest frame.
    """

    def __init__(
        self,
        spaces: Boxes,
        stack_size: Annotated[int, Range(1, 10_000)] = 4,
        fields: Sequence[str] | None = None,
    ) -> None:
        super().__init__(spaces)
        self.stack_size = stack_size
        self.fields = _choose_fields("FrameStacker", spaces, fields, lambda _: True)
        for key in self.fields:
            low, high = (
                np.concatenate([bound] * stack_size) for bound in (spaces[key].low, spaces[key].high)
            )
            self.output_spaces[key] = Box(low, high, dtype=low.dtype.type)

    def transform_observation(self, observation: Tensors) -> Tensors:
        stacks = {key: frames.unflatten(0, (-1, self.stack_size)) for key, frames in observation.items()}
        return {
            key: each.flatten(1, 2) if key in self.fields else each[:, -1] for key, each in stacks.items()
        }


@gin.configurable(denylist=["spaces"])
class ImageScaleTransformer(DataTransformer):
    """Maps uint8 pixels onto [min, max], in place of the encoders' own division by 255."""

    def __init__(
        self, spaces: Boxes, min: float = -1.0, max: float = 1.0, fields: Sequence[str] | None = None
    ) -> None:
        super().__init__(spaces)
        _require_order("ImageScaleTransformer.min", min, max)
        self._offset, self._scale = min, (max - min) / 255
        pixels = {key: space for key, space in spaces.items() if is_pixels(space)}
        self.fields = _choose_fields("ImageScaleTransformer", pixels, fields, is_pixels)
        self.output_spaces |= {key: Box(min, max, spaces[key].shape) for key in self.fields}

    def transform_observation(self, observation: Tensors) -> Tensors:
        return observation | {
            key: observation[key].float() * self._scale + self._offset for key in self.fields
        }


@gin.configurable(denylist=["spaces"])
class ObservationNormalizer(DataTransformer):
    """Gives each element zero mean and unit deviation over the run so far, clipped to ±`clipping`.

    Args:
        fields: the entries to normalise (default: all but uint8 pixels).
    """

    def __init__(self, spaces: Boxes, clipping: Positive = 10.0, fields: Sequence[str] | None = None) -> None:
        super().__init__(spaces)
        self._clipping = clipping
        # With only pixels it has nothing to do. That earns a warning, so that a template still fits them.
        is_idle = fields is None and all(map(is_pixels, spaces.values()))
        self.fields = [] if is_idle else _choose_fields("ObservationNormalizer", spaces, fields, _is_numbers)
        self.moments = nn.ModuleList(RunningMoments(spaces[key].shape) for key in self.fields)
        self.output_spaces |= {key: Box(-clipping, clipping, spaces[key].shape) for key in self.fields}

    def transform_observation(self, observation: Tensors) -> Tensors:
        return observation | {
            key: moments(observation[key].float()).clamp(-self._clipping, self._clipping)
            for key, moments in zip(self.fields, self.moments, strict=True)
        }

    def observe_observations(self, observation: Tensors) -> None:
        for key, moments in zip(self.fields, self.moments, strict=True):
            assert isinstance(moments, RunningMoments)
            moments.update(observation[key])


@gin.configurable(denylist=["spaces"])
class ObservationDifferences(DataTransformer):
    """Turns a series of readings, oldest first, into `scale` times each change, and then the newest reading.

    A network is slow to find the small differences of similar numbers, such as the acceleration in speeds.

    Args:
        fields: the entries whose last axis is such a series (default: all but uint8 pixels).
    """

    def __init__(self, spaces: Boxes, scale: Positive = 1.0, fields: Sequence[str] | None = None) -> None:
        super().__init__(spaces)
        self._scale = scale
        self.fields = _choose_fields("ObservationDifferences", spaces, fields, _is_numbers)
        self.output_spaces |= {key: Box(-np.inf, np.inf, spaces[key].shape) for key in self.fields}

    def transform_observation(self, observation: Tensors) -> Tensors:
        series = {key: observation[key].float() for key in self.fields}
        return observation | {
            key: torch.cat([(each[..., 1:] - each[..., :-1]) * self._scale, each[..., -1:]], dim=-1)
            for key, each in series.items()
        }


@gin.configurable(denylist=["spaces"])
class ObservationScaling(DataTransformer):
    """Multiplies by fixed factors. Unlike a normaliser, it treats all rows of a table of vehicles alike.

    Args:
        scale: one factor, or one for each place on the last axis.
        fields: the entries to scale (default: all but uint8 pixels).
    """

    def __init__(
        self,
        spaces: Boxes,
        scale: Positive | Sequence[Positive] = gin.REQUIRED,
        fields: Sequence[str] | None = None,
    ) -> None:
        super().__init__(spaces)
        self._scale = torch.tensor(scale, dtype=torch.float32)
        self.fields = _choose_fields("ObservationScaling", spaces, fields, _is_numbers)
        for key in self.fields:
            box, factors = spaces[key], self._scale.numpy()
            if factors.shape not in ((), box.shape[-1:]):
                raise UserError(
                    f"ObservationScaling.scale has {len(factors)} factors, but '{key}' has shape "
                    f"{box.shape}. Give {box.shape[-1]}, or set it to 1 to scale nothing.",
                    "ObservationScaling.scale",
                )
            self.output_spaces[key] = Box(box.low * factors, box.high * factors)

    def transform_observation(self, observation: Tensors) -> Tensors:
        return observation | {
            key: observation[key] * self._scale.to(observation[key].device) for key in self.fields
        }


@gin.configurable(denylist=["spaces"])
class RewardNormalizer(DataTransformer):
    """Divides rewards by the running deviation of the discounted return, and clips them to ±`clipping`.

    It subtracts no mean, as that would change whether a longer episode is better.
    """

    def __init__(self, spaces: Boxes, gamma: Fraction = 0.99, clipping: Positive = 10.0) -> None:
        super().__init__(spaces)
        self._gamma, self._clipping = gamma, clipping
        self.moments = RunningMoments(())
        self._returns = torch.zeros(())  # the discounted return so far of each episode in flight

    def transform_reward(self, reward: Tensor) -> Tensor:
        return (reward / self._scale(reward)).clamp(-self._clipping, self._clipping)

    def restore_value(self, value: Tensor) -> Tensor:
        return value * self._scale(value)

    def observe_rewards(self, reward: Tensor, ended: Tensor, is_present: Tensor | None = None) -> None:
        running, returns = self._returns.to(reward.device), []
        for step_reward, step_ended in zip(reward, ended, strict=True):
            returns.append(step_reward + self._gamma * running)
            running = returns[-1] * ~step_ended
        self._returns = running
        self.moments.update(torch.cat(returns) if is_present is None else torch.stack(returns)[is_present])

    def training_state(self) -> Tensors:
        return {"returns": self._returns}

    def load_training_state(self, state: Tensors) -> None:
        self._returns = state["returns"]

    def _scale(self, like: Tensor) -> Tensor:
        # Returns that have never varied tell nothing of the scale.
        variance = self.moments.variance.to(like)
        return torch.where(variance > 1e-16, variance.sqrt(), torch.ones_like(variance))


@gin.configurable(denylist=["spaces"])
class RewardClipping(DataTransformer):
    def __init__(self, spaces: Boxes, minmax: tuple[float, float] = (-1.0, 1.0)) -> None:
        super().__init__(spaces)
        _require_order("RewardClipping.minmax", *minmax)
        self._minmax = minmax

    def transform_reward(self, reward: Tensor) -> Tensor:
        return reward.clamp(*self._minmax)


@gin.configurable(denylist=["spaces"])
class RewardScaling(DataTransformer):
    def __init__(self, spaces: Boxes, scale: Positive = gin.REQUIRED) -> None:
        super().__init__(spaces)
        self._scale = scale

    def transform_reward(self, reward: Tensor) -> Tensor:
        return reward * self._scale

    def restore_value(self, value: Tensor) -> Tensor:
        return value / self._scale


@gin.configurable(denylist=["spaces"])
class RewardShifting(DataTransformer):
    """Adds `bias` to every reward. A negative one cancels a reward for mere survival.

    Values keep the shift: what it adds to a return depends on how long the episode will last.
    """

    def __init__(self, spaces: Boxes, bias: float = gin.REQUIRED) -> None:
        super().__init__(spaces)
        self._bias = bias

    def transform_reward(self, reward: Tensor) -> Tensor:
        return reward + self._bias


def _is_numbers(space: Box) -> bool:
    return not is_pixels(space)


def _choose_fields(
    owner: str, spaces: Boxes, fields: Sequence[str] | None, by_default: Callable[[Box], bool]
) -> list[str]:
    chosen = [key for key, space in spaces.items() if by_default(space)] if fields is None else list(fields)
    if not chosen:
        raise UserError(
            f"{owner} finds no entry of the observation to work on. Set TrainerConfig.data_transformer_ctor "
            "to a list without it, or to None.",
            "TrainerConfig.data_transformer_ctor",
        )
    for key in chosen:
        if key not in spaces:
            raise UserError(
                f"{owner} has no entry '{key}' to work on. {suggest(key, spaces)}", f"{owner}.fields"
            )
    return chosen


def _require_order(setting: str, low: float, high: float) -> None:
    if low >= high:
        raise UserError(f"{setting}: the minimum {low} must be below the maximum {high}.", setting)
