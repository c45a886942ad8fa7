"""Checks on parts that each build alone, but that would spoil a run together."""

import re
from typing import Any

from gymnasium.spaces import Box
from torch import nn

from framework.core.errors import UserError
from framework.core.masks import MASK_KEY, choice_counts
from framework.core.spaces import Spaces, leaf_spaces
from framework.data.transformers import FrameStacker, ObservationNormalizer
from framework.networks.attention import EgoAttentionEncoder
from framework.networks.sets import SetEncoder
from framework.training.algorithm import Algorithm

_TABLE_NEEDS = {
    EgoAttentionEncoder: "the ego in the first row and presence in the first column",
    SetEncoder: "presence in the first column",
}
_MODE_DEPENDENT_LAYERS = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


def find_warnings(algorithm: Algorithm, spaces: Spaces) -> list[str]:
    found = [*algorithm.warnings, *_eval_mode_warnings(algorithm)]
    if any(isinstance(each, ObservationNormalizer) and not each.fields for each in algorithm.modules()):
        found.append("ObservationNormalizer does nothing here, as the observation holds only pixels.")
    entries = leaf_spaces(spaces.observation)
    if MASK_KEY not in entries and not isinstance(spaces.action, Box):
        found += [
            f"the entry '{key}' is an ordinary input. If it marks legal actions, name it '{MASK_KEY}'."
            for key, space in entries.items()
            if re.search("mask|legal|avail|valid", key.lower())
            and space.shape == (choice_counts(spaces.action).sum(),)
        ]
    return found


def _eval_mode_warnings(algorithm: Algorithm) -> list[str]:
    layers = {type(each).__name__ for each in algorithm.modules() if isinstance(each, _MODE_DEPENDENT_LAYERS)}
    return [
        f"{layer} stays in eval mode, so that learning sees the very policy that acted. It drops nothing and "
        "gathers no statistics; LayerNorm and GroupNorm work as usual."
        for layer in sorted(layers)
    ]


def refuse_blind_attention(algorithm: Algorithm, metadata: dict[str, Any]) -> None:
    """Raise `UserError` if `EgoAttentionEncoder` or `SetEncoder` would misread its table of vehicles.

    It would otherwise train for hours without seeing another car.
    """
    kinds = [kind for kind in _TABLE_NEEDS if any(isinstance(each, kind) for each in algorithm.modules())]
    if not kinds:
        return
    name = kinds[0].__name__
    needs = f"{name} needs {_TABLE_NEEDS[kinds[0]]}"
    for stage in algorithm.transformer.stages:
        if isinstance(stage, FrameStacker | ObservationNormalizer) and any(
            len(stage.output_spaces[key].shape) == 2 for key in stage.fields
        ):
            raise UserError(
                f"{needs}, which {type(stage).__name__} destroys. Remove that transformer; to scale the "
                "columns, use @ObservationScaling.",
                "TrainerConfig.data_transformer_ctor",
            )
    if (features := metadata.get("vehicle_features")) and features[0] != "presence":
        raise UserError(f"{needs}, but the features are {features}. List 'presence' first.", f"@{name}")
