"""Step buffers in memory that the trainer and its workers share."""

import math
import multiprocessing
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from framework.collect.env_batch import StepBuffers


class SharedBuffers:
    """Shared memory for `StepBuffers`, to pass to a new process. It is unnamed, so a kill leaks nothing."""

    def __init__(self, space: gymnasium.Space, size: int, info_keys: Sequence[str]) -> None:
        self._layout = space, size, info_keys
        self._blocks: list[Any] = []
        StepBuffers.allocate(*self._layout, self._reserve)

    def view(self) -> StepBuffers:
        blocks = iter(self._blocks)
        return StepBuffers.allocate(
            *self._layout, lambda shape, dtype: np.frombuffer(next(blocks), dtype).reshape(shape)
        )

    def _reserve(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._blocks.append(multiprocessing.RawArray("B", math.prod(shape) * np.dtype(dtype).itemsize))
