"""A road network as a table of lanes, and their geometry. Points are complex numbers, x + iy in metres."""

import cmath
import functools
import math
import operator
from typing import Any

import numpy as np
from highway_env.road.lane import AbstractLane, CircularLane, SineLane, StraightLane
from highway_env.road.road import LaneIndex, RoadNetwork

from envs.highway.fast.compiling import entry_point, kernel, unsupported

# A lane is a line, a sine wave along one, or an arc. A road's lanes are neighbouring rows.
LANE = np.dtype(
    [
        ("origin", "c16"),  # the line's start, or the arc's centre
        ("direction", "c16"),  # of the line
        ("angle", "f8"),  # the line's heading, or the bearing of the arc's start from its centre
        ("radius_m", "f8"),  # 0 for a line
        ("turn", "f8"),  # 1 where the arc's bearing grows, or else -1
        ("amplitude_m", "f8"),
        ("wave_rad_per_m", "f8"),
        ("phase", "f8"),
        ("length_m", "f8"),
        ("width_m", "f8"),
        ("speed_limit", "f8"),
        ("priority", "f8"),
        ("is_forbidden", "?"),
        ("start_node", "i8"),
        ("end_node", "i8"),
        ("road", "i8"),  # the row of its road's first lane
        ("num_lanes", "i8"),  # of its road
    ],
    align=True,
)
Lane = Any  # a row of that table
OVERHANG_M = AbstractLane.VEHICLE_LENGTH  # a car this far beyond a lane's end still counts as on it


class LaneTable:
    """The rows of a network's lanes, with the last point and highway-env's index and object of each."""

    def __init__(self, network: RoadNetwork) -> None:
        lanes = network.lanes_dict()
        self.indices, self.objects = list(lanes), list(lanes.values())
        self.row_of = {index: row for row, index in enumerate(lanes)}
        nodes: dict[str, int] = {}
        rows = []
        for (start, end, _), lane in lanes.items():
            limit = math.inf if lane.speed_limit is None else lane.speed_limit
            rules = (lane.length, lane.width, limit, lane.priority, lane.forbidden)
            ends = (nodes.setdefault(start, len(nodes)), nodes.setdefault(end, len(nodes)))
            road = (self.row_of[start, end, 0], len(network.graph[start][end]))
            rows.append((*_shape(lane), *rules, *ends, *road))
        self.rows = np.array(rows, LANE)
        self.ends = _ends(self.rows).tolist()
        self._rules = self._read_rules()

    def is_outdated(self) -> bool:
        """Return whether a lane's rules have been changed since, as a task may do at any time."""
        return self._rules != self._read_rules()

    def _read_rules(self) -> list[tuple]:
        return list(map(operator.attrgetter("width", "speed_limit", "priority", "forbidden"), self.objects))


class CompiledNetwork(RoadNetwork):  # type: ignore[misc]
    """A network that has a table, in which a new vehicle finds its lane too."""

    @functools.cached_property
    def table(self) -> LaneTable:
        return LaneTable(self)

    def add_lane(self, _from: str, _to: str, lane: AbstractLane) -> None:
        super().add_lane(_from, _to, lane)
        self.__dict__.pop("table", None)

    def get_closest_lane_index(self, position: np.ndarray, heading: float | None = None) -> LaneIndex:
        if heading is None:
            return super().get_closest_lane_index(position)
        return self.table.indices[closest_lane(self.table.rows, complex(*position), float(heading))]


def _shape(lane: AbstractLane) -> tuple:
    if type(lane) is CircularLane:
        return complex(*lane.center.tolist()), 0, lane.start_phase, lane.radius, lane.direction, 0, 0, 0
    if type(lane) not in (StraightLane, SineLane):
        raise unsupported(f"a lane of the class {type(lane).__name__}")
    wave = (lane.amplitude, lane.pulsation, lane.phase) if type(lane) is SineLane else (0, 0, 0)
    return complex(*lane.start.tolist()), complex(*lane.direction.tolist()), lane.heading, 0, 0, *wave


@kernel
def unit(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@kernel
def dot(first: complex, second: complex) -> float:
    return first.real * second.real + first.imag * second.imag


@kernel
def norm(vector: complex) -> float:
    return math.sqrt(dot(vector, vector))


@kernel
def wrap(angle: float) -> float:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@kernel
def _wave_m(lane: Lane, along_m: float) -> float:
    if lane["amplitude_m"] == 0:
        return 0.0
    return lane["amplitude_m"] * math.sin(lane["wave_rad_per_m"] * along_m + lane["phase"])


@kernel
def _bearing(lane: Lane, along_m: float) -> float:
    return lane["angle"] + lane["turn"] * along_m / lane["radius_m"]


@kernel
def locate(lane: Lane, point: complex) -> tuple[float, float]:
    """Return how far a point is along a lane, and how far aside from its middle, in metres."""
    offset = point - lane["origin"]
    if lane["radius_m"]:
        swept = wrap(cmath.phase(offset) - lane["angle"])
        return lane["turn"] * swept * lane["radius_m"], lane["turn"] * (lane["radius_m"] - norm(offset))
    local = offset * lane["direction"].conjugate()
    return local.real, local.imag - _wave_m(lane, local.real)


@kernel
def middle_at(lane: Lane, along_m: float) -> complex:
    if lane["radius_m"]:
        return lane["origin"] + lane["radius_m"] * unit(_bearing(lane, along_m))
    return lane["origin"] + lane["direction"] * complex(along_m, _wave_m(lane, along_m))


@kernel
def heading_at(lane: Lane, along_m: float) -> float:
    if lane["radius_m"]:
        return _bearing(lane, along_m) + lane["turn"] * math.pi / 2
    if lane["amplitude_m"] == 0:
        return lane["angle"]
    steepest = lane["amplitude_m"] * lane["wave_rad_per_m"]
    return lane["angle"] + math.atan(steepest * math.cos(lane["wave_rad_per_m"] * along_m + lane["phase"]))


@kernel
def distance_m(lane: Lane, along_m: float, aside_m: float) -> float:
    """Return the way from a located point to the lane: sideways, and then to its nearer end."""
    return abs(aside_m) + max(along_m - lane["length_m"], 0.0) + max(-along_m, 0.0)


@entry_point
def _ends(lanes: np.ndarray) -> np.ndarray:
    return np.array([middle_at(lane, lane["length_m"]) for lane in lanes])


@entry_point
def closest_lane(lanes: np.ndarray, point: complex, heading: float) -> int:
    """Return the row of the first of the nearest lanes. A radian off its heading counts as a metre."""
    best, least = 0, math.inf
    for row in range(len(lanes)):
        along_m, aside_m = locate(lanes[row], point)
        distance = distance_m(lanes[row], along_m, aside_m)
        if distance < least:
            distance += abs(wrap(heading - heading_at(lanes[row], along_m)))
            if distance < least:
                best, least = row, distance
    return best
