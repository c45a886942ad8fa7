"""An encoder for observations that hold sets of objects."""

import math
from collections.abc import Sequence

import gin
import torch
from gymnasium import Space
from torch import Tensor, nn

from framework.core.annotations import PositiveInt
from framework.core.errors import UserError
from framework.data.store import Tensors
from framework.networks.encoders import as_entries, boxes_of, describe_shapes


@gin.configurable(denylist=["space"])
class SetEncoder(nn.Module):
    """Embeds each row of a table, keeps each feature's maximum over the rows, and joins the other entries.

    A table is an entry of shape [object, feature] with presence in its first column. Neither the order of its
    rows nor anything in an absent one changes the output (Zaheer et al., 2017).

    Args:
        object_sizes: the layers that each row goes through.
        hidden_sizes: the layers over the pooled tables and the vectors together.
    """

    def __init__(
        self,
        space: Space,
        object_sizes: Sequence[PositiveInt] = (32, 32),
        hidden_sizes: Sequence[PositiveInt] = (128, 128),
    ) -> None:
        super().__init__()
        shapes = {key: box.shape for key, box in boxes_of(space).items()}
        self._table_keys = [key for key, shape in shapes.items() if len(shape) == 2]
        self._vector_keys = [key for key, shape in shapes.items() if len(shape) == 1]
        if not self._table_keys or len(self._table_keys) + len(self._vector_keys) < len(shapes):
            raise UserError(
                "SetEncoder takes [object, feature] tables and vectors, such as MetaDrive's 'Objects', but "
                f"the observation is {describe_shapes(space)}. Use @DefaultEncoder.",
                "@SetEncoder",
            )
        if not (object_sizes and hidden_sizes):
            raise UserError("SetEncoder needs a layer in both object_sizes and hidden_sizes.", "@SetEncoder")
        # The last activation commutes with the maximum, and after it touches one row and not all.
        self.embeddings = nn.ModuleList(
            relu_layers(shapes[key][1], object_sizes)[:-1] for key in self._table_keys
        )
        size = len(self._table_keys) * object_sizes[-1] + sum(shapes[key][0] for key in self._vector_keys)
        self.layers = relu_layers(size, hidden_sizes)

    def forward(self, observation: Tensor | Tensors) -> Tensor:
        entries = as_entries(observation)
        pooled = [
            _max_over_rows(embed, entries[key]).relu()
            for key, embed in zip(self._table_keys, self.embeddings, strict=True)
        ]
        return self.layers(torch.cat([*pooled, *(entries[key] for key in self._vector_keys)], dim=1))


def _max_over_rows(embed: nn.Module, table: Tensor) -> Tensor:
    """Return [batch, feature] from a table [batch, object, column], whose absent rows count as zeros."""
    rows = (table * (table[..., :1] > 0)).flatten(0, 1)
    return max_pool_rows(embed(rows).unflatten(0, (-1, table.shape[1])), table.shape[1])


def max_pool_rows(features: Tensor, group_size: int) -> Tensor:
    """Return [batch, group × feature] from [batch, row, feature]: the maxima of consecutive rows."""
    # Pooled as a channels-last image, which makes a gradient step a tenth faster than `amax` does.
    image = features.unflatten(1, (-1, 1)).permute(0, 3, 1, 2)
    return nn.functional.max_pool2d(image, (group_size, 1)).permute(0, 2, 3, 1).flatten(1)


def relu_layers(size: int, sizes: Sequence[int]) -> nn.Sequential:
    """Return fully connected layers from `size` inputs, each with a ReLU after it."""
    layers = nn.Sequential()
    for next_size in sizes:
        # The biases stay random, which spreads the kinks over the inputs' range.
        linear = nn.Linear(size, next_size)
        nn.init.orthogonal_(linear.weight, gain=math.sqrt(2))
        layers.extend([linear, nn.ReLU(inplace=True)])
        size = next_size
    return layers
