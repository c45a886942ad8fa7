"""Checks on parts that each build alone, but that would spoil a run together."""

from typing import Any

from torch import nn

from framework.data.transformers import FrameStacker, ObservationNormalizer
from framework.errors import UserError
from framework.networks.attention import EgoAttentionEncoder
from framework.training.algorithm import Algorithm

_MODE_DEPENDENT_LAYERS = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


def eval_mode_warnings(algorithm: Algorithm) -> list[str]:
    layers = {type(each).__name__ for each in algorithm.modules() if isinstance(each, _MODE_DEPENDENT_LAYERS)}
    return [
        f"{layer} stays in eval mode, so that learning sees the very policy that acted. It drops nothing and "
        "gathers no statistics; LayerNorm and GroupNorm work as usual."
        for layer in sorted(layers)
    ]


def refuse_blind_attention(algorithm: Algorithm, metadata: dict[str, Any]) -> None:
    """Attention that misreads its table would train for hours without seeing another car."""
    if not any(isinstance(each, EgoAttentionEncoder) for each in algorithm.modules()):
        return
    needs = "EgoAttentionEncoder needs the ego in the first row and presence in the first column"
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
        raise UserError(
            f"{needs}, but the features are {features}. List 'presence' first.", "@EgoAttentionEncoder"
        )
