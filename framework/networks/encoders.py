"""Encoders turn a batch of observations into [batch, features].

An encoder is built from its input space alone. It gets a tensor for a Box, and a dict of tensors for a Dict.
Images are channels-first. Pixels arrive as uint8 and everything else as float32.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

import gin
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d

from framework.core.annotations import BySpaces, Operational, PositiveInt, Range
from framework.core.errors import UserError
from framework.core.spaces import PLAIN_KEY, is_image
from framework.data.store import Tensors

EncoderCtor = Callable[..., nn.Module]

_MIN_NATURE_SIDE = 36
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


@gin.configurable(denylist=["space"])
class MlpEncoder(nn.Module):
    """An MLP over all entries, flattened and joined: [batch, ...] to [batch, hidden_sizes[-1]]."""

    def __init__(
        self,
        space: Space,
        hidden_sizes: Sequence[PositiveInt] = (64, 64),
        activation: Literal["tanh", "relu", "elu", "silu"] = "tanh",
    ) -> None:
        super().__init__()
        self._keys = list(boxes_of(space))
        size = sum(math.prod(box.shape) for box in boxes_of(space).values())
        self.layers = nn.Sequential()
        for hidden_size in hidden_sizes:
            linear = nn.Linear(size, hidden_size)
            nn.init.orthogonal_(linear.weight, gain=math.sqrt(2))
            nn.init.zeros_(linear.bias)
            self.layers.extend([linear, _ACTIVATIONS[activation]()])
            size = hidden_size

    def forward(self, observation: Tensor | Tensors) -> Tensor:
        entries = as_entries(observation)
        return self.layers(_join([as_float(entries[key]).flatten(1) for key in self._keys]))


@gin.configurable(denylist=["space"])
class ImpalaEncoder(nn.Module):
    """The residual network of IMPALA (Espeholt et al., 2018).

    It maps one image, [batch, channel, height, width], to [batch, flatten_output_size].

    Args:
        cnn_channel_list: the channels of each stack. A stack halves the image's height and width.
        channels_last: the memory layout. It changes the speed and not the result.
        bfloat16: convolve in bfloat16 during gradient steps. Weights, acting and targets stay in float32.
    """

    def __init__(
        self,
        space: Space,
        cnn_channel_list: Sequence[PositiveInt] = (16, 32, 32),
        num_blocks_per_stack: Annotated[int, Range(0, 1_000)] = 2,
        flatten_output_size: PositiveInt = 256,
        channels_last: Operational[bool] = True,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        channels, height, width = _image_shape(space, "ImpalaEncoder")
        self.stacks = nn.Sequential()
        for stack_channels in cnn_channel_list:
            self.stacks.append(_PooledConvolution(channels, stack_channels))
            self.stacks.extend(_ResidualBlock(stack_channels) for _ in range(num_blocks_per_stack))
            channels, height, width = stack_channels, math.ceil(height / 2), math.ceil(width / 2)
        self.linear = xavier(nn.Linear(channels * height * width, flatten_output_size))
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        self.stacks.to(memory_format=self._layout)  # type: ignore[call-overload]
        self._learns_in_bfloat16 = bfloat16

    def forward(self, image: Tensor) -> Tensor:
        with bfloat16_in_gradient_steps(self._learns_in_bfloat16, image.device):
            features = self.stacks(as_float(image.contiguous(memory_format=self._layout))).float()
        return self.linear(features.flatten(1).relu()).relu_()


@gin.configurable(denylist=["space"])
class NatureCnnEncoder(nn.Module):
    """The three convolutions and one linear layer of DQN (Mnih et al., 2015).

    It maps one image, [batch, channel, height, width], to [batch, output_size].
    """

    def __init__(self, space: Space, output_size: PositiveInt = 512) -> None:
        super().__init__()
        channels, height, width = _image_shape(space, "NatureCnnEncoder")
        if min(height, width) < _MIN_NATURE_SIDE:
            raise UserError(
                f"NatureCnnEncoder needs {_MIN_NATURE_SIDE} pixels a side or more, not {height}×{width}. "
                "Use a larger image, or @ImpalaEncoder.",
                "@NatureCnnEncoder",
            )
        self.convolutions = nn.Sequential()
        for filters, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            self.convolutions.extend([xavier(nn.Conv2d(channels, filters, kernel, stride)), nn.ReLU(True)])
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.linear = xavier(nn.Linear(channels * height * width, output_size))
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        features = self.convolutions(as_float(image.contiguous(memory_format=torch.channels_last)))
        return self.linear(features.flatten(1)).relu_()


@gin.configurable(denylist=["space"])
class ImagePlanesEncoder(nn.Module):
    """Encodes an image with a constant plane added for each other number observed, such as a velocity.

    Args:
        image_encoder_ctor: builds the encoder from [batch, channel + plane, height, width] to [batch,
            features].
    """

    def __init__(self, space: Space, image_encoder_ctor: EncoderCtor = ImpalaEncoder) -> None:
        super().__init__()
        boxes = boxes_of(space)
        self._image_key, self._plane_keys = image_and_others(space, "ImagePlanesEncoder")
        channels, *size = boxes[self._image_key].shape
        channels += sum(math.prod(boxes[key].shape) for key in self._plane_keys)
        self.image_encoder = image_encoder_ctor(Box(-math.inf, math.inf, (channels, *size)))

    def forward(self, observation: Tensor | Tensors) -> Tensor:
        entries = as_entries(observation)
        image = as_float(entries[self._image_key])
        numbers = [as_float(entries[key]).flatten(1)[..., None, None] for key in self._plane_keys]
        return self.image_encoder(
            _join([image, *(each.expand(-1, -1, *image.shape[2:]) for each in numbers)])
        )


@gin.configurable(denylist=["space"])
class DefaultEncoder(nn.Module):
    """Encodes any observation as [batch, features], joined from one encoder per image and one for the rest.

    Args:
        image_encoder_ctor: builds an encoder for each [channel, height, width] entry of 16 pixels a side or
            more.
        vector_encoder_ctor: builds the encoder of all other entries together.
    """

    def __init__(
        self,
        space: Space,
        image_encoder_ctor: BySpaces[EncoderCtor] = ImpalaEncoder,
        vector_encoder_ctor: BySpaces[EncoderCtor] = MlpEncoder,
    ) -> None:
        super().__init__()
        boxes = boxes_of(space)
        self._image_keys = [key for key, box in boxes.items() if is_image(box)]
        self._vector_keys = [key for key in boxes if key not in self._image_keys]
        self.image_encoders = nn.ModuleList(image_encoder_ctor(boxes[key]) for key in self._image_keys)
        vectors = Dict([(key, boxes[key]) for key in self._vector_keys]) if isinstance(space, Dict) else space
        self.vector_encoder = vector_encoder_ctor(vectors) if self._vector_keys else None

    def forward(self, observation: Tensor | Tensors) -> Tensor:
        entries = as_entries(observation)
        features = [
            each(entries[key]) for key, each in zip(self._image_keys, self.image_encoders, strict=True)
        ]
        if self.vector_encoder is not None:
            is_dict = isinstance(observation, dict)
            vectors = {key: entries[key] for key in self._vector_keys} if is_dict else observation
            features.append(self.vector_encoder(vectors))
        return _join(features)


def as_float(entry: Tensor) -> Tensor:
    """Return uint8 pixels as floats from 0 to 1, and any other tensor unchanged."""
    return entry.float().div_(255) if entry.dtype == torch.uint8 else entry


@contextlib.contextmanager
def bfloat16_in_gradient_steps(is_wanted: bool, device: torch.device) -> Iterator[torch.dtype]:
    """Compute in bfloat16 if that is wanted and gradients are on, and yield the type in force."""
    if is_wanted and torch.is_grad_enabled():
        with torch.autocast(device.type, torch.bfloat16):
            yield torch.bfloat16
    else:
        yield torch.float32


class _PooledConvolution(nn.Conv2d):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=3, padding=1)
        xavier(self)

    def forward(self, input: Tensor) -> Tensor:
        # A bias commutes with the maximum, and after it touches a quarter as many pixels.
        assert self.bias is not None
        pooled = max_pool2d(conv2d(input, self.weight, padding=1), kernel_size=3, stride=2, padding=1)
        return pooled.add_(self.bias[:, None, None])


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (xavier(nn.Conv2d(channels, channels, 3, padding=1)) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        # In place where autograd allows: on a CPU these passes over memory rival the convolutions.
        return self.second(self.first(features.relu()).relu_()).add_(features)


def _image_shape(space: Space, encoder: str) -> tuple[int, ...]:
    if not isinstance(space, Box) or len(space.shape) != 3:
        raise _not_one_image(space, encoder)
    return space.shape


def image_and_others(space: Space, encoder: str) -> tuple[str, list[str]]:
    """Return the key of the observation's one image, and those of its other entries."""
    images = [key for key, box in boxes_of(space).items() if len(box.shape) == 3]
    if len(images) != 1:
        raise _not_one_image(space, encoder)
    return images[0], [key for key in boxes_of(space) if key not in images]


def _not_one_image(space: Space, encoder: str) -> UserError:
    return UserError(
        f"{encoder} takes one image, but the observation is {describe_shapes(space)}. "
        "Use @DefaultEncoder, which gives each entry an encoder that fits it.",
        f"@{encoder}",
    )


def xavier(layer: Any) -> Any:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def boxes_of(space: Any) -> dict[str, Box]:
    return dict(space.spaces) if isinstance(space, Dict) else {PLAIN_KEY: space}  # type: ignore[arg-type]


def as_entries(observation: Tensor | Tensors) -> Tensors:
    return observation if isinstance(observation, dict) else {PLAIN_KEY: observation}


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def describe_shapes(space: Space) -> str:
    return ", ".join(f"'{key}' of shape {box.shape}" for key, box in boxes_of(space).items())
