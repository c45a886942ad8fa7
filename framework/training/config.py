"""`TrainerConfig`: the settings of the training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import gin
from torch import nn

from framework.core.annotations import NonNegativeInt, Operational, PositiveInt, Range
from framework.core.errors import UserError
from framework.data.chain import TransformerCtor


@gin.configurable
@dataclass(frozen=True)
class TrainerConfig:
    """The settings of the training loop. docs/configuration.md explains each one."""

    algorithm_ctor: Callable[..., nn.Module] = gin.REQUIRED
    data_transformer_ctor: TransformerCtor | Sequence[TransformerCtor] | None = None
    random_seed: Annotated[int, Range(0, 2**32 - 1)] = 0
    initial_policy: str | None = None

    unroll_length: PositiveInt = 64
    mini_batch_length: PositiveInt | None = None
    mini_batch_size: PositiveInt | None = None
    num_updates_per_train_iter: PositiveInt = 1

    num_iterations: Operational[NonNegativeInt | None] = None
    num_env_steps: Operational[NonNegativeInt | None] = None
    num_checkpoints: Operational[PositiveInt] = 10

    evaluate: Operational[bool] = False
    eval_interval: Operational[PositiveInt] = 50
    num_eval_episodes: Operational[Annotated[int, Range(1, 1_000_000)]] = 10

    summary_interval: Operational[PositiveInt] = 10
    debug_summaries: Operational[bool] = False
    summarize_grads_and_vars: Operational[bool] = False
    summarize_action_distributions: Operational[bool] = False
    summarize_eval_video: Operational[bool] = False

    ignore_memory_plan: Operational[bool] = False
    micro_batch_size: Operational[PositiveInt | None] = None
    num_threads: Operational[Annotated[int, Range(1, 1024)] | None] = None
    rank_timeout_seconds: Operational[Annotated[float, Range(1, 1_000_000)]] = 900.0

    def __post_init__(self) -> None:
        if not self.num_iterations and not self.num_env_steps:
            raise UserError(
                "the run has no end. Set TrainerConfig.num_env_steps or num_iterations above 0.",
                "TrainerConfig.num_iterations"
                if self.num_env_steps is None
                else "TrainerConfig.num_env_steps",
            )
        if self.summarize_eval_video and not self.evaluate:
            raise UserError(
                "TrainerConfig.summarize_eval_video records evaluation, which is off. Set "
                "TrainerConfig.evaluate to True.",
                "TrainerConfig.summarize_eval_video",
            )
        self.sequence_length(self.mini_batch_length, "TrainerConfig.mini_batch_length")

    def sequence_length(self, mini_batch_length: int | None, setting: str) -> int:
        """Return the steps in each sequence of a minibatch. `setting` names `mini_batch_length` in errors."""
        if mini_batch_length and self.unroll_length % mini_batch_length:
            raise UserError(
                f"{setting} ({mini_batch_length}) must divide TrainerConfig.unroll_length "
                f"({self.unroll_length}). Use a divisor, or None for whole unrolls.",
                setting,
            )
        return mini_batch_length or self.unroll_length

    def last_iteration(self, num_environments: int) -> int:
        for_steps = math.ceil((self.num_env_steps or 0) / (self.unroll_length * num_environments))
        return min(limit for limit in (self.num_iterations, for_steps) if limit)
