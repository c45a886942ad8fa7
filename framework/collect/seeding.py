"""Episode seeds. Training, validation and test episodes draw theirs from ranges that do not overlap."""

from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test"]

# All below 2**31, which is the most that some simulators take.
SEED_RANGES: dict[Split, range] = {
    "train": range(1_000_000_000),
    "validation": range(1_000_000_000, 1_500_000_000),
    "test": range(1_500_000_000, 2_000_000_000),
}


def training_seed(run_seed: int, env_index: int, episode_number: int) -> int:
    """Return a training episode's seed. Unlike `run_seed + env_index`, it leaves nearby runs unrelated."""
    stream = np.random.SeedSequence(run_seed, spawn_key=(env_index, episode_number))
    return int(stream.generate_state(1, np.uint64)[0]) % len(SEED_RANGES["train"])


def rank_seed(run_seed: int, rank: int) -> int:
    """Return the seed of the random generators of a rank other than the leader."""
    return int(np.random.SeedSequence(run_seed, spawn_key=(rank,)).generate_state(1)[0])


def evaluation_seeds(split: Split, count: int, first: int = 0) -> list[int]:
    """Return `count` consecutive seeds of a split, so that numbered scenarios repeat as late as possible."""
    seeds = SEED_RANGES[split]
    return [seeds[number % len(seeds)] for number in range(first, first + count)]


def split_of(seed: int) -> Split:
    return next(split for split, seeds in SEED_RANGES.items() if seed in seeds)
