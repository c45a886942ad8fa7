"""Central differences over the latest three speeds, or the latest four changes of heading, oldest first."""

from collections.abc import Sequence

from envs.sim.state import STEP_SECONDS


def acceleration_of(speeds: Sequence[float]) -> float:
    return (speeds[2] - speeds[0]) / (2 * STEP_SECONDS)


def longitudinal_jerk_of(speeds: Sequence[float]) -> float:
    return (speeds[2] - 2 * speeds[1] + speeds[0]) / STEP_SECONDS**2


def lateral_jerk_of(turns: Sequence[float]) -> float:
    return (turns[3] - turns[2] - turns[1] + turns[0]) / (2 * STEP_SECONDS**3)
