"""What the collector hands to an algorithm."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from framework.core import ranks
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
    cost: Tensor | None = None  # [time, environment]: each step's info['cost'], or 0; a recording has none

    @property
    def num_env_steps(self) -> int:
        """The number of environment steps in this iteration, over all ranks."""
        return self.reward.numel() * ranks.count()

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def only(self, keys: Collection[str], stack_size: int) -> "Rollout":
        """Return the rollout with just these entries of its frames, and the newest frames of its stacks."""
        return replace(
            self,
            frames=self.frames.only(keys),
            frame_index=self.frame_index[..., -stack_size:],
            next_frame_index=self.next_frame_index[..., -stack_size:],
        )
