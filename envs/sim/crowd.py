"""A batched simulator whose worlds hold many agents, which come and go."""

from typing import Any

import numpy as np

from envs.sim.scenario import Atlas
from envs.sim.simulator import Simulator
from envs.sim.state import DRIVING, NONE
from framework.core.spaces import Arrays
from framework.data.signals import COST, PRESENT


class CrowdSimulator(Simulator):
    """A task seats its newcomers as it steps. A world is over after its `steps_left`, or once it is empty."""

    def starts_a_world(self, rows: np.ndarray) -> np.ndarray:
        return (rows % self.num_seats == 0) & (self.steps_left[rows // self.num_seats] <= 0)

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        self.free_seats()
        return super().reset(rows, seeds, difficulties)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        self._was_seated, self._is_present = self._is_driving(), self._is_ours()
        observation, reward, terminated, truncated = super().step(actions)
        self.steps_left -= self._action_repeat
        self.steps_left *= self._is_ours().reshape(-1, self.num_seats).any(1) & ~self._is_cut
        is_over = np.repeat(self.steps_left <= 0, self.num_seats)
        terminated |= ~self._was_seated & (self._is_driving() | is_over)
        return observation, reward * self._is_present, terminated, (truncated | is_over) & ~terminated

    def signals(self) -> Arrays:
        return {COST: self.costs() * self._is_present, PRESENT: self._is_present}

    def logged(self, rows: np.ndarray) -> np.ndarray:
        has_ended = self.state.seats.reshape(-1)["outcome"][rows] != DRIVING
        return super().logged(rows[self._is_present[rows] & has_ended])

    def end_worlds(self) -> None:
        """Have the next reset start all worlds anew."""
        self.steps_left[:] = 0

    def free_seats(self) -> None:
        """Empty the seats of the agents that have ended."""
        seats = self.state.seats
        seats["agent"][seats["outcome"] != DRIVING], seats["outcome"] = NONE, DRIVING

    def _is_driving(self) -> np.ndarray:
        seats = self.state.seats.reshape(-1)
        return (seats["agent"] != NONE) & (seats["outcome"] == DRIVING)

    def _is_ours(self) -> np.ndarray:
        """Return the rows in which the trainer's policy drives."""
        return self._is_driving()

    def _make_room(self, atlas: Atlas, num_slots: int, size: int, num_threads: int) -> None:
        super()._make_room(atlas, num_slots, size, num_threads)
        self.steps_left = np.zeros(len(self.state.worlds), np.int64)

    def _fields(self) -> Arrays:
        return super()._fields() | {"steps_left": self.steps_left}
