"""The global random generators: torch's, which the algorithms use, and those that users' code may."""

import contextlib
import pickle
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch


def seed_random_streams(seed: int) -> None:
    for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
        seed_generator(seed)


def random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "cpu_rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state() if device.type == "cuda" else None,
        "python_rng": random.getstate(),
        "numpy_rng": (name, torch.from_numpy(np.asarray(keys, np.int64)), *rest),
    }


def set_random_state(state: Mapping[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["cpu_rng"])
    if state["cuda_rng"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda_rng"])
    random.setstate(state["python_rng"])
    name, keys, *rest = state["numpy_rng"]
    np.random.set_state((name, keys.numpy().astype(np.uint32), *rest))


def random_position() -> object:
    """Return a token of the CPU generators' state. Two are equal unless a generator has drawn in between."""
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), pickle.dumps(np.random.get_state())


@contextlib.contextmanager
def random_streams_kept(device: torch.device | None = None) -> Iterator[None]:
    """Restore the random generators of the CPU and `device` after the block, which may draw or reseed."""
    device = device or torch.device("cpu")
    state = random_state(device)
    try:
        yield
    finally:
        set_random_state(state, device)
