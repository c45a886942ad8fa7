"""The latest labelled steps, for supervised learning."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore, Tensors


class ExampleBuffer:
    """Keeps the latest `capacity` steps on the CPU, with their pictures compressed.

    They are kept and drawn in sequences of one environment's consecutive steps. `sequence_length` must divide
    a rollout's length.
    """

    def __init__(self, capacity: int, sequence_length: int = 1) -> None:
        self.capacity, self._length = math.ceil(capacity / sequence_length) * sequence_length, sequence_length
        self._frames, self._columns = ObservationStore(), Tensors()

    def __len__(self) -> int:
        return len(self._columns.get("frame_index", ()))

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + sum(column.nbytes for column in self._columns.values())

    def add(self, rollout: Rollout, **columns: Tensor) -> None:
        """Keep a rollout's frames, with the given [time, environment, ...] columns, and drop the oldest."""
        frame_index = torch.from_numpy(self._frames.extend(rollout.frames, rollout.frame_index.numpy()))
        for name, column in (columns | {"frame_index": frame_index}).items():
            new = column.unflatten(0, (-1, self._length)).transpose(1, 2).flatten(0, 2)[-self.capacity :]
            old = self._columns.get(name, new[:0])
            self._columns[name] = torch.cat([old[max(0, len(old) + len(new) - self.capacity) :], new])
        self._frames.discard_before(int(self._columns["frame_index"].min()))

    def sample(self, num_sequences: int) -> Batch:
        """Draw sequences with replacement: uniformly, or in proportion to their column 'priority'."""
        if "priority" in self._columns:
            priority = self._columns["priority"].view(-1, self._length).sum(1)
            chosen = torch.multinomial(priority, num_sequences, replacement=True)
        else:
            chosen = torch.randint(len(self) // self._length, (num_sequences,))
        rows = (chosen[:, None] * self._length + torch.arange(self._length)).flatten()
        columns = {name: each[rows] for name, each in self._columns.items()}
        return Batch(self._frames, columns.pop("frame_index"), columns, sequence_length=self._length)

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self._frames.state_dict(), "columns": dict(self._columns)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._frames.load_state_dict(state["frames"])
        self._columns = dict(state["columns"])
