"""The outlines of MetaDrive's lanes, and its lines. Points are complex numbers, x + iy, in metres."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

_CHORD_M = 2.0
_PIECE_M = 4.0  # MetaDrive builds the lines that a car touches from straight pieces of this length
_TAPERS_NODE = "decoration"  # its one road holds the tapers of all ramps


def route_lanes(graph: Any, checkpoints: list[str]) -> list[Any]:
    return [lane for start, end in itertools.pairwise(checkpoints) for lane in graph[start][end]]


def lane_outline(lane: Any) -> np.ndarray:
    return np.concatenate([_edge(lane, 0), _edge(lane, 1)[::-1]])


def touchable_lines(graph: Any) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield the points of each line in the physics world, and whether it is solid.

    A broken line comes whole, as a car is longer than its gaps.
    """
    from metadrive.constants import PGLineType

    roads = [(start, lanes) for start, ends in graph.items() for lanes in ends.values()]
    edges = [
        (start, lane, side)
        for start, lanes in roads
        for lane in lanes
        for side in drawn_sides(start, lanes, lane)
    ]
    for start, lane, side in edges:
        if lane.line_types[side] == PGLineType.NONE:
            continue
        if start == _TAPERS_NODE:
            points = lane.get_polyline(lane.length, (side - 0.5) * lane.width) @ [1, 1j]
        else:
            starts_m = np.arange(0, lane.length, _PIECE_M if is_curved(lane) else lane.length)
            points = _edge_at(lane, side, np.append(starts_m, lane.length))
        yield points, PGLineType.prohibit(lane.line_types[side])


def drawn_sides(start_node: str, lanes: list[Any], lane: Any) -> tuple[int, ...]:
    """Return a lane's own sides: left (0), and right (1) unless that is a neighbour's left."""
    return (0, 1) if lane is lanes[-1] or start_node == _TAPERS_NODE else (0,)


def _edge(lane: Any, side: int) -> np.ndarray:
    segments = 1 + int(lane.length / _CHORD_M) * is_curved(lane)
    return _edge_at(lane, side, np.arange(segments + 1) * (lane.length / segments))


def _edge_at(lane: Any, side: int, along_m: np.ndarray) -> np.ndarray:
    """Return `lane.position` for many points at once, on the left (0) or right (1) edge."""
    lateral_m = (side - 0.5) * lane.width
    if is_curved(lane):
        phase = lane.start_phase + along_m * (lane.direction / lane.radius)
        return complex(*lane.center) + (lane.radius + lateral_m * lane.direction) * np.exp(1j * phase)
    return complex(*lane.position(0, lateral_m)) + along_m * complex(*lane.direction)


def is_curved(lane: Any) -> bool:
    return hasattr(lane, "start_phase")
