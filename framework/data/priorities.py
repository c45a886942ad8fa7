"""Prioritised replay (Schaul et al., 2016): which slots to draw, and how to weight them."""

import statistics
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import torch
from torch import Tensor

from framework.core import ranks
from framework.core.annotations import Fraction
from framework.core.schedules import Schedule, require_fraction, value_at
from framework.data.sum_tree import SumTree

_MIN_ERROR = 1e-6  # a transition without error can still be drawn again


@gin.configurable(denylist=["capacity"])
class Priorities:
    """Draws each slot in proportion to |error| ** exponent.

    Args:
        importance_exponent: how far weights undo the sampling bias; a number, or a schedule that rises to 1.
    """

    def __init__(
        self, capacity: int, exponent: Fraction = 0.6, importance_exponent: Fraction | Schedule = 0.4
    ) -> None:
        require_fraction(importance_exponent, "Priorities.importance_exponent")
        self._exponent, self._importance_exponent = exponent, importance_exponent
        self._tree, self._top = SumTree(capacity), 1.0

    def admit(self, slots: np.ndarray, is_present: np.ndarray | bool = True) -> None:
        """Give new transitions the highest priority so far, so that they are soon drawn."""
        self._tree[slots] = self._top * is_present

    def update(self, slots: np.ndarray, error: Tensor) -> None:
        priority = (error.abs().cpu().double().numpy() + _MIN_ERROR) ** self._exponent
        self._tree[slots] = priority
        self._top = max(self._top, *_of_each_rank(priority.max()))

    def draw(self, size: int, env_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` slots and their importance weights. In a single process, the largest weight is 1."""
        # Stratified sampling: one slot from each of `size` equal parts of the total priority.
        slots = self._tree.find((np.arange(size) + torch.rand(size, dtype=torch.float64).numpy()) / size)
        priority = self._tree[slots]
        lowest, totals = min(_of_each_rank(priority.min())), _of_each_rank(self._tree.total)
        # Ranks draw equally many slots, where a single replay would favour those with more total priority.
        rank_weight = self._tree.total / statistics.fmean(totals)
        return slots, rank_weight * (lowest / priority) ** value_at(self._importance_exponent, env_steps)

    def state_dict(self, num_slots: int) -> dict[str, Any]:
        return {"values": torch.from_numpy(self._tree[np.arange(num_slots)]), "top": self._top}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._tree[np.arange(len(state["values"]))], self._top = state["values"].numpy(), state["top"]


def _of_each_rank(value: float) -> list[float]:
    if ranks.count() == 1:  # this runs at every gradient step
        return [float(value)]
    return ranks.stack(torch.tensor(value, dtype=torch.float64)).tolist()
