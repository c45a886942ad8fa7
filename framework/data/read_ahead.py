"""Decodes the next batch's frames on the CPU while an accelerator works on the current one."""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from framework.data.minibatch import Batch
from framework.data.store import ObservationStore, Tensors


def read_ahead(batches: Iterable[Batch], most_rows: int, device: torch.device) -> Iterator[Batch]:
    """Yield the batches, each once the decoding of the next has begun. For a CPU, whose cores are busy, not.

    Batches of over `most_rows` rows stay undecoded, as they will be split.
    """
    if device.type == "cpu":
        yield from batches
        return
    waiting: list[Batch] = []
    for batch in batches:
        is_due = len(batch) <= most_rows and isinstance(batch.frames, ObservationStore)
        waiting.append(replace(batch, frames=_Decoding(batch, device)) if is_due else batch)
        if len(waiting) > 1:
            yield waiting.pop(0)
    yield from waiting


class _Decoding:
    """A batch's frames, which a thread decodes. Any other rows are read as usual."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self._batch, self._decoded = batch, _decoder().submit(_decode, batch, device)

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        return self._decoded.result() if index is self._batch.frame_index else self._batch.frames.read(index)


def _decode(batch: Batch, device: torch.device) -> Tensors:
    frames = batch.read_frames()
    if device.type != "cuda":
        return frames
    with torch.cuda.device(device):  # only from pinned memory does a copy overlap with the GPU's work
        return {key: each.pin_memory() for key, each in frames.items()}


@functools.cache
def _decoder() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "read-ahead")
