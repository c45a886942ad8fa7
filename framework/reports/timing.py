"""How each group's wall time divides among the phases of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from framework.reports.comparison import Group

OTHER = "other"


@dataclass(frozen=True)
class Timing:
    group: Group
    wall_seconds: float  # the mean over its runs
    steps_per_second: float
    shares: dict[str, float]  # of the wall time, by phase. Every timing has the same phases.


def timings(groups: Sequence[Group]) -> list[Timing]:
    phases = {phase: None for group in groups for run in group.runs for phase in run.history.phase_seconds}
    result = []
    for group in groups:
        if histories := [run.history for run in group.runs if run.history.wall_seconds > 0]:
            wall_seconds = fmean(each.wall_seconds for each in histories)
            shares = {
                phase: fmean(each.phase_seconds.get(phase, 0) for each in histories) / wall_seconds
                for phase in phases
            }
            shares[OTHER] = shares.get(OTHER, 0) + max(0, 1 - sum(shares.values()))
            steps_per_second = fmean(each.env_steps for each in histories) / wall_seconds
            result.append(Timing(group, wall_seconds, steps_per_second, shares))
    return result


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
