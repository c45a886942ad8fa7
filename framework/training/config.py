"""`TrainerConfig`: the settings of the training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import gin
from gymnasium import Space
from gymnasium.spaces import Dict
from torch import nn

from framework.core import ranks
from framework.core.annotations import NonNegativeInt, Operational, PositiveInt, Range
from framework.core.errors import UserError, suggest
from framework.core.masks import MASK_KEY
from framework.data.chain import TransformerCtor
from framework.networks.recurrent import RecurrentCtor


@gin.configurable
@dataclass(frozen=True)
class TrainerConfig:
    """The settings of the training loop. docs/configuration.md explains each one."""

    # What learns.
    algorithm_ctor: Callable[..., nn.Module] = gin.REQUIRED
    data_transformer_ctor: TransformerCtor | Sequence[TransformerCtor] | None = None
    memory_ctor: RecurrentCtor | None = None
    policy_entries: Sequence[str] | None = None
    value_entries: Sequence[str] | None = None
    random_seed: Annotated[int, Range(0, 2**32 - 1)] = 0

    # What it builds on.
    initial_policy: str | None = None
    initial_policy_bindings: Sequence[str] = ()
    teacher: str | None = None
    teacher_bindings: Sequence[str] = ()
    dataset: str | None = None

    # An iteration.
    unroll_length: PositiveInt = 64
    mini_batch_length: PositiveInt | None = None
    mini_batch_size: PositiveInt | None = None
    num_updates_per_train_iter: PositiveInt = 1

    # The run's length.
    num_iterations: Operational[NonNegativeInt | None] = None
    num_env_steps: Operational[NonNegativeInt | None] = None
    num_checkpoints: Operational[PositiveInt] = 10

    # Validation.
    evaluate: Operational[bool] = False
    eval_interval: Operational[PositiveInt] = 50
    num_eval_episodes: Operational[Annotated[int, Range(1, 1_000_000)]] = 10

    # TensorBoard.
    summary_interval: Operational[PositiveInt] = 10
    debug_summaries: Operational[bool] = False
    summarize_grads_and_vars: Operational[bool] = False
    summarize_action_distributions: Operational[bool] = False
    summarize_eval_video: Operational[bool] = False

    # The machine.
    micro_batch_size: Operational[PositiveInt | None] = None
    num_threads: Operational[Annotated[int, Range(1, 1024)] | None] = None
    tf32: Operational[bool] = False
    ignore_memory_plan: Operational[bool] = False
    rank_timeout_seconds: Operational[Annotated[float, Range(1, 1_000_000)]] = 900.0

    def __post_init__(self) -> None:
        if self.value_entries is not None and self.policy_entries is None:
            raise UserError(
                "with TrainerConfig.value_entries, also name what the policy reads in "
                "TrainerConfig.policy_entries.",
                "TrainerConfig.value_entries",
            )
        if self.memory_ctor and self.dataset:
            raise UserError(
                "a dataset is read as single steps, from which a memory cannot learn. Give "
                "TrainerConfig.teacher in its place, or remove TrainerConfig.memory_ctor.",
                "TrainerConfig.memory_ctor",
            )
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

    @property
    def entries(self) -> list[str] | None:
        """The observation's entries that the algorithm reads, or None for all."""
        return None if self.policy_entries is None else [*self.policy_entries, *(self.value_entries or ())]

    def check_entries(self, observation_space: Space) -> None:
        known = (
            [key for key in observation_space if key != MASK_KEY]
            if isinstance(observation_space, Dict)
            else []
        )
        for name, entries in (("policy_entries", self.policy_entries), ("value_entries", self.value_entries)):
            setting = f"TrainerConfig.{name}"
            if entries is not None and not known:
                raise UserError(
                    f"the observation is no Dict, so it has no entries. Remove {setting}.", setting
                )
            if entries is not None and not entries:
                raise UserError(f"{setting} is empty. Name some of {', '.join(known)}.", setting)
            for key in entries or ():
                if key not in known:
                    raise UserError(f"the observation has no entry '{key}'. {suggest(key, known)}", setting)

    def sequence_length(self, mini_batch_length: int | None, setting: str) -> int:
        """Return the steps in each sequence of a minibatch. `setting` names `mini_batch_length` in errors."""
        if mini_batch_length and self.unroll_length % mini_batch_length:
            raise UserError(
                f"{setting} ({mini_batch_length}) must divide TrainerConfig.unroll_length "
                f"({self.unroll_length}). Use a divisor, or None for whole unrolls.",
                setting,
            )
        return mini_batch_length or self.unroll_length

    def single_step_batch_size(self, algorithm: str, advice: str = "") -> int:
        """Return `mini_batch_size` for an algorithm that draws single steps from a buffer."""
        if self.mini_batch_length not in (None, 1):
            raise UserError(
                f"{algorithm} draws single transitions, so set TrainerConfig.mini_batch_length to 1. "
                + advice,
                "TrainerConfig.mini_batch_length",
            )
        return self.drawn_batch_size(algorithm)

    def drawn_batch_size(self, algorithm: str, unit: str = "transition") -> int:
        """Return `mini_batch_size` for an algorithm that draws from a buffer, where it has no default."""
        if self.mini_batch_size is None:
            raise UserError(
                f"{algorithm} needs TrainerConfig.mini_batch_size, the {unit}s of one gradient step. "
                "32 is usual.",
                "TrainerConfig.mini_batch_size",
            )
        if self.mini_batch_size < ranks.count():
            raise UserError(
                f"each of the {ranks.count()} ranks needs a {unit}. Raise TrainerConfig.mini_batch_size.",
                "TrainerConfig.mini_batch_size",
            )
        return self.mini_batch_size

    def last_iteration(self, num_environments: int) -> int:
        for_steps = math.ceil((self.num_env_steps or 0) / (self.unroll_length * num_environments))
        return min(limit for limit in (self.num_iterations, for_steps) if limit)
