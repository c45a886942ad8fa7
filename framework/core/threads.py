"""The cores at hand, and torch's number of threads. Rounding depends on that number."""

import contextlib
from collections.abc import Iterator

import joblib
import torch


def num_cores() -> int:
    """Return how many cores this process may use, going by its affinity and its container's CPU quota."""
    return joblib.cpu_count()


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
