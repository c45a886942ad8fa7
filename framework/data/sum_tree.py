"""Draws indices in proportion to their weights."""

import numpy as np


class SumTree:
    """A binary tree of summed weights. Each operation takes a batch, in time logarithmic in the capacity."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        # Node 1 is the root, node n has the children 2n and 2n + 1, and the second half holds the weights.
        self._nodes = np.zeros(2 << self._depth)
        self._first_leaf = 1 << self._depth

    @property
    def total(self) -> float:
        return self._nodes[1]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        return self._nodes[self._first_leaf + index]

    def __setitem__(self, index: np.ndarray, weight: np.ndarray | float) -> None:
        node = self._first_leaf + index
        self._nodes[node] = weight
        for _ in range(self._depth):  # sums are taken afresh, so rounding errors do not pile up
            self._nodes[node >> 1] = self._nodes[node] + self._nodes[node ^ 1]
            node >>= 1

    def find(self, fraction: np.ndarray) -> np.ndarray:
        """Return the indices at the given fractions of the cumulative weight. None of them has weight 0."""
        node, remaining = np.ones(len(fraction), np.int64), fraction * self.total
        for _ in range(self._depth):
            node <<= 1
            left = self._nodes[node]
            goes_right = (remaining >= left) & (self._nodes[node + 1] > 0)
            remaining -= left * goes_right
            node += goes_right
        return node - self._first_leaf
