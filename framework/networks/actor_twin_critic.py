"""The networks of an off-policy actor-critic for continuous actions."""

import itertools
from collections.abc import Sequence

import gin
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import linear

from framework.core.annotations import PositiveInt
from framework.data.store import Tensors
from framework.networks.encoders import EncoderCtor
from framework.networks.heads import NormalProjectionNetwork
from framework.networks.inputs import build_encoder, encode, feature_size


class ReluLayers(nn.ModuleList):
    """Linear layers from each size to the next, with a ReLU between two."""

    def __init__(self, *sizes: int) -> None:
        super().__init__(itertools.starmap(nn.Linear, itertools.pairwise(sizes)))

    def forward(self, features: Tensor, is_frozen: bool = False) -> Tensor:
        """With `is_frozen`, a gradient reaches the input and not the weights."""
        for number, layer in enumerate(self):
            assert isinstance(layer, nn.Linear)
            weights = (
                (layer.weight.detach(), layer.bias.detach()) if is_frozen else (layer.weight, layer.bias)
            )
            features = linear(features.relu() if number else features, *weights)
        return features


class TwinCritic(nn.Module):
    """Two Q-functions on one encoder."""

    def __init__(
        self, input_spaces: dict[str, Box], action_size: int, encoder_ctor: EncoderCtor, sizes: Sequence[int]
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder_ctor, input_spaces)
        self.num_features = feature_size(self.encoder, input_spaces)
        self.twins = nn.ModuleList(ReluLayers(self.num_features + action_size, *sizes, 1) for _ in range(2))

    def features(self, observation: Tensors) -> Tensor:
        return encode(self.encoder, observation)

    def forward(self, features: Tensor, unit_action: Tensor, is_frozen: bool = False) -> Tensor:
        """Return both Q-values, [2, batch], of actions that span ±1, [batch, dimension].

        With `is_frozen`, a gradient reaches only the action.
        """
        joined = torch.cat([features.detach() if is_frozen else features, unit_action], 1)
        return torch.stack([each(joined, is_frozen).squeeze(1) for each in self.twins])


@gin.configurable(allowlist=["hidden_sizes", "is_sharing_encoder"])
class ActorTwinCriticNetwork(nn.Module):
    """An actor whose actions are a normal squashed by tanh, and a `TwinCritic`.

    Args:
        hidden_sizes: the ReLU layers after the encoder, in the actor and in each critic.
        is_sharing_encoder: the actor reads the critic's encoder, and does not train it. That halves the work
            on pictures (Yarats et al., 2021).
    """

    def __init__(
        self,
        input_spaces: dict[str, Box],
        action_space: Box,
        encoder_ctor: EncoderCtor,
        hidden_sizes: Sequence[PositiveInt] = (256, 256),
        is_sharing_encoder: bool = False,
    ) -> None:
        super().__init__()
        self.critic = TwinCritic(input_spaces, action_space.low.size, encoder_ctor, hidden_sizes)
        self.encoder = None if is_sharing_encoder else build_encoder(encoder_ctor, input_spaces)
        sizes = self.critic.num_features, *hidden_sizes
        self.layers = ReluLayers(*sizes)
        self.head = NormalProjectionNetwork(
            sizes[-1], action_space, state_dependent_std=True, squash_mean=False, scale_distribution=True
        )

    def policy(self, observation: Tensors, critic_features: Tensor | None = None) -> Tensor:
        """Return the normal before the tanh, [batch, (mean, std), dimension].

        `critic_features` of the same observation save a shared encoder its pass.
        """
        if self.encoder is not None:
            features = encode(self.encoder, observation)
        else:
            features = (
                self.critic.features(observation) if critic_features is None else critic_features
            ).detach()
        return self.head(self.layers(features).relu() if self.layers else features)

    def forward(self, observation: Tensors) -> tuple[Tensor, Tensor]:
        """Return the `policy`, and the lesser Q-value of its greedy action, [batch]."""
        features = self.critic.features(observation)
        policy = self.policy(observation, features)
        return policy, self.critic(features, policy[:, 0].tanh()).amin(0)
