"""What the collector hands to an algorithm."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from framework.core import ranks
from framework.data.minibatch import Batch
from framework.data.signals import IS_FIRST_KEY, NEXT_STATE_KEY, PRESENT, STATE_KEY
from framework.data.store import ObservationStore, Tensors


@dataclass(frozen=True)
class Rollout:
    """Raw transitions on the CPU, with axes [time, environment, ...]. None of them spans a reset.

    `frames.read(frame_index)` gives their observations, [time × environment × stack, ...], which
    `Algorithm.live_input` turns into a network's input, [time × environment, ...].
    """

    frames: ObservationStore
    frame_index: Tensor  # [time, environment, stack]: the frames that the policy saw, oldest first
    next_frame_index: Tensor  # the same after the step; where an episode ended, its true last frames
    action: Tensor  # [time, environment, *action shape]
    reward: Tensor  # [time, environment], before any transformer
    terminated: Tensor  # [time, environment]: nothing follows, so the next value is zero
    truncated: Tensor  # [time, environment]: cut short, as by a time limit, so the next value still counts
    extras: Tensors  # each [time, environment, ...]: the stacked `Decision.extras`
    follows_cut: np.ndarray  # [environment]: the previous rollout's episode was abandoned for a new one
    signals: Tensors = field(default_factory=dict)  # each [time, environment, ...]: see `data.signals`
    num_present_steps: int | None = None  # over all ranks, once `counted` has run

    @property
    def num_env_steps(self) -> int:
        """The number of steps that agents took in this iteration, over all ranks."""
        if self.num_present_steps is None:
            return len(self.of_agents(self.reward)) * ranks.count()
        return self.num_present_steps

    def counted(self) -> "Rollout":
        """Return it with the steps of all ranks' agents counted. All ranks must call it."""
        if (is_present := self.is_present) is None:
            return self
        return replace(self, num_present_steps=sum(ranks.gather(int(is_present.sum()))))

    @property
    def is_present(self) -> Tensor | None:
        """Whether a row held an agent at a step, [time, environment]. None stands for a single agent."""
        return self.signals[PRESENT] > 0 if PRESENT in self.signals else None

    def of_agents(self, column: Tensor) -> Tensor:
        """Return the steps that agents took, [step, ...], of a column [time, environment, ...]."""
        return column.flatten(0, 1) if (is_present := self.is_present) is None else column[is_present]

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def presence_columns(self) -> Tensors:
        """Return the column by which minibatches leave out empty seats, if there can be any."""
        return {} if (is_present := self.is_present) is None else {PRESENT: is_present}

    def state_columns(self) -> Tensors:
        """Return the columns, [time, environment, ...], from which a memory runs through the steps again."""
        if STATE_KEY not in self.signals:
            return {}
        is_first = torch.zeros_like(self.terminated)  # at time 0 a sequence starts, from the stored state
        is_first[1:] = self.ended[:-1]
        return {STATE_KEY: self.signals[STATE_KEY], IS_FIRST_KEY: is_first}

    def after(self, is_chosen: Tensor) -> Batch:
        """Return the true observation after each chosen step, with its own episode's state if there is one.

        `is_chosen` is [time, environment].
        """
        state = self.signals.get(NEXT_STATE_KEY)
        columns = {} if state is None else {STATE_KEY: state[is_chosen]}
        return Batch(self.frames, self.next_frame_index[is_chosen], columns)

    def only(self, keys: Collection[str], stack_size: int, state_size: int = 0) -> "Rollout":
        """Return the rollout with these entries, the newest frames of each stack and the start of a state."""
        signals = dict(self.signals)
        for key in (STATE_KEY, NEXT_STATE_KEY):
            if (state := signals.pop(key, None)) is not None and state_size:
                signals[key] = state[..., :state_size]
        return replace(
            self,
            signals=signals,
            frames=self.frames.only(keys),
            frame_index=self.frame_index[..., -stack_size:],
            next_frame_index=self.next_frame_index[..., -stack_size:],
        )
