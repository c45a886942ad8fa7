"""Step buffers in memory that the trainer and its workers share."""

import math
import multiprocessing
from typing import Any

import gymnasium
import numpy as np

from framework.collect.env_batch import StepBuffers


class SharedBuffers:
    """Shared memory for `StepBuffers`, to pass to a new process. It is unnamed, so a kill leaks nothing."""

    def __init__(self, space: gymnasium.Space, size: int) -> None:
        self._space, self._size = space, size
        self._blocks: list[Any] = []
        StepBuffers.allocate(space, size, self._reserve)

    def view(self) -> StepBuffers:
        blocks = iter(self._blocks)
        return StepBuffers.allocate(
            self._space, self._size, lambda shape, dtype: np.frombuffer(next(blocks), dtype).reshape(shape)
        )

    def _reserve(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._blocks.append(multiprocessing.RawArray("B", math.prod(shape) * np.dtype(dtype).itemsize))
