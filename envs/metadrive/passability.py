"""Finds routes that solid lines close to any driver. Points are complex numbers, x + iy, in metres."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from envs.metadrive.road_lines import lane_outline, route_lanes, touchable_lines

_SHIFT = 4  # OpenCV takes points in fixed point, with this many fractional bits
_PIXELS_PER_M = 5
_CAR_WIDTH_M = 1.852
_OVERLAP_PIXELS = 3  # joins lanes whose outlines only meet


def is_route_closed(graph: Any, checkpoints: list[str], obstacles: Iterable[np.ndarray] = ()) -> bool:
    """Return whether a flood fill along the route finds no gap for the ego between solid lines.

    Args:
        graph: MetaDrive's road network, from start node to end node to lanes.
        checkpoints: the route's nodes.
        obstacles: further lines that the car cannot cross.
    """
    outlines = [lane_outline(lane) for lane in route_lanes(graph, checkpoints)]
    points = np.concatenate(outlines)
    origin = complex(points.real.min() - 1, points.imag.min() - 1)
    extent = (complex(points.real.max() + 1, points.imag.max() + 1) - origin) * _PIXELS_PER_M

    def pixels(points: np.ndarray) -> np.ndarray:
        return np.rint(((points[:, None] - origin) * (_PIXELS_PER_M << _SHIFT)).view(np.float64)).astype(
            np.int32
        )

    free = np.zeros((round(extent.imag), round(extent.real)), np.uint8)
    for outline in map(pixels, outlines):
        cv2.fillPoly(free, [outline], 1, shift=_SHIFT)
        cv2.polylines(free, [outline], True, 1, _OVERLAP_PIXELS, shift=_SHIFT)
    # The car's centre must keep half its width from each line.
    lines = [*(line for line, is_solid in touchable_lines(graph) if is_solid), *obstacles]
    cv2.polylines(free, list(map(pixels, lines)), False, 0, round(_CAR_WIDTH_M * _PIXELS_PER_M), shift=_SHIFT)

    regions = cv2.connectedComponents(free, connectivity=4)[1]

    def regions_at(road: list[str], share: float) -> set[int]:
        centres = np.array(
            [complex(*lane.position(share * lane.length, 0)) for lane in graph[road[0]][road[1]]]
        )
        return {regions[row, column] for column, row in pixels(centres) >> _SHIFT} - {0}

    return not regions_at(checkpoints[:2], 0.5) & regions_at(checkpoints[-2:], 0.9)
