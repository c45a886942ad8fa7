"""Checks on parts that each build alone, but that would spoil a run together."""

import re
from collections.abc import Sequence

from gymnasium.spaces import Box
from torch import nn

from framework.collect.environment import Environments
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY, choice_counts
from framework.core.schedules import FAR_FUTURE_ENV_STEPS
from framework.core.spaces import Spaces, leaf_spaces
from framework.data.signals import ADVICE, PRESENT
from framework.data.transformers import FrameStacker, ObservationNormalizer
from framework.networks.attention import EgoAttentionEncoder
from framework.networks.sets import SetEncoder
from framework.training.algorithm import Algorithm, LearnsFromDatasets
from framework.training.config import TrainerConfig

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


def curriculum_warnings(config: TrainerConfig, environments: Environments) -> list[str]:
    first, last = (environments.difficulty_at(each) or 0.0 for each in (0, FAR_FUTURE_ENV_STEPS))
    if not config.initial_policy or first >= last:
        return []
    return [
        f"the initial policy meets the curriculum from its start, at difficulty {first:g}, so training's "
        "returns will flatter it. To fine-tune on the full task, set create_environment.difficulty = None."
    ]


def check_many_agents(algorithm: Algorithm, environments: Environments) -> None:
    if environments.has_many_agents and PRESENT not in algorithm.needs.signals:
        raise UserError(
            f"{environments.name} has many agents, and {type(algorithm).__name__} would learn from its empty "
            "seats. Use PPO, PPG, DQN or SAC. An algorithm of your own must leave out the steps that "
            "Rollout.is_present does not mark, and list framework.data.signals.PRESENT in its Needs.signals.",
            "TrainerConfig.algorithm_ctor",
        )


def check_teaching(algorithm: Algorithm, environments: Environments) -> None:
    """Raise `UserError` unless the algorithm has just the teacher or the dataset that it needs."""
    config, name = algorithm.config, type(algorithm).__name__
    needs_teacher = any(each in ADVICE for each in algorithm.needs.signals)
    if config.dataset and config.teacher:
        raise UserError(
            "give TrainerConfig.teacher or TrainerConfig.dataset, not both.", "TrainerConfig.dataset"
        )
    if config.dataset and not isinstance(algorithm, LearnsFromDatasets):
        raise UserError(
            f"{name} does not learn from a dataset. Clone it with @ImitationAlgorithm, and give that run as "
            "TrainerConfig.initial_policy.",
            "TrainerConfig.dataset",
        )
    if config.dataset and environments.difficulty is not None:
        raise UserError("a dataset has no difficulty. Set it to None.", "create_environment.difficulty")
    if config.teacher and not needs_teacher:
        raise UserError(
            f"as it is set up, {name} learns nothing from a teacher. Use @ImitationAlgorithm, or PPO or PPG "
            "with PPOLoss.teacher_weight.",
            "TrainerConfig.teacher",
        )
    if needs_teacher and not (config.teacher or config.dataset):
        raise UserError(
            f"as it is set up, {name} needs a teacher. Set TrainerConfig.teacher to a run folder, a policy "
            "file, a driver or a conf.",
            "PPOLoss.teacher_weight",
        )
    simulator = environments.simulator
    if simulator and config.teacher in {*environments.suite.drivers} - {*simulator.drivers}:
        raise UserError(
            f"{config.teacher} drives only in the simulator itself, and this run trains in a batched one. "
            "Train without it, or clone a recording of framework.record.",
            "TrainerConfig.teacher",
        )


def _eval_mode_warnings(algorithm: Algorithm) -> list[str]:
    layers = {type(each).__name__ for each in algorithm.modules() if isinstance(each, _MODE_DEPENDENT_LAYERS)}
    return [
        f"{layer} stays in eval mode, so that learning sees the very policy that acted. It drops nothing and "
        "gathers no statistics; LayerNorm and GroupNorm work as usual."
        for layer in sorted(layers)
    ]


def refuse_blind_attention(algorithm: Algorithm, vehicle_features: Sequence[str]) -> None:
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
    if vehicle_features and vehicle_features[0] != "presence":
        raise UserError(
            f"{needs}, but the features are {vehicle_features}. List 'presence' first.", f"@{name}"
        )
