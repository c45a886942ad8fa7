"""An encoder for observations that end in a ring of lidar rays."""

import math
from collections.abc import Sequence

import gin
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.annotations import NonNegativeInt, PositiveInt
from framework.core.errors import UserError
from framework.networks.encoders import describe_shapes
from framework.networks.sets import max_pool_rows, relu_layers

_RAYS_PER_PATCH, _FEATURES_PER_RAY = 4, 5
# Lengths are shares of the lidar's range, and chosen for 50 m and 10 frames a second.
_AHEAD_UNIT, _ASIDE_UNIT, _CHANGE_UNIT = 0.4, 0.1, 0.02
_MAX_CLOSING = 3.0  # in change units, so 30 m/s. Beyond it the ray has moved to another object.


@gin.configurable(denylist=["space"])
class LidarEncoder(nn.Module):
    """Turns each ray into a point with a speed, pools the points by sector, and joins the other numbers.

    A frame is `num_others` numbers and then `num_rays` distances at even angles from straight ahead, all from
    0 to 1, where 1 means that the ray hit nothing. The defaults fit MetaDrive's 'State'. Under
    `@FrameStacker` it reads the newest frame, and its change from the oldest.

    Args:
        num_sectors: the equal parts of the ring. Each keeps the maximum of each feature over its rays.
        sector_size: the features of a sector. One linear map gives them for every 4 neighbouring rays.
        num_trailing: further numbers, which follow the rays.
    """

    ahead: Tensor
    aside: Tensor

    def __init__(
        self,
        space: Space,
        num_others: NonNegativeInt = 19,
        num_rays: PositiveInt = 240,
        num_sectors: PositiveInt = 12,
        sector_size: PositiveInt = 32,
        hidden_sizes: Sequence[PositiveInt] = (192, 160),
        num_trailing: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        self._num_trailing, num_others = num_trailing, num_others + num_trailing
        self._num_frames = _count_frames(space, num_others + num_rays)
        if num_rays % (num_sectors * _RAYS_PER_PATCH):
            raise UserError(
                f"{num_rays} rays do not make {num_sectors} equal sectors, each with a multiple of "
                f"{_RAYS_PER_PATCH} rays. Change LidarEncoder.num_sectors.",
                "LidarEncoder.num_sectors",
            )
        self._num_others, self._patches_per_sector = num_others, num_rays // num_sectors // _RAYS_PER_PATCH
        angles = torch.arange(num_rays) * math.tau / num_rays
        self.register_buffer("ahead", angles.cos() / _AHEAD_UNIT, persistent=False)
        self.register_buffer("aside", angles.sin() / _ASIDE_UNIT, persistent=False)
        # With no bias, an empty sector gives zeros.
        self.embedding = nn.Linear(_FEATURES_PER_RAY * _RAYS_PER_PATCH, sector_size, bias=False)
        nn.init.orthogonal_(self.embedding.weight, gain=0.7)
        self.layers = relu_layers(num_sectors * sector_size + 2 * num_others, hidden_sizes)

    def forward(self, observation: Tensor) -> Tensor:
        frames, first_ray = observation.unflatten(1, (self._num_frames, -1)), self._num_others
        if self._num_trailing:
            frames = frames.roll(self._num_trailing, 2)
        newest = frames[:, -1]
        change = (newest - frames[:, 0]) / (_CHANGE_UNIT * max(1, self._num_frames - 1))
        features = self._describe_rays(newest[:, first_ray:], change[:, first_ray:])
        patches = torch.stack([each.unflatten(1, (-1, _RAYS_PER_PATCH)) for each in features], 2).flatten(2)
        sectors = max_pool_rows(self.embedding(patches), self._patches_per_sector).relu()
        others = 4 * newest[:, :first_ray] - 2, change[:, :first_ray].clamp(-2, 2)
        return self.layers(torch.cat([sectors, *others], dim=1))

    def _describe_rays(self, distance: Tensor, change: Tensor) -> list[Tensor]:
        """Return each ray's hit, nearness, position ahead and aside, and speed along the ray, or zeros."""
        hit = (1 - distance).sign()
        reach = distance * hit
        return [
            hit,
            0.2 * hit / (distance + 0.03),
            reach * self.ahead,
            (reach * self.aside).clamp(-2, 2),  # which lane it is in matters only near the ego's
            change * hit * (change.abs() < _MAX_CLOSING),
        ]


def _count_frames(space: Space, frame_size: int) -> int:
    if not isinstance(space, Box) or len(space.shape) != 1 or space.shape[0] % frame_size:
        raise UserError(
            f"LidarEncoder takes one vector of frames of {frame_size} numbers, such as MetaDrive's 'State', "
            f"but the observation is {describe_shapes(space)}. Set its num_others and num_rays, or use "
            "@MlpEncoder.",
            "@LidarEncoder",
        )
    if space.low.min() != 0 or space.high.max() != 1:
        raise UserError(
            f"LidarEncoder takes numbers from 0 to 1, but its input runs from {space.low.min():g} to "
            f"{space.high.max():g}. Remove any transformer that rescales it, or use @MlpEncoder.",
            "@LidarEncoder",
        )
    return space.shape[0] // frame_size
