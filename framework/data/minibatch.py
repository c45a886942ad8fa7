"""Rows of training data, and their division into minibatches and micro-batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from framework.core import ranks
from framework.data.signals import PRESENT
from framework.data.store import Frames, Tensors


def in_whole_sequences(num_rows: int, sequence_length: int) -> int:
    """Round a number of rows down to whole sequences, but not below one."""
    return max(1, num_rows // sequence_length) * sequence_length


@dataclass(frozen=True)
class Batch:
    """Rows of training data: named columns, and indices of frames that stay undecoded until `read_frames`."""

    frames: Frames
    frame_index: Tensor  # [row, stack], always on the CPU
    columns: Tensors  # each [row, ...]
    share: float | None = None  # this rank's fraction of all ranks' minibatch; None means equal parts
    sequence_length: int = 1  # a memory runs through so many consecutive rows

    def __len__(self) -> int:
        return self.frame_index.shape[0]

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name]

    @property
    def num_steps(self) -> int:
        """The rows that count: all, or those that a column `PRESENT` marks."""
        return int(self[PRESENT].sum()) if PRESENT in self.columns else len(self)

    def read_frames(self) -> Tensors:
        return self.frames.read(self.frame_index)

    def with_columns(self, **columns: Tensor) -> "Batch":
        return replace(self, columns=self.columns | columns)

    def to(self, device: torch.device) -> "Batch":
        """Move the columns. The frames stay where they are."""
        return replace(self, columns={name: column.to(device) for name, column in self.columns.items()})

    def split(self, size: int) -> Iterator["Batch"]:
        """Yield consecutive parts of whole sequences: at most `size` rows, or else one sequence."""
        size = in_whole_sequences(size, self.sequence_length)
        for start in range(0, len(self), size):
            yield self if len(self) <= size else self.select(slice(start, start + size))

    def minibatches(
        self, num_sequences: int | None, sequence_length: int, epochs: int
    ) -> "Minibatches | PresentMinibatches":
        kind = PresentMinibatches if PRESENT in self.columns else Minibatches
        return kind(self, num_sequences or len(self) * ranks.count(), sequence_length, epochs)

    def select(self, rows: Tensor | slice) -> "Batch":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Batch(self.frames, self.frame_index[rows], columns, sequence_length=self.sequence_length)


@dataclass(frozen=True)
class Minibatches:
    """Iterates over a batch in minibatches. Each epoch shuffles its sequences of consecutive rows.

    `num_sequences` counts over all ranks, which supply them in turn.
    """

    batch: Batch
    num_sequences: int
    sequence_length: int
    epochs: int

    def __len__(self) -> int:
        return self.epochs * math.ceil(self._total / self.num_sequences)

    def __iter__(self) -> Iterator[Batch]:
        sequences = torch.arange(len(self.batch)).view(-1, self.sequence_length)
        starts = range(0, self._total, self.num_sequences)
        sizes = [min(self.num_sequences, self._total - start) for start in starts]
        own_sizes = list(map(ranks.share_of, sizes, starts))
        for _ in range(self.epochs):
            for chosen, size in zip(torch.randperm(len(sequences)).split(own_sizes), sizes, strict=True):
                # A rank that gets none still has to take the step, on rows that count for nothing.
                rows = sequences[chosen].flatten() if len(chosen) else sequences[0]
                yield replace(self.batch.select(rows), share=len(chosen) / size)

    @property
    def _total(self) -> int:
        return len(self.batch) // self.sequence_length * ranks.count()


class PresentMinibatches:
    """Does as `Minibatches`, with the sequences in which an agent is present. All ranks must build it.

    Each rank has its own number of those, and divides them evenly. A memory runs through whole sequences, so
    there a minibatch keeps the steps without an agent, and the column that marks them.
    """

    def __init__(self, batch: Batch, num_sequences: int, sequence_length: int, epochs: int) -> None:
        is_present = batch[PRESENT].cpu()
        sequences = torch.arange(len(batch)).view(-1, sequence_length)
        sequences = sequences[is_present[sequences].any(1)]
        count = math.ceil(sum(ranks.gather(len(sequences))) / num_sequences)
        shuffled = (sequences[torch.randperm(len(sequences))] for _ in range(epochs))
        parts = [part.flatten() for each in shuffled for part in each.tensor_split(count)]
        sizes = torch.stack([is_present[rows].sum() for rows in parts])
        totals = ranks.add_up(sizes.clone()).tolist()
        # A rank that gets none still has to take the step, on rows that count for nothing.
        self._parts = [
            (rows if size else sequences[0], size / total)
            for rows, size, total in zip(parts, sizes.tolist(), totals, strict=True)
            if total
        ]
        self._batch, self._is_present = batch, is_present
        if batch.sequence_length == 1:
            self._batch = replace(batch, columns={key: batch[key] for key in batch.columns if key != PRESENT})

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[Batch]:
        for rows, share in self._parts:
            kept = rows if PRESENT in self._batch.columns else rows[self._is_present[rows]]
            yield replace(self._batch.select(kept), share=share)
