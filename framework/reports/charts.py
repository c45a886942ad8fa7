"""Curves with bands over seeds, as the geometry that the page draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from framework.reports.axes import Axis, axis_over
from framework.reports.comparison import Group
from framework.reports.history import MAX_POINTS, TRAINING_RETURN, VALIDATION_RETURN, Curve
from framework.reports.scorecards import label

SIZE = 1000  # of the square that paths are drawn in. Whole numbers are then precise enough, and short.

_RETURNS = {VALIDATION_RETURN: "Validation return", TRAINING_RETURN: "Training return"}
_TIME_UNITS = {"hours": 3600, "minutes": 60}


@dataclass(frozen=True)
class Trace:
    group: Group
    is_finished: bool
    line: str  # an SVG path
    band: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x: Axis
    y: Axis
    traces: Sequence[Trace]


def return_charts(groups: Sequence[Group]) -> list[Chart]:
    return [
        _chart(groups, key, title, against)
        for key, title in _RETURNS.items()
        if key in _plotted(groups)
        for against in ("env_steps", "wall_seconds")
    ]


def episode_charts(groups: Sequence[Group]) -> list[Chart]:
    keys = [key for key in _plotted(groups) if key not in _RETURNS]
    return [_chart(groups, key, f"Training {label(key)}", "env_steps") for key in keys]


def band(curves: Sequence[Curve], against: str, is_finished: bool) -> np.ndarray:
    """Return [4, point]: x, and the lowest, mean and highest of the curves' values there.

    A finished run keeps its last value while slower seeds go on. An unfinished one counts as far as it got.
    """
    x = np.unique(np.concatenate([curve[against] for curve in curves]))
    if is_finished:
        x = x[x >= max(curve[against][0] for curve in curves)]
    if len(x) > MAX_POINTS:
        x = x[np.linspace(0, len(x) - 1, MAX_POINTS).round().astype(int)]
    beyond = None if is_finished else np.nan
    values = np.array([np.interp(x, curve[against], curve["value"], beyond, beyond) for curve in curves])
    return np.array([x, np.nanmin(values, 0), np.nanmean(values, 0), np.nanmax(values, 0)])


def _plotted(groups: Sequence[Group]) -> list[str]:
    return list({key: None for group in groups for run in group.runs for key in run.history.curves})


def _chart(groups: Sequence[Group], key: str, title: str, against: str) -> Chart:
    bands = [
        (group, is_finished, band(curves, against, is_finished))
        for group in groups
        for is_finished, runs in ((True, group.finished), (False, group.unfinished))
        if (curves := [run.history.curves[key] for run in runs if key in run.history.curves])
    ]
    points = np.hstack([rows for *_, rows in bands])
    end = points[0].max()
    x_title, unit = ("environment steps", 1) if against == "env_steps" else _time_unit(end)
    x_axis, y_axis = axis_over(0, end / unit), axis_over(points[1:].min(), points[1:].max())

    traces = []
    for group, is_finished, rows in bands:
        x, (low, mean, high) = x_axis.share(rows[0] / unit), 1 - y_axis.share(rows[1:])
        outline = _path(np.r_[x, x[::-1]], np.r_[low, high[::-1]]) if (low != high).any() else ""
        traces.append(Trace(group, is_finished, _path(x, mean), outline))
    return Chart(title, x_title, x_axis, y_axis, traces)


def _time_unit(end_seconds: float) -> tuple[str, int]:
    return next(
        ((name, each) for name, each in _TIME_UNITS.items() if end_seconds > 3 * each), ("seconds", 1)
    )


def _path(x: np.ndarray, y: np.ndarray) -> str:
    """Return an SVG path through the points. A closing stroke of no length turns a lone one into a dot."""
    coordinates = (np.column_stack([x, y]) * SIZE).round().astype(int)
    return f"M{' '.join(map(str, coordinates.ravel().tolist()))}h0"
