"""An image encoder that is cheap on a CPU."""

import itertools
import math
from collections.abc import Sequence

import gin
import torch
from gymnasium import Space
from torch import Tensor, nn

from framework.core.annotations import NonNegativeInt, PositiveInt
from framework.core.errors import UserError
from framework.data.store import Tensors
from framework.networks.encoders import (
    as_entries,
    as_float,
    bfloat16_in_gradient_steps,
    boxes_of,
    image_and_others,
    xavier,
)

PATCH_SIDE = 4  # pixels


@gin.configurable(denylist=["space"])
class PatchEncoder(nn.Module):
    """Embeds each 4 × 4 patch of one image, convolves them, and joins all other entries in an MLP.

    It reads each pixel once, and a number such as a speed costs it no image plane.

    Args:
        channels: those of the patches, and then of each 3 × 3 convolution, which halves both sides.
        squeezed_channels: a last 1 × 1 convolution keeps so many, so that a fine grid makes a short vector.
        num_gated_blocks: residual blocks in the first hidden layer. They multiply features, such as a car's
            nearness by its speed, which plain layers are slow to learn.
        bfloat16: compute in bfloat16 during gradient steps. Weights, acting and targets stay in float32.
    """

    def __init__(
        self,
        space: Space,
        channels: Sequence[PositiveInt] = (32, 64, 64),
        hidden_sizes: Sequence[PositiveInt] = (256, 256),
        bfloat16: bool = False,
        squeezed_channels: PositiveInt | None = None,
        num_gated_blocks: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        self._image_key, self._vector_keys = image_and_others(space, "PatchEncoder")
        shapes = {key: box.shape for key, box in boxes_of(space).items()}
        depth, *sides = shapes[self._image_key]
        if any(side % PATCH_SIDE for side in sides):
            raise UserError(
                f"PatchEncoder needs sides that {PATCH_SIDE} divides, not {sides[0]}×{sides[1]}. "
                "Change the image's size, or use @DefaultEncoder.",
                "@PatchEncoder",
            )
        if not channels:
            raise UserError("PatchEncoder.channels needs a number, such as [32].", "PatchEncoder.channels")
        if num_gated_blocks and not hidden_sizes:
            raise UserError("gated blocks need a layer in hidden_sizes.", "PatchEncoder.num_gated_blocks")
        self.embedding = xavier(nn.Linear(depth * PATCH_SIDE**2, channels[0]))
        self.convolutions, self.layers = nn.Sequential(), nn.Sequential()
        for before, after in itertools.pairwise(channels):
            self.convolutions.extend([xavier(nn.Conv2d(before, after, 3, 2, 1)), nn.ReLU(inplace=True)])
        if squeezed_channels:
            self.convolutions.append(nn.Conv2d(channels[-1], squeezed_channels, 1))
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        stride = PATCH_SIDE * 2 ** (len(channels) - 1)
        size = (squeezed_channels or channels[-1]) * math.prod(math.ceil(side / stride) for side in sides)
        size += sum(math.prod(shapes[key]) for key in self._vector_keys)
        for before, after in itertools.pairwise([size, *hidden_sizes]):
            self.layers.extend([xavier(nn.Linear(before, after)), nn.ReLU(inplace=True)])
        for _ in range(num_gated_blocks):
            self.layers.insert(1, _GatedBlock(hidden_sizes[0]))
        self._learns_in_bfloat16 = bfloat16

    def forward(self, observation: Tensor | Tensors) -> Tensor:
        entries = as_entries(observation)
        patches = cut_into_patches(entries[self._image_key])
        # Scaling the weights saves a pass over the pixels, and bfloat16 holds 0 to 255 exactly.
        weight = self.embedding.weight / (255 if patches.dtype == torch.uint8 else 1)
        with bfloat16_in_gradient_steps(self._learns_in_bfloat16, patches.device) as dtype:
            embedded = nn.functional.linear(patches.flatten(0, 2).to(dtype), weight, self.embedding.bias)
            grid = embedded.relu_().unflatten(0, patches.shape[:3])
            features = self.convolutions(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
            vectors = [as_float(entries[key]).flatten(1).to(dtype) for key in self._vector_keys]
            return self.layers(torch.cat([features, *vectors], dim=1)).float()


class _GatedBlock(nn.Module):
    """Adds a gated linear unit (Dauphin et al., 2017) of its normalised input to that input."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GLU(), nn.Linear(size, size)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def cut_into_patches(image: Tensor) -> Tensor:
    """Return [batch, patch row, patch column, channel × 16] from [batch, channel, height, width]."""
    pixels = image.contiguous().unflatten(3, (-1, PATCH_SIDE)).unflatten(2, (-1, PATCH_SIDE))
    if image.dtype == torch.uint8 and not torch.compiler.is_exporting():  # ONNX cannot reinterpret bytes
        pixels = pixels.view(torch.int32)  # four pixels move at once, which is five times as fast
    patches = pixels.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()
    return patches if patches.dtype == image.dtype else patches.view(image.dtype)
