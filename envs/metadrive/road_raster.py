"""Draws a whole map once: the route, and every lane line. Points are complex numbers, x + iy, in metres."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

SHIFT = 4  # OpenCV takes points in fixed point, with this many fractional bits

# The grey levels and the stripes of MetaDrive's own picture.
ROUTE_GREY, LINE_GREY = 128, 70
STRIPE_M, STRIPE_PERIOD_M = 3.0, 5.0
CURVE_SEGMENT_M = 2.0
_PIECE_M = 4.0  # MetaDrive builds the lines that a car touches from straight pieces of this length
_TAPERS_NODE = "decoration"  # its one road holds the tapers of all ramps


def draw_roads(graph: Any, checkpoints: list[str], pixels_per_m: float) -> tuple[np.ndarray, complex]:
    """Return a raster of the map, with x along columns and y along rows, and its first pixel's position."""
    import cv2  # only here, as the twin uses this module on machines without OpenCV

    route = [lane_outline(lane) for lane in route_lanes(graph, checkpoints)]
    lines = list(lane_lines(graph))
    points = np.concatenate([*route, *lines], axis=None)
    origin = complex(points.real.min() - 1, points.imag.min() - 1)
    extent = (complex(points.real.max() + 1, points.imag.max() + 1) - origin) * pixels_per_m

    def fixed_point(points: np.ndarray) -> np.ndarray:
        pixels = (points[..., None] - origin) * (pixels_per_m * (1 << SHIFT))
        return np.rint(pixels.view(np.float64)).astype(np.int32)

    raster = np.zeros((round(extent.imag), round(extent.real)), np.uint8)
    for polygon in route:  # one by one, as OpenCV leaves the overlap of a call's polygons empty
        cv2.fillPoly(raster, [fixed_point(polygon)], ROUTE_GREY, shift=SHIFT)
    for strokes in lines:
        cv2.polylines(raster, list(fixed_point(strokes)), False, LINE_GREY, lineType=cv2.LINE_AA, shift=SHIFT)
    return raster, origin


def route_lanes(graph: Any, checkpoints: list[str]) -> list[Any]:
    return [lane for start, end in itertools.pairwise(checkpoints) for lane in graph[start][end]]


def lane_outline(lane: Any) -> np.ndarray:
    return np.concatenate([_edge(lane, 0), _edge(lane, 1)[::-1]])


def lane_lines(graph: Any) -> Iterator[np.ndarray]:
    """Yield each lane line as complex points, [stroke, point]. A solid line has one stroke."""
    from metadrive.constants import PGLineType

    for start, roads in graph.items():
        for lanes in roads.values():
            for lane in lanes:
                for side in drawn_sides(start, lanes, lane):
                    if lane.line_types[side] == PGLineType.BROKEN:
                        starts_m = np.arange(0, lane.length - STRIPE_M / 2, STRIPE_PERIOD_M)[:, None]
                        yield _edge_at(
                            lane, side, np.minimum(starts_m + np.array([0, STRIPE_M]), lane.length)
                        )
                    elif lane.line_types[side] != PGLineType.NONE:
                        yield _edge(lane, side)[None]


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
    segments = 1 + int(lane.length / CURVE_SEGMENT_M) * is_curved(lane)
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
