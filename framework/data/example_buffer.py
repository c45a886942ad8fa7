"""The latest labelled steps, for supervised learning."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore, Tensors


class ExampleBuffer:
    """Keeps the latest `capacity` steps on the CPU, with their pictures compressed."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._frames, self._columns = capacity, ObservationStore(), Tensors()

    def __len__(self) -> int:
        return len(self._columns.get("frame_index", ()))

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + sum(column.nbytes for column in self._columns.values())

    def add(self, rollout: Rollout, **columns: Tensor) -> None:
        """Keep a rollout's frames, with the given [time, environment, ...] columns, and drop the oldest."""
        frame_index = torch.from_numpy(self._frames.extend(rollout.frames, rollout.frame_index.numpy()))
        for name, column in (columns | {"frame_index": frame_index}).items():
            new = column.flatten(0, 1)[-self.capacity :]
            old = self._columns.get(name, new[:0])
            self._columns[name] = torch.cat([old[max(0, len(old) + len(new) - self.capacity) :], new])
        self._frames.discard_before(int(self._columns["frame_index"].min()))

    def sample(self, num_rows: int) -> Batch:
        """Draw steps with replacement: uniformly, or in proportion to their column 'priority'."""
        if "priority" in self._columns:
            rows = torch.multinomial(self._columns["priority"], num_rows, replacement=True)
        else:
            rows = torch.randint(len(self), (num_rows,))
        columns = {name: each[rows] for name, each in self._columns.items()}
        return Batch(self._frames, columns.pop("frame_index"), columns)

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self._frames.state_dict(), "columns": dict(self._columns)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._frames.load_state_dict(state["frames"])
        self._columns = dict(state["columns"])
