"""Restarts shortly before earlier failures, so that training meets its rare failures often."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np

from envs.sim.state import CRASH, DRIVING, NONE, OFF_ROAD, TIMEOUT, named_fields
from framework.collect.episode import STANDING_M_PER_S
from framework.core.annotations import Range, ShapesTraining
from framework.core.spaces import Arrays

RestartShare = ShapesTraining[Annotated[float, Range(0, 0.9)]]

COPIES = 3  # of each world, at the most
_COPY_STEPS = 30  # between two copies of a world. The older of the two is kept, from 3 to 6 s back.
_RESTART_STEPS = 120


class Restarts:
    """A share of the worlds plays only restarts, from the failures of the others.

    Their own failures are not kept, or those that no driver can avoid would soon crowd out the rest.

    Args:
        arrays: all that a world is, as records [world, ...]. 'worlds' and 'seats' are the `State`'s.
    """

    def __init__(self, share: float, arrays: Mapping[str, np.ndarray]) -> None:
        count = len(arrays["worlds"])
        self._arrays, self._num_ordinary = arrays, count - int(share * count)
        # An ordinary world has two copies, of which one is the newer. A ring of failures follows them.
        self._ring = range(2 * self._num_ordinary, 2 * self._num_ordinary + count)
        self._copies = {
            name: np.zeros((self._ring.stop, *each.shape[1:]), each.dtype) for name, each in arrays.items()
        }
        self._steps, self._num_copies = np.zeros((2, count), np.int64)  # since its latest copy, or its start
        self._num_failures = np.zeros((), np.int64)
        self.is_restarted = np.zeros(count, bool)

    def start(self, worlds: np.ndarray, seeds: np.ndarray) -> None:
        """Call it when these worlds have started. It replaces those that restart."""
        self._steps[worlds] = self._num_copies[worlds] = 0
        self.is_restarted[worlds] = restarts = (worlds >= self._num_ordinary) & (self._num_failures > 0)
        if restarts.any():
            places = self._ring.start + seeds[restarts] % min(self._num_failures.item(), len(self._ring))
            for name, each in self._arrays.items():
                each[worlds[restarts]] = self._copies[name][places]
            self._arrays["worlds"]["random_state"][worlds[restarts]] = seeds[restarts]

    def before_step(self) -> None:
        """Copy the worlds that are due. One that stands is not, so a stall goes back to before it began."""
        seats, ordinary = self._arrays["seats"][: self._num_ordinary], slice(self._num_ordinary)
        is_due = (self._steps[ordinary] >= _COPY_STEPS) & (_share_moving(seats) >= 0.5)
        worlds = np.flatnonzero(is_due)
        for name, each in self._arrays.items():
            self._copies[name][2 * worlds + self._num_copies[worlds] % 2] = each[worlds]
        self._steps[worlds] = 0
        self._num_copies[worlds] += 1

    def after_step(self, num_steps: int) -> np.ndarray:
        """Keep the failures, and return which worlds have used up a restart's time."""
        self._steps += num_steps
        seats = self._arrays["seats"][: self._num_ordinary]
        outcome, counts = seats["outcome"], self._num_copies[: self._num_ordinary]
        has_stalled = (outcome == TIMEOUT) & (seats["speed"] < STANDING_M_PER_S)
        has_failed = ((outcome == CRASH) | (outcome == OFF_ROAD) | has_stalled).any(1)
        worlds = np.flatnonzero(has_failed & (counts > 0))
        older = 2 * worlds + np.where(counts[worlds] > 1, counts[worlds] % 2, 0)
        places = self._ring.start + (self._num_failures + np.arange(len(worlds))) % len(self._ring)
        for each in self._copies.values():
            each[places] = each[older]
        self._num_failures += len(worlds)
        return self.is_restarted & (self._steps >= _RESTART_STEPS)

    def fields(self) -> Arrays:
        own = {"steps": self._steps, "num_copies": self._num_copies, "num_failures": self._num_failures}
        own |= {"is_restarted": self.is_restarted} | named_fields(self._copies)
        return {f"restarts.{name}": each for name, each in own.items()}


def _share_moving(seats: np.ndarray) -> np.ndarray:
    is_driving = (seats["agent"] != NONE) & (seats["outcome"] == DRIVING)
    return (is_driving & (seats["speed"] > STANDING_M_PER_S)).sum(1) / is_driving.sum(1).clip(1)
