"""Faster lane geometry for a finished map, and lane lines that are built only as the ego nears them."""

import functools
import itertools
from collections import defaultdict
from typing import Any

from metadrive.component.block.base_block import BaseBlock
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.utils.math import Vector

_CELL_M = 8.0  # more than from the ego's centre to that of a piece of line which it touches


def speed_up(lane: Any) -> None:
    """Make a lane compute with Python floats. NumPy's scalars round alike, and take ten times as long."""
    lane.is_previous_lane_of = functools.cache(lane.is_previous_lane_of)
    if isinstance(lane, CircularLane):
        lane.center = Vector(map(float, lane.center))
        lane.start_phase, lane.end_phase = float(lane.start_phase), float(lane.end_phase)
        lane.length = float(lane.length)
    else:
        axes = *lane.start, *lane.direction, *lane.direction_lateral
        lane.local_coordinates = functools.partial(_on_straight_lane, *map(float, axes))


def _on_straight_lane(
    x: float, y: float, along_x: float, along_y: float, aside_x: float, aside_y: float, position: Any
) -> tuple[float, float]:
    dx, dy = position[0] - x, position[1] - y
    return float(dx * along_x + dy * along_y), float(dx * aside_x + dy * aside_y)


def put_off_line(block: Any, *piece: Any) -> list[Any]:
    """Record a piece of lane line for `LaneLines` to build later. A retried block starts a new list."""
    if getattr(block, "node_of_unbuilt_lines", None) is not block.lane_line_node_path:
        block.node_of_unbuilt_lines, block.unbuilt_lines = block.lane_line_node_path, []
    block.unbuilt_lines.append(piece)
    return []


class LaneLines:
    """Builds the pieces of lane line near the ego. A map has a thousand, and only the ego touches them."""

    def __init__(self, blocks: list[Any], static_world: Any) -> None:
        self._world = static_world
        self._unbuilt: dict[tuple[float, float], list[Any]] = defaultdict(list)
        for block in blocks:
            for piece in getattr(block, "unbuilt_lines", ()):
                (x0, y0), (x1, y1) = piece[0].tolist(), piece[1].tolist()
                self._unbuilt[(x0 + x1) / 2 // _CELL_M, (y0 + y1) / 2 // _CELL_M].append((block, piece))

    def build_near(self, x: float, y: float) -> None:
        for dx, dy in itertools.product((-1, 0, 1), repeat=2):
            for block, piece in self._unbuilt.pop((x // _CELL_M + dx, y // _CELL_M + dy), ()):
                if nodes := BaseBlock._construct_lane_line_segment(block, *piece):
                    block._node_path_list.extend(nodes)
                    self._world.attach(block.static_nodes[-1])
