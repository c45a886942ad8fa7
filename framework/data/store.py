"""Raw observations on the CPU, each stored once, compressed where that pays."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from framework.core.spaces import Arrays
from framework.data.packing import Compressed, Plain, choose_packing

Tensors = dict[str, Tensor]


class Frames(Protocol):
    def read(self, index: np.ndarray | Tensor) -> Tensors:
        """Return the frames at `index`, each entry [frame, ...]. The axes of `index` are flattened."""


class ObservationStore:
    """A queue of frames, which keep their indices. A frame is one observation, as a flat dict of arrays.

    Args:
        expected_frames: how many to allocate at first. It grows when it must.
    """

    def __init__(self, expected_frames: int = 0) -> None:
        self._expected_frames = expected_frames
        self._packings: dict[str, Plain] = {}
        self._rings: Arrays = {}  # frame i lies in row i % capacity
        self._first = self._end = self._capacity = 0

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def nbytes(self) -> int:
        """The memory that the frames take. Computing it takes a pass over all compressed frames."""
        return sum(ring.nbytes + self._packings[k].referenced_bytes(ring) for k, ring in self._rings.items())

    def append(self, frames: Arrays, previous: np.ndarray | None = None) -> np.ndarray:
        """Copy a batch of frames in, and return their indices.

        `previous` holds the index of the frame that each one follows, with which it may share pictures.
        """
        self._packings = self._packings or {
            k: choose_packing(v.shape[1:], v.dtype) for k, v in frames.items()
        }
        is_compressed = any(isinstance(each, Compressed) for each in self._packings.values())
        before = self._rows(previous) if previous is not None and is_compressed else {}
        return self._push(
            {key: each.pack(frames[key], before.get(key)) for key, each in self._packings.items()}
        )

    def extend(self, other: "ObservationStore", index: np.ndarray) -> np.ndarray:
        """Take another store's frames at `index`, each once and undecoded. Returns their indices here."""
        self._packings = self._packings or other._packings
        distinct, places = np.unique(index, return_inverse=True)
        return self._push(other._rows(distinct))[places].reshape(index.shape)

    def only(self, keys: Collection[str]) -> "ObservationStore":
        """Return a store to read these entries from, which shares this one's memory."""
        view = copy.copy(self)
        view._packings = {key: each for key, each in self._packings.items() if key in keys}
        view._rings = {key: self._rings[key] for key in view._packings}
        return view

    def discard_before(self, index: int) -> None:
        slots = np.arange(self._first, index) % self._capacity
        for key, ring in self._rings.items():
            ring[slots] = self._packings[key].allocate(1)  # lets go of compressed planes
        self._first = max(self._first, index)

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        rows = self._rows(np.asarray(index).reshape(-1))
        return {key: torch.from_numpy(self._packings[key].unpack(each)) for key, each in rows.items()}

    def state_dict(self) -> dict[str, Any]:
        rows = self._rows(np.arange(self._first, self._end))
        columns = {
            key: {"shape": packing.shape, "dtype": str(packing.dtype), **packing.to_tensors(rows[key])}
            for key, packing in self._packings.items()
        }
        return {"first": self._first, "columns": columns}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        columns = state["columns"]
        self._packings = {key: choose_packing(c["shape"], np.dtype(c["dtype"])) for key, c in columns.items()}
        self._rings, self._capacity = {}, 0
        self._first = self._end = state["first"]
        if columns:
            self._push({key: packing.from_tensors(columns[key]) for key, packing in self._packings.items()})

    def _rows(self, index: np.ndarray) -> Arrays:
        if index.size and not (self._first <= index.min() and index.max() < self._end):
            raise IndexError(f"the store holds frames {self._first} to {self._end - 1}, not all of {index}")
        slots = index % self._capacity
        return {key: ring.take(slots, axis=0) for key, ring in self._rings.items()}

    def _push(self, rows: Arrays) -> np.ndarray:
        index = self._end + np.arange(len(next(iter(rows.values()))))
        if len(self) + len(index) > self._capacity:
            # Grow by little, as a ring touches all its rows.
            self._grow(max(self._expected_frames, (len(self) + len(index)) * 5 // 4))
        first = self._end % max(1, self._capacity)
        slots = (
            slice(first, first + len(index))
            if first + len(index) <= self._capacity
            else index % self._capacity
        )
        for key, ring in self._rings.items():
            ring[slots] = rows[key]
        self._end += len(index)
        return index

    def _grow(self, capacity: int) -> None:
        held = np.arange(self._first, self._end)
        rows, self._capacity = self._rows(held), capacity
        self._rings = {key: packing.allocate(capacity) for key, packing in self._packings.items()}
        for key, each in rows.items():
            self._rings[key][held % capacity] = each


class DecodedFrames:
    """All frames of a store, decoded onto a device. The store must not have discarded any."""

    def __init__(self, store: ObservationStore, device: torch.device) -> None:
        self._device = device
        self._columns = {key: column.to(device) for key, column in store.read(np.arange(len(store))).items()}

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        flat = torch.as_tensor(index).reshape(-1).to(self._device)
        return {key: column[flat] for key, column in self._columns.items()}
