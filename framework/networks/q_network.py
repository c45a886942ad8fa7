"""The network of a value-based algorithm."""

import math

import gin
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.masks import MASK_KEY
from framework.data.store import Tensors
from framework.networks.encoders import EncoderCtor
from framework.networks.heads import linear_head
from framework.networks.inputs import build_encoder, encode, feature_size


@gin.configurable(allowlist=["dueling"])
class QNetwork(nn.Module):
    """Maps observations to Q-values, [batch, action], with −∞ for an illegal action.

    Args:
        dueling: learn a state's value and each action's advantage apart (Wang et al., 2016).
    """

    def __init__(
        self, input_spaces: dict[str, Box], num_actions: int, encoder_ctor: EncoderCtor, dueling: bool = False
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder_ctor, input_spaces)
        size = feature_size(self.encoder, input_spaces)
        self.action_head = linear_head(size, num_actions, gain=0.1)
        self.value_head = linear_head(size, 1, gain=0.1) if dueling else None

    def forward(self, observation: Tensors) -> Tensor:
        features = encode(self.encoder, observation)
        q = self.action_head(features)
        if self.value_head is not None:
            q = self.value_head(features) + q - q.mean(1, keepdim=True)
        return q.masked_fill(~observation[MASK_KEY], -math.inf) if MASK_KEY in observation else q
