"""An episode's own random numbers, which make it the same on any thread."""

import numpy as np

from envs.sim.compiling import kernel
from envs.sim.scenario import Record

# SplitMix64 (Steele, Lea and Flood, 2014).
_INCREMENT, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@kernel
def uniform(world: Record, low: float, high: float) -> float:
    """Draw a number from `low` up to, but not including, `high`."""
    world.random_state += _INCREMENT
    bits = (world.random_state ^ (world.random_state >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return low + (high - low) * ((bits ^ (bits >> np.uint64(31))) >> np.uint64(32)) / 2.0**32
