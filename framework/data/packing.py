"""The two forms in which the observation store keeps an entry of its frames."""

import math
import sys
from collections.abc import Mapping

import numpy as np
import torch
import zstandard
from torch import Tensor

# Below this size, a compressed frame's header and bookkeeping eat the gain.
_MIN_COMPRESSED_BYTES = 2048
# Vectors and tables of floats hardly shrink, and take longer to compress than a fast simulator to make them.
_MIN_COMPRESSED_MEASUREMENT_BYTES = 16_384
_MAX_CHANNELS = 16


class Plain:
    """Stores each frame's array uncompressed, as one row."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype

    def allocate(self, count: int) -> np.ndarray:
        return np.empty((count, *self.shape), self.dtype)

    def pack(self, batch: np.ndarray, previous_rows: np.ndarray | None) -> np.ndarray:
        return batch

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def referenced_bytes(self, rows: np.ndarray) -> int:
        return 0

    def to_tensors(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {"rows": torch.from_numpy(rows)}

    def from_tensors(self, saved: Mapping[str, Tensor]) -> np.ndarray:
        return saved["rows"].numpy()


class Compressed(Plain):
    """Stores each frame as a row of compressed planes, and shares those that the frame before it has too.

    So where a simulator hands out a stack of its latest pictures, each picture is kept once.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(shape, dtype)
        is_first = len(shape) > 1 and (shape[0] <= _MAX_CHANNELS or (len(shape) > 2 and shape[0] < shape[-1]))
        self._is_last = not is_first and len(shape) > 2 and shape[-1] <= _MAX_CHANNELS
        self.num_planes = shape[0] if is_first else shape[-1] if self._is_last else 1
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def allocate(self, count: int) -> np.ndarray:
        return np.full((count, self.num_planes), b"", object)

    def pack(self, batch: np.ndarray, previous_rows: np.ndarray | None) -> np.ndarray:
        rows = self.allocate(len(batch))
        for number, frame in enumerate(np.moveaxis(batch, -1, 1) if self._is_last else batch):
            known = {} if previous_rows is None else {plane: plane for plane in previous_rows[number]}
            for place, plane in enumerate(frame.reshape(self.num_planes, -1)):
                # compress() returns a short view of a worst-case allocation; the copy lets that go.
                packed = bytes(memoryview(self._compress(plane.tobytes())))
                rows[number, place] = known.setdefault(packed, packed)
        return rows

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        decompress = zstandard.ZstdDecompressor().decompress  # threads cannot share one
        planes = np.frombuffer(bytearray().join(map(decompress, rows.flat)), self.dtype)
        if self._is_last:
            return np.moveaxis(planes.reshape(len(rows), self.num_planes, *self.shape[:-1]), 1, -1)
        return planes.reshape(len(rows), *self.shape)

    def referenced_bytes(self, rows: np.ndarray) -> int:
        return sum(map(sys.getsizeof, _distinct(rows)[0]))

    def to_tensors(self, rows: np.ndarray) -> dict[str, Tensor]:
        planes, numbers = _distinct(rows)
        return {
            "packed": torch.from_numpy(np.frombuffer(bytearray().join(planes), np.uint8)),
            "lengths": torch.tensor(list(map(len, planes))),
            "planes": torch.from_numpy(numbers.reshape(rows.shape)),
        }

    def from_tensors(self, saved: Mapping[str, Tensor]) -> np.ndarray:
        parts = np.split(saved["packed"].numpy(), saved["lengths"].cumsum(0)[:-1].numpy())
        return np.array([part.tobytes() for part in parts], object)[saved["planes"].numpy()]


def choose_packing(shape: tuple[int, ...], dtype: np.dtype) -> Plain:
    is_measurements = dtype.kind == "f" and len(shape) < 3
    least_bytes = _MIN_COMPRESSED_MEASUREMENT_BYTES if is_measurements else _MIN_COMPRESSED_BYTES
    return (Compressed if math.prod(shape) * dtype.itemsize >= least_bytes else Plain)(shape, dtype)


def _distinct(rows: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """Return the distinct planes of `rows`, and a flat array with each element's index among them."""
    planes = list({id(plane): plane for plane in rows.flat}.values())
    numbers = {id(plane): number for number, plane in enumerate(planes)}
    return planes, np.fromiter((numbers[id(plane)] for plane in rows.flat), np.int64, rows.size)
