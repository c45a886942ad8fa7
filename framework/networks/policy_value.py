"""The network of an actor-critic algorithm."""

from collections.abc import Callable
from typing import NamedTuple

import gin
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from framework.config.annotations import BySpaces
from framework.data.store import Tensors
from framework.errors import UserError
from framework.networks.encoders import EncoderCtor
from framework.networks.heads import (
    CategoricalProjectionNetwork,
    NormalProjectionNetwork,
    ProjectionNetwork,
    linear_head,
)
from framework.spaces import PLAIN_KEY

HeadCtor = Callable[..., ProjectionNetwork]


class Prediction(NamedTuple):
    policy: Tensor  # the parameters of the action distribution
    value: Tensor
    aux_value: Tensor | None


@gin.configurable(denylist=["input_spaces", "action_space", "encoding_network_ctor", "has_aux_head"])
class DisjointPolicyValueNetwork(nn.Module):
    """A policy head and a value head, on one encoder or on one each.

    With an auxiliary head, as in PPG, the value head does not train a shared encoder: what the policy's
    encoder learns of values comes through the auxiliary head alone.
    """

    def __init__(
        self,
        input_spaces: dict[str, Box],
        action_space: Space,
        encoding_network_ctor: EncoderCtor,
        has_aux_head: bool = False,
        is_sharing_encoder: bool = False,
        discrete_projection_net_ctor: BySpaces[HeadCtor] = CategoricalProjectionNetwork,
        continuous_projection_net_ctor: BySpaces[HeadCtor] = NormalProjectionNetwork,
    ) -> None:
        super().__init__()
        self._is_plain = list(input_spaces) == [PLAIN_KEY]
        space = input_spaces[PLAIN_KEY] if self._is_plain else Dict(list(input_spaces.items()))
        self.encoder = encoding_network_ctor(space)
        self.value_encoder = None if is_sharing_encoder else encoding_network_ctor(space)

        size = self._feature_size(input_spaces)
        is_continuous = isinstance(action_space, Box)
        head_ctor = continuous_projection_net_ctor if is_continuous else discrete_projection_net_ctor
        self.head = head_ctor(size, action_space)
        self.value_head = linear_head(size, 1)
        self.aux_head = linear_head(size, 1) if has_aux_head else None

    def forward(self, observation: Tensors) -> Prediction:
        features = self._encode(self.encoder, observation)
        if self.value_encoder is not None:
            value_features = self._encode(self.value_encoder, observation)
        else:
            value_features = features if self.aux_head is None else features.detach()
        aux_value = None if self.aux_head is None else self.aux_head(features).squeeze(1)
        return Prediction(self.head(features), self.value_head(value_features).squeeze(1), aux_value)

    def _encode(self, encoder: nn.Module, observation: Tensors) -> Tensor:
        return encoder(observation[PLAIN_KEY] if self._is_plain else observation)

    def _feature_size(self, input_spaces: dict[str, Box]) -> int:
        with torch.no_grad():
            features = self._encode(self.encoder.eval(), blank_input(input_spaces, 2))
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            given = (
                f"shape {list(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            )
            name = type(self.encoder).__name__
            raise UserError(f"{name} must return [batch, features], but 2 rows gave {given}.", f"@{name}")
        return features.shape[1]


def blank_input(spaces: dict[str, Box], batch_size: int) -> Tensors:
    return {
        key: torch.zeros(batch_size, *box.shape, dtype=getattr(torch, str(box.dtype)))
        for key, box in spaces.items()
    }
