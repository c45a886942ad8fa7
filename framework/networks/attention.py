"""An encoder for a list of vehicles."""

import math

import gin
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.annotations import PositiveInt
from framework.core.errors import UserError
from framework.networks.encoders import describe_shapes


@gin.configurable(denylist=["space"])
class EgoAttentionEncoder(nn.Module):
    """Encodes vehicles by the ego's attention to all that are present (Leurent and Mercat, 2019).

    It maps [batch, vehicle, feature] to [batch, output_size], with the ego in the first row and presence in
    the first column. Neither the order of the other rows nor anything in an absent one changes its output.
    """

    def __init__(
        self,
        space: Space,
        embedding_size: PositiveInt = 64,
        num_heads: PositiveInt = 2,
        output_size: PositiveInt = 128,
    ) -> None:
        super().__init__()
        if not isinstance(space, Box) or len(space.shape) != 2:
            raise UserError(
                "EgoAttentionEncoder takes one [vehicle, feature] table, such as highway-env's kinematics, "
                f"but the observation is {describe_shapes(space)}. Use @DefaultEncoder.",
                "@EgoAttentionEncoder",
            )
        self._num_heads = num_heads
        self.ego_embedding = _layers(space.shape[1], embedding_size, embedding_size)
        self.embedding = _layers(space.shape[1], embedding_size, embedding_size)
        # With a single query, the projections of keys and values fold into these two, and so cost nothing
        # for each vehicle.
        self.query = nn.Linear(embedding_size, num_heads * embedding_size)
        self.output = _layers((1 + num_heads) * embedding_size, output_size, output_size)

    def forward(self, vehicles: Tensor) -> Tensor:
        others = vehicles[:, 1:]
        is_present = others[..., 0] > 0
        ego = self.ego_embedding(vehicles[:, 0])
        embedded = torch.cat([ego[:, None], self.embedding(others.where(is_present[..., None], 0.0))], dim=1)
        scores = self.query(ego).unflatten(1, (self._num_heads, -1)) @ embedded.mT / math.sqrt(ego.shape[1])
        is_seen = nn.functional.pad(is_present, (1, 0), value=True)  # on an empty road the ego sees itself
        attended = scores.masked_fill(~is_seen[:, None], -math.inf).softmax(-1) @ embedded
        return self.output(torch.cat([ego, attended.flatten(1)], dim=1))


def _layers(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    first, second = nn.Linear(input_size, hidden_size), nn.Linear(hidden_size, output_size)
    for linear in (first, second):  # the biases stay random, which spreads the kinks over the inputs' range
        nn.init.orthogonal_(linear.weight, gain=math.sqrt(2))
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))
