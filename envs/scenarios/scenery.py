"""Builds the scenario of a part of a map.

Each route is a lane of its own, and these come first. A recording's route k is that of its track k. The
map's lanes and markings only show in pictures, and the edges of its roads are the scenario's solid lines.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from envs.scenarios.formats.contents import Contents, MapLane, distances_m
from envs.scenarios.routes import Route, resampled
from envs.sim.building import Lane, Road, Sign, Track, build_scenario, polyline
from envs.sim.scenario import POSE, SOLID_LINE, Scenario

Box = tuple[float, float, float, float]  # the least x and y, and the most

_ROUTE_WIDTH_M = 3.3
_KERB_M = 0.3  # from a lane's side to the road's edge
_MIN_ISLAND_M2 = 6.0  # a smaller one is a gap between lanes


class Scenery:
    """A map's lanes, areas and markings, in which those within a box are quick to find."""

    def __init__(self, contents: Contents) -> None:
        self._lanes = [each for each in contents.lanes.values() if distances_m(each.points)[-1] > 0]
        self._markings = [(_line(points), kind) for points, kind in contents.markings if len(points) > 1]
        self._lines = [_line(each.points) for each in self._lanes]
        areas = [shapely.polygons(np.c_[it.real, it.imag]) for it in contents.areas if len(it) > 3]
        self._areas = np.array([shapely.make_valid(each) for each in areas], object)
        self._trees = [
            shapely.STRtree(it) for it in (self._lines, self._areas, [line for line, _ in self._markings])
        ]

    def lanes_near(self, points: np.ndarray) -> list[MapLane]:
        """Return them with points a metre apart."""
        found = np.sort(self._trees[0].query(_line(points), "dwithin", 2.0))
        return [replace(self._lanes[each], points=resampled(self._lanes[each].points)) for each in found]

    def scenario(self, box: Box, routes: Sequence[Route], tracks: Sequence[Track] = ()) -> Scenario:
        """Return what lies in the box, with the origin at its middle, where float32 is exact enough."""
        origin = complex(box[0] + box[2], box[1] + box[3]) / 2
        lanes, areas, markings = (np.sort(tree.query(shapely.box(*box))) for tree in self._trees)
        half_widths_m = np.array([self._lanes[each].width_m / 2 for each in lanes]) + _KERB_M
        surfaces = [
            *shapely.buffer(np.array(self._lines, object)[lanes], half_widths_m, quad_segs=2),
            *shapely.buffer(self._areas[areas], _KERB_M, quad_segs=1),
            # Maps are inexact, and where people drove is road.
            *(
                _line(each.points).buffer(_ROUTE_WIDTH_M / 2 + _KERB_M, quad_segs=2)
                for each in routes
                if tracks
            ),
        ]
        rings = shapely.get_rings(shapely.get_parts(shapely.union_all(surfaces).simplify(0.05)))
        edges = [
            it for ring in rings if shapely.Polygon(ring).area > _MIN_ISLAND_M2 for it in _clip(ring, box)
        ]

        shown = [Lane(polyline(each.points - origin), _ROUTE_WIDTH_M, signs=each.signs) for each in routes]
        for lane, line in ((self._lanes[each], self._lines[each]) for each in lanes):
            for part in _clip(line, box):
                has_light = lane.lights and abs(part[0] - lane.points[0]) < 0.1
                signs = [Sign(lane.stop_line_m, lane.speed_limit, lane.lights)] if has_light else []
                shown.append(Lane(polyline(part - origin), lane.width_m, signs=signs))
        lines = [
            (part, self._markings[it][1]) for it in markings for part in _clip(self._markings[it][0], box)
        ]
        shown += [
            Lane(polyline(it - origin), 0.0, kind)
            for it, kind in [*lines, *((it, SOLID_LINE) for it in edges)]
        ]
        return build_scenario(
            [Road(number, number, [lane]) for number, lane in enumerate(shown)],
            [[number] for number in range(len(routes))],
            [each - origin for each in edges],
            tracks=[_moved(each, origin) for each in tracks],
        )


def _moved(track: Track, origin: complex) -> Track:
    poses = track.poses.copy()
    poses["position"] -= origin
    return replace(track, poses=poses.astype(POSE))


def _line(points: np.ndarray) -> Any:
    return shapely.linestrings(points.real, points.imag)


def _clip(line: Any, box: Box) -> list[np.ndarray]:
    parts = shapely.get_parts(shapely.clip_by_rect(line, *box))
    return [shapely.get_coordinates(each) @ [1, 1j] for each in parts if each.length > 0]
