"""Rows of training data, and their division into minibatches and micro-batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from framework.data.store import Frames, Tensors


@dataclass(frozen=True)
class Batch:
    """Rows that point at their frames, which stay undecoded until `read_frames`."""

    frames: Frames
    frame_index: Tensor  # [row, stack], always on the CPU
    columns: Tensors  # each [row, ...]

    def __len__(self) -> int:
        return len(self.frame_index)

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name]

    def read_frames(self) -> Tensors:
        return self.frames.read(self.frame_index)

    def with_columns(self, **columns: Tensor) -> "Batch":
        return replace(self, columns=self.columns | columns)

    def to(self, device: torch.device) -> "Batch":
        """Move the columns. The frames stay where they are."""
        return replace(self, columns={name: column.to(device) for name, column in self.columns.items()})

    def split(self, size: int) -> Iterator["Batch"]:
        """Consecutive parts of at most `size` rows."""
        for start in range(0, len(self), size):
            yield self.select(slice(start, start + size))

    def minibatches(self, num_sequences: int | None, sequence_length: int, epochs: int) -> "Minibatches":
        return Minibatches(self, num_sequences or len(self), sequence_length, epochs)

    def select(self, rows: Tensor | slice) -> "Batch":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Batch(self.frames, self.frame_index[rows], columns)


@dataclass(frozen=True)
class Minibatches:
    """Each epoch shuffles the batch's sequences of consecutive rows, and deals them all out."""

    batch: Batch
    num_sequences: int
    sequence_length: int
    epochs: int

    def __len__(self) -> int:
        return self.epochs * math.ceil(len(self.batch) / (self.sequence_length * self.num_sequences))

    def __iter__(self) -> Iterator[Batch]:
        sequences = torch.arange(len(self.batch)).view(-1, self.sequence_length)
        for _ in range(self.epochs):
            for chosen in torch.randperm(len(sequences)).split(self.num_sequences):
                yield self.batch.select(sequences[chosen].flatten())
