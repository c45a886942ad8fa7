"""What a file holds, whatever its format. Points are complex, x + iy, in the file's own metres."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from envs.sim.state import MAX_SPEED, STEP_SECONDS

MAX_COORDINATE_M, MAX_LINE_M, MAX_SECONDS = 1e8, 50e3, 3600


class Unsuitable(Exception):
    """Its message goes on from the file's name, and gives the cause and the remedy."""


@dataclass
class MapLane:
    points: np.ndarray  # of its centre line
    width_m: float
    speed_limit: float = MAX_SPEED
    successors: list[Hashable] = field(default_factory=list)
    beside: list[Hashable] = field(default_factory=list)  # the lanes that a car may change to
    lights: bytes = b""  # what the light near its start shows at each step, in a loop
    stop_line_m: float = 0.0  # of that light, from its start


@dataclass
class Trace:
    """The samples at which a road user was seen."""

    kind: int
    step_seconds: float  # between two samples, where none is missing
    seconds: np.ndarray
    positions: np.ndarray
    headings: np.ndarray
    length_m: float
    width_m: float


@dataclass
class Contents:
    lanes: dict[Hashable, MapLane] = field(default_factory=dict)
    areas: list[np.ndarray] = field(default_factory=list)  # outlines of further road, such as junctions
    markings: list[tuple[np.ndarray, int]] = field(default_factory=list)  # with their kind of line
    traces: list[Trace] = field(default_factory=list)
    own_driver: Trace | None = None  # the one of those that did the recording
    focus: complex = 0j  # where the scene's interest lies
    place: str = ""  # where it was recorded, if the file says


def as_points(rows: Any) -> np.ndarray:
    """Return rows of x, y and any further columns as points."""
    table = np.asarray(rows, float)
    points = table[:, 0] + 1j * table[:, 1] if table.size else np.zeros(0, complex)
    if not (abs(points) < MAX_COORDINATE_M).all():
        raise ValueError("a coordinate is not finite, or not on Earth")
    if distances_m(points)[-1] > MAX_LINE_M:
        raise Unsuitable(f"has a line or a path of over {MAX_LINE_M / 1000:g} km. Split it.")
    return points


def distances_m(points: np.ndarray) -> np.ndarray:
    """Return how far each point lies along a polyline."""
    return np.append(0, abs(np.diff(points)).cumsum())


def metres_along(points: np.ndarray, point: complex) -> float:
    """Return how far along a polyline it comes nearest to a point."""
    return shapely.linestrings(points.real, points.imag).project(shapely.Point(point.real, point.imag))


def light_cycle(phases: Sequence[tuple[int, float]], offset_seconds: float = 0.0) -> bytes:
    """Return a light's colour at each step, from its phases' colours and seconds."""
    colours, seconds = zip(*phases, strict=True)
    if not STEP_SECONDS <= sum(seconds) <= 24 * MAX_SECONDS:
        raise ValueError(f"a traffic light's cycle takes {sum(seconds):g} s")
    ends = np.rint(np.cumsum([0, *seconds]) / STEP_SECONDS).astype(int)
    steps = np.repeat(np.array(colours, np.int8), np.diff(ends))
    return np.roll(steps, round(offset_seconds / STEP_SECONDS)).tobytes()
