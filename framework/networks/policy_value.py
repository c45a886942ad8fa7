"""The network of an actor-critic algorithm."""

from collections.abc import Callable
from typing import NamedTuple

import gin
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from framework.core.annotations import BySpaces
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.data.signals import IS_FIRST_KEY, STATE_KEY
from framework.data.store import Tensors
from framework.networks.encoders import EncoderCtor
from framework.networks.heads import (
    CategoricalProjectionNetwork,
    NormalProjectionNetwork,
    ProjectionNetwork,
    linear_head,
)
from framework.networks.inputs import build_encoder, encode, feature_size
from framework.networks.recurrent import RecurrentCtor

HeadCtor = Callable[..., ProjectionNetwork]


class Prediction(NamedTuple):
    """The output of `DisjointPolicyValueNetwork` for a batch of observations."""

    policy: Tensor  # [batch, ...]: the parameters of the action distribution
    value: Tensor  # [batch]
    aux_value: Tensor | None  # [batch], if there is an auxiliary head


class Features(NamedTuple):
    """What the policy's heads and the value's heads read, each [batch, features]."""

    policy: Tensor
    value: Tensor
    next_state: Tensor | None = None  # of any memory, [sequence, state], after each sequence's last row


_FROM_THE_ALGORITHM = ["encoding_network_ctor", "has_aux_head", "value_input_spaces", "memory_ctor"]


@gin.configurable(denylist=["input_spaces", "action_space", *_FROM_THE_ALGORITHM])
class DisjointPolicyValueNetwork(nn.Module):
    """A policy head and a value head, on one encoder or on one each.

    With an auxiliary head, as in PPG, the value head does not train a shared encoder: what the policy's
    encoder learns of values comes through the auxiliary head alone.

    Args:
        value_input_spaces: what the value's encoder reads, if not the policy's `input_spaces`.
        value_encoding_network_ctor: builds the value's encoder, if it is not of the policy's kind.
        memory_ctor: builds a memory to follow each encoder. The input must then hold their state.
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
        value_input_spaces: dict[str, Box] | None = None,
        value_encoding_network_ctor: EncoderCtor | None = None,
        memory_ctor: RecurrentCtor | None = None,
    ) -> None:
        super().__init__()
        if is_sharing_encoder and (value_input_spaces or value_encoding_network_ctor):
            raise UserError(
                "a value with entries or an encoder of its own cannot share the policy's. Set "
                "DisjointPolicyValueNetwork.is_sharing_encoder to False.",
                "DisjointPolicyValueNetwork.is_sharing_encoder",
            )
        value_inputs = value_input_spaces or input_spaces
        self._keys, self._value_keys = list(input_spaces), list(value_inputs)
        self.encoder = build_encoder(encoding_network_ctor, input_spaces)
        value_ctor = value_encoding_network_ctor or encoding_network_ctor
        self.value_encoder = None if is_sharing_encoder else build_encoder(value_ctor, value_inputs)

        self.num_features = size = feature_size(self.encoder, input_spaces)
        self.memory = memory_ctor(size) if memory_ctor else None
        size = size if self.memory is None else self.memory.output_size
        is_continuous = isinstance(action_space, Box)
        head_ctor = continuous_projection_net_ctor if is_continuous else discrete_projection_net_ctor
        self.head = head_ctor(size, action_space)
        value_size = size if self.value_encoder is None else feature_size(self.value_encoder, value_inputs)
        self.value_memory = memory_ctor(value_size) if memory_ctor and not is_sharing_encoder else None
        self.value_head = linear_head(
            value_size if self.value_memory is None else self.value_memory.output_size, 1
        )
        self._state_sizes = [each.state_size for each in (self.memory, self.value_memory) if each is not None]
        self.state_size = sum(self._state_sizes)
        self.aux_head = linear_head(size, 1) if has_aux_head else None
        self.cost_head: nn.Module | None = None

    def add_cost_head(self) -> None:
        """Add a second value head, for the discounted sum of costs."""
        self.cost_head = linear_head(self.value_head.in_features, 1).to(self.value_head.weight.device)

    def cost_value(self, features: Features) -> Tensor:
        """Return the cost head's output, [batch]."""
        assert self.cost_head is not None
        return self.cost_head(features.value).squeeze(1)

    def policy_parameters(self) -> list[nn.Parameter]:
        """Return the weights that the action depends on."""
        parts = (self.encoder, self.memory, self.head)
        return [weight for part in parts if part is not None for weight in part.parameters()]

    def forward(self, observation: Tensors) -> Prediction:
        return self.predict_with_features(observation)[0]

    def predict_with_features(self, observation: Tensors) -> tuple[Prediction, Features]:
        states = list(observation[STATE_KEY].split(self._state_sizes, 1)) if self.state_size else []
        is_first = observation.get(IS_FIRST_KEY)
        features = encode(self.encoder, {key: observation[key] for key in self._keys})
        if self.memory is not None:
            features, states[0] = self.memory(features, states[0], is_first)
        if self.value_encoder is not None:
            value_features = encode(self.value_encoder, {key: observation[key] for key in self._value_keys})
            if self.value_memory is not None:
                value_features, states[1] = self.value_memory(value_features, states[1], is_first)
        else:
            value_features = features if self.aux_head is None else features.detach()
        aux_value = None if self.aux_head is None else self.aux_head(features).squeeze(1)
        policy = (
            self.head(features, observation[MASK_KEY]) if MASK_KEY in observation else self.head(features)
        )
        value = self.value_head(value_features).squeeze(1)
        next_state = torch.cat(states, 1) if states else None
        return Prediction(policy, value, aux_value), Features(features, value_features, next_state)
