"""Draws a whole map once: the route, and every lane line. Points are complex numbers, x + iy, in metres."""

import itertools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

SHIFT = 4  # OpenCV takes points in fixed point, with this many fractional bits

# The grey levels and the stripes of MetaDrive's own picture.
_ROUTE, _LINE = 128, 70
_STRIPE_M, _STRIPE_PERIOD_M = 3.0, 5.0
_CURVE_SEGMENT_M = 2.0


def draw_roads(graph: Any, checkpoints: list[str], pixels_per_m: float) -> tuple[np.ndarray, complex]:
    """Return a raster of the map, with x along columns and y along rows, and its first pixel's position."""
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
        cv2.fillPoly(raster, [fixed_point(polygon)], _ROUTE, shift=SHIFT)
    for strokes in lines:
        cv2.polylines(raster, list(fixed_point(strokes)), False, _LINE, lineType=cv2.LINE_AA, shift=SHIFT)
    return raster, origin


def route_lanes(graph: Any, checkpoints: list[str]) -> list[Any]:
    return [lane for start, end in itertools.pairwise(checkpoints) for lane in graph[start][end]]


def lane_outline(lane: Any) -> np.ndarray:
    return np.concatenate([_edge(lane, 0), _edge(lane, 1)[::-1]])


def lane_lines(graph: Any) -> Iterator[np.ndarray]:
    """Yield each lane line as complex points, [stroke, point]. A solid line has one stroke."""
    from metadrive.constants import Decoration, PGLineType

    for start, roads in graph.items():
        for lanes in roads.values():
            for lane in lanes:
                # A lane's right line is its neighbour's left one.
                for side in (0, 1) if lane is lanes[-1] or start == Decoration.start else (0,):
                    if lane.line_types[side] == PGLineType.BROKEN:
                        starts_m = np.arange(0, lane.length - _STRIPE_M / 2, _STRIPE_PERIOD_M)[:, None]
                        yield _edge_at(
                            lane, side, np.minimum(starts_m + np.array([0, _STRIPE_M]), lane.length)
                        )
                    elif lane.line_types[side] != PGLineType.NONE:
                        yield _edge(lane, side)[None]


def _edge(lane: Any, side: int) -> np.ndarray:
    segments = 1 + int(lane.length / _CURVE_SEGMENT_M) * _is_curved(lane)
    return _edge_at(lane, side, np.arange(segments + 1) * (lane.length / segments))


def _edge_at(lane: Any, side: int, along_m: np.ndarray) -> np.ndarray:
    """Return `lane.position` for many points at once, on the left (0) or right (1) edge."""
    lateral_m = (side - 0.5) * lane.width
    if _is_curved(lane):
        phase = lane.start_phase + along_m * (lane.direction / lane.radius)
        return complex(*lane.center) + (lane.radius + lateral_m * lane.direction) * np.exp(1j * phase)
    return complex(*lane.position(0, lateral_m)) + along_m * complex(*lane.direction)


def _is_curved(lane: Any) -> bool:
    return hasattr(lane, "start_phase")
