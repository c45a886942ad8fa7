"""What the collector hands to an algorithm."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from framework.core import ranks
from framework.data.store import ObservationStore, Tensors


@dataclass(frozen=True)
class Rollout:
    """Raw transitions on the CPU, with axes [time, environment, ...]. None of them spans a reset."""

    frames: ObservationStore
    frame_index: Tensor  # [time, environment, stack]: the frames that the policy saw, oldest first
    next_frame_index: Tensor  # the same after the step; where an episode ended, its true last frames
    action: Tensor
    reward: Tensor
    terminated: Tensor  # nothing follows, so the next value is zero
    truncated: Tensor  # cut short, as by a time limit, so the next value still counts
    extras: Tensors  # from the algorithm's decisions
    follows_cut: np.ndarray  # [environment]: its episode of the rollout before was given up for a new one

    @property
    def num_env_steps(self) -> int:
        """By which the run advances. Under torchrun, each rank's rollout has an equal part of them."""
        return self.reward.numel() * ranks.count()

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated
