"""The first transformer of every run: from the entries of any supported space to boxes."""

from collections.abc import Callable

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from framework.core.masks import MASK_KEY
from framework.core.spaces import ImageLayout, Spaces, is_image, is_pixels, leaf_spaces
from framework.data.store import Tensors
from framework.data.transformers import DataTransformer


class SpaceEncoding(DataTransformer):
    """Makes categories one-hot, images channels-first, and everything but uint8 pixels float32."""

    def __init__(self, spaces: Spaces, join_image_stacks: bool = True) -> None:
        encodings = {
            key: _encoding(
                space, spaces.is_channels_last(key), spaces.stack_layout(key) if join_image_stacks else None
            )
            for key, space in leaf_spaces(spaces.observation).items()
            if key != MASK_KEY
        }
        super().__init__({key: box for key, (box, _) in encodings.items()})
        self._encoders = {key: encode for key, (_, encode) in encodings.items()}

    def transform_observation(self, observation: Tensors) -> Tensors:
        return {key: encode(observation[key]) for key, encode in self._encoders.items()}


def _encoding(
    space: Space, channels_last: bool, stack_layout: ImageLayout | None
) -> tuple[Box, Callable[[Tensor], Tensor]]:
    if isinstance(space, Discrete | MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
        return _one_hot(counts.astype(int), np.ravel(space.start).astype(int))
    if isinstance(space, MultiBinary):
        return Box(0, 1, (int(np.prod(space.shape)),)), lambda raw: raw.flatten(1).float()

    assert isinstance(space, Box)
    dtype = torch.uint8 if is_pixels(space) else torch.float32
    is_grayscale = is_pixels(space) and is_image(Box(0, 1, (1, *space.shape)))

    def encode(raw: Tensor) -> Tensor:
        if stack_layout:
            raw = (raw.movedim(4, 2) if stack_layout == "HWC" else raw).flatten(1, 2)
        elif channels_last:
            raw = raw.permute(0, 3, 1, 2)
        elif is_grayscale or not space.shape:
            raw = raw.unsqueeze(1)
        return raw.to(dtype)

    low, high = (encode(torch.tensor(bound[None]))[0].numpy() for bound in (space.low, space.high))
    return Box(low, high, dtype=low.dtype.type), encode


def _one_hot(counts: np.ndarray, starts: np.ndarray) -> tuple[Box, Callable[[Tensor], Tensor]]:
    # Each output element says whether one variable has one of its values.
    variable = torch.from_numpy(np.arange(len(counts)).repeat(counts))
    value = torch.cat([torch.arange(start, start + n) for start, n in zip(starts, counts, strict=True)])

    def encode(raw: Tensor) -> Tensor:
        variables = raw.reshape(-1, len(counts)).long()
        return (variables.index_select(1, variable.to(raw.device)) == value.to(raw.device)).float()

    return Box(0, 1, (len(value),)), encode
