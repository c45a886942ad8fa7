"""Raw observations on the CPU, each stored once, compressed where that pays."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
import zstandard
from torch import Tensor

from framework.spaces import Arrays

Tensors = dict[str, Tensor]

# Below this size, a compressed frame's header and bookkeeping eat the gain.
_MIN_COMPRESSED_BYTES = 2048


class Frames(Protocol):
    def read(self, index: np.ndarray | Tensor) -> Tensors:
        """The frames at `index`, whose axes are flattened into one."""


class ObservationStore:
    """A growing list of frames. A frame is one observation, as a flat dict of arrays."""

    def __init__(self) -> None:
        self._columns: dict[str, _Dense | _Compressed] = {}
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def append(self, frames: Arrays) -> np.ndarray:
        """Copy a batch of frames in, and return their indices."""
        for key, batch in frames.items():
            if key not in self._columns:
                kind = _Compressed if batch[0].nbytes >= _MIN_COMPRESSED_BYTES else _Dense
                self._columns[key] = kind(batch.shape[1:], batch.dtype)
            self._columns[key].append(batch)
        self._size += len(batch)
        return np.arange(self._size - len(batch), self._size)

    def extend(self, other: "ObservationStore") -> None:
        """Append another store's frames without decoding them."""
        for key, column in other._columns.items():
            self._columns.setdefault(key, type(column)(column.shape, column.dtype)).extend(column.content)
        self._size += len(other)

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        flat = np.asarray(index).reshape(-1)
        return {key: torch.from_numpy(column.read(flat)) for key, column in self._columns.items()}

    def state_dict(self) -> dict[str, Any]:
        columns = {
            key: {"shape": column.shape, "dtype": str(column.dtype), **column.state_dict()}
            for key, column in self._columns.items()
        }
        return {"size": self._size, "columns": columns}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._size, self._columns = state["size"], {}
        for key, saved in state["columns"].items():
            kind = _Compressed if "lengths" in saved else _Dense
            self._columns[key] = kind(saved["shape"], np.dtype(saved["dtype"]))
            self._columns[key].load_state_dict(saved)


class DecodedFrames:
    """A whole store, decoded onto a device."""

    def __init__(self, store: ObservationStore, device: torch.device) -> None:
        self._device = device
        self._columns = {key: column.to(device) for key, column in store.read(np.arange(len(store))).items()}

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        flat = torch.as_tensor(index).reshape(-1).to(self._device)
        return {key: column[flat] for key, column in self._columns.items()}


class _Dense:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._rows = np.empty((0, *shape), dtype)
        self._size = 0

    @property
    def content(self) -> Any:
        return self._rows[: self._size]

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def append(self, batch: np.ndarray) -> None:
        end = self._size + len(batch)
        if end > len(self._rows):  # doubling keeps appends cheap
            grown = np.empty((max(end, 2 * self._size), *self.shape), self.dtype)
            grown[: self._size] = self.content
            self._rows = grown
        self._rows[self._size : end] = batch
        self._size = end

    extend = append

    def read(self, index: np.ndarray) -> np.ndarray:
        return self.content[index]

    def state_dict(self) -> Tensors:
        return {"rows": torch.from_numpy(self.content)}

    def load_state_dict(self, state: Tensors) -> None:
        self.append(state["rows"].numpy())


class _Compressed:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.content: Any = []
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.content))

    def append(self, batch: np.ndarray) -> None:
        # compress() returns a short view of a worst-case allocation; the copy lets that go.
        self.content += [bytes(memoryview(self._compress(frame.tobytes()))) for frame in batch]

    def extend(self, packed: list[bytes]) -> None:
        self.content += packed

    def read(self, index: np.ndarray) -> np.ndarray:
        decoded = bytearray().join(self._decompress(self.content[row]) for row in index.tolist())
        return np.frombuffer(decoded, self.dtype).reshape(len(index), *self.shape)

    def state_dict(self) -> Tensors:
        packed = np.frombuffer(bytearray().join(self.content), np.uint8)
        return {"packed": torch.from_numpy(packed), "lengths": torch.tensor(list(map(len, self.content)))}

    def load_state_dict(self, state: Tensors) -> None:
        self.extend([part.numpy().tobytes() for part in state["packed"].split(state["lengths"].tolist())])
