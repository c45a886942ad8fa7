"""How a network hands its input to an encoder."""

from collections.abc import Callable

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.core.spaces import PLAIN_KEY
from framework.data.store import Tensors


def build_encoder(ctor: Callable[..., nn.Module], spaces: dict[str, Box]) -> nn.Module:
    return ctor(spaces[PLAIN_KEY] if list(spaces) == [PLAIN_KEY] else Dict(list(spaces.items())))


def encode(encoder: nn.Module, observation: Tensors) -> Tensor:
    entries = {key: entry for key, entry in observation.items() if key != MASK_KEY}
    return encoder(entries[PLAIN_KEY] if list(entries) == [PLAIN_KEY] else entries)


def feature_size(encoder: nn.Module, spaces: dict[str, Box]) -> int:
    with torch.no_grad():
        features = encode(encoder.eval(), blank_input(spaces, 2))
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        given = f"shape {list(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
        name = type(encoder).__name__
        raise UserError(f"{name} must return [batch, features], but 2 rows gave {given}.", f"@{name}")
    return features.shape[1]


def blank_input(spaces: dict[str, Box], batch_size: int) -> Tensors:
    return {
        key: torch.zeros(batch_size, *box.shape, dtype=getattr(torch, str(box.dtype)))
        for key, box in spaces.items()
    }
