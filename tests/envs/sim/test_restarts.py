"""Restarts, on worlds that hold nothing but a clock."""

import numpy as np
import pytest

from envs.sim.restarts import Restarts
from envs.sim.state import CRASH, OFF_ROAD, SEAT, SUCCESS, TIMEOUT, WORLD


class Worlds:
    """The first of two is the ordinary one."""

    def __init__(self):
        self.worlds, self.seats = np.zeros(2, WORLD), np.zeros((2, 1), SEAT)
        self.restarts = Restarts(0.5, {"worlds": self.worlds, "seats": self.seats})

    def play(self, world, num_steps, outcome, stands_from=10**6, seed=0):
        """Return the step that the episode started from, and after how many it was cut, if it was."""
        self.worlds[world], self.seats[:] = 0, 0
        self.restarts.start(np.array([world]), np.array([seed]))
        first = self.worlds["num_steps"][world]
        for step in range(1, num_steps + 1):
            self.restarts.before_step()
            self.worlds["num_steps"][world] += 1
            self.seats["speed"][world], self.seats["outcome"][world] = (
                step < stands_from,
                outcome * (step == num_steps),
            )
            if self.restarts.after_step(1)[world]:
                return first, step
        return first, None


@pytest.mark.parametrize(
    ("episode", "restart"),
    [
        ((100, CRASH), (60, 120)),
        ((120, OFF_ROAD), (60, 120)),
        ((121, CRASH), (90, 120)),
        ((40, CRASH), (30, 120)),
        ((500, TIMEOUT, 200), (150, 120)),
        ((500, TIMEOUT), (0, None)),
        ((100, SUCCESS), (0, None)),
        ((20, CRASH), (0, None)),
    ],
)
def test_a_restart_begins_three_to_six_seconds_before_a_failure_or_a_stall_and_lasts_twelve(episode, restart):
    worlds = Worlds()
    assert worlds.play(0, *episode) == (0, None)
    assert worlds.play(1, 200, SUCCESS) == restart
    assert worlds.play(0, 200, SUCCESS) == (0, None)


def test_the_latest_failures_are_kept_but_none_of_a_restart():
    worlds = Worlds()
    for num_steps in 100, 200, 300:
        worlds.play(0, num_steps, CRASH)
    assert [worlds.play(1, 110, CRASH, seed=seed)[0] for seed in range(4)] == [240, 150, 240, 150]
    assert worlds.worlds["random_state"][1] == 3
