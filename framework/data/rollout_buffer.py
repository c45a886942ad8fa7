"""Keeps rollouts on the CPU until an update reads them all."""

from collections.abc import Mapping
from typing import Any

import gin
import torch
from torch import Tensor

from framework.core.annotations import Operational
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.store import DecodedFrames, ObservationStore, Tensors


class RolloutBuffer:
    """Rollouts on the CPU, with the columns that an update needs of each step."""

    def __init__(self, default_device: torch.device) -> None:
        self._default_device = default_device
        self.clear()

    @classmethod
    def of(cls, rollout: Rollout, default_device: torch.device, **columns: Tensor) -> "RolloutBuffer":
        """Return a buffer of just this rollout, which reads the rollout's own frames and copies none."""
        buffer = cls(default_device)
        buffer._frames = rollout.frames
        buffer._add_columns(columns | {"frame_index": rollout.frame_index})
        return buffer

    def clear(self) -> None:
        self._frames = ObservationStore()
        self._parts: list[Tensors] = []

    @property
    def num_rollouts(self) -> int:
        return len(self._parts)

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + sum(column.nbytes for part in self._parts for column in part.values())

    def add(self, rollout: Rollout, **columns: Tensor) -> None:
        """Keep a rollout's frames, with the given [time, environment, ...] columns."""
        frame_index = self._frames.extend(rollout.frames, rollout.frame_index.numpy())
        self._add_columns(columns | {"frame_index": torch.from_numpy(frame_index)})

    def _add_columns(self, columns: Tensors) -> None:
        # Environment by environment, so that consecutive rows are consecutive steps.
        self._parts.append({name: each.cpu().transpose(0, 1).flatten(0, 1) for name, each in columns.items()})

    @gin.configurable(module="ReplayBuffer")  # ALF's name for it, which confs use
    def gather_all(self, convert_to_default_device: Operational[bool] = False) -> Batch:
        """Return all stored steps as one batch, ordered by rollout, then environment, then time.

        Args:
            convert_to_default_device: decode it all onto the training device at once. Otherwise it stays
                on the CPU, compressed, and only micro-batches are decoded and moved.
        """
        columns = {name: torch.cat([part[name] for part in self._parts]) for name in self._parts[0]}
        frame_index = columns.pop("frame_index")
        if convert_to_default_device:
            frames = DecodedFrames(self._frames, self._default_device)
            return Batch(frames, frame_index, columns).to(self._default_device)
        return Batch(self._frames, frame_index, columns)

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self._frames.state_dict(), "parts": self._parts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._frames.load_state_dict(state["frames"])
        self._parts = list(state["parts"])
