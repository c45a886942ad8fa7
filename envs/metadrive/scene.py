"""The top-down picture for videos, in colour and with north up. Points are complex numbers, x + iy."""

import cmath
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from envs.metadrive.road_raster import SHIFT, lane_lines, lane_outline, route_lanes
from envs.metadrive.road_users import extent_m, is_obstacle, other_bodies

_SIDE_PIXELS, _PIXELS_PER_M = 480, 6.0
_GROUND, _ROAD, _ROUTE, _LINE = (34, 48, 38), (70, 70, 74), (92, 100, 122), (215, 215, 215)
_TRAFFIC, _EGO, _CRASHED, _WINDSCREEN = (100, 200, 255), (50, 200, 0), (255, 100, 100), (30, 30, 30)
_OBSTACLE, _MIN_SIDE_M = (255, 140, 0), 0.7  # a cone at its true size would be a speck
_SKETCH = {"lines": (170, 120, 90), "route": (130, 255, 130), "cars": (255, 200, 60)}
# In units of a car's length and width, with its nose at +0.5.
_BODY = np.array([0.5 + 0.5j, 0.5 - 0.5j, -0.5 - 0.5j, -0.5 + 0.5j])
_GLASS = np.array([0.28 + 0.4j, 0.28 - 0.4j, 0.12 - 0.4j, 0.12 + 0.4j])


class Scene:
    """Draws the top-down video frames of one episode, centred on the ego."""

    def __init__(self, simulator: Any) -> None:
        self._ego, self._simulator = simulator.agent, simulator
        graph = simulator.current_map.road_network.graph
        lanes = [lane for roads in graph.values() for road in roads.values() for lane in road]
        self._surfaces = [(lane_outline(lane), _ROAD) for lane in lanes]
        route = route_lanes(graph, self._ego.navigation.checkpoints)
        self._surfaces += [(lane_outline(lane), _ROUTE) for lane in route]
        self._lines = list(lane_lines(graph))

    def draw(self, sketch: Mapping[str, list[np.ndarray]] | None = None) -> np.ndarray:
        """Return an RGB frame. `sketch` has polylines in the ego's frame, to draw over it."""
        picture = np.full((_SIDE_PIXELS, _SIDE_PIXELS, 3), _GROUND, np.uint8)
        centre = complex(*self._ego.position)

        def pixels(points: np.ndarray) -> np.ndarray:
            placed = (points[..., None] - centre).conjugate() * _PIXELS_PER_M + (1 + 1j) * _SIDE_PIXELS / 2
            return np.rint(placed.view(np.float64) * (1 << SHIFT)).astype(np.int32)

        def fill(points: np.ndarray, colour: tuple[int, int, int]) -> None:
            cv2.fillPoly(picture, [pixels(points)], colour, cv2.LINE_AA, SHIFT)

        for outline, colour in self._surfaces:
            fill(outline, colour)
        for strokes in self._lines:
            cv2.polylines(picture, list(pixels(strokes)), False, _LINE, 1, cv2.LINE_AA, SHIFT)
        has_crashed = self._ego.crash_vehicle or self._ego.crash_object
        cars = [
            *((each, _OBSTACLE if is_obstacle(each) else _TRAFFIC) for each in other_bodies(self._simulator)),
            (self._ego, _CRASHED if has_crashed else _EGO),
        ]
        for car, colour in cars:
            position, direction = complex(*car.position), cmath.rect(1, car.heading_theta)
            length_m, width_m = (max(each, _MIN_SIDE_M) for each in extent_m(car))
            for part, part_colour in [(_BODY, colour), (_GLASS, _WINDSCREEN)][: 1 if is_obstacle(car) else 2]:
                fill(position + direction * (part.real * length_m + 1j * part.imag * width_m), part_colour)
        for key, polylines in (sketch or {}).items():
            placed = [pixels(centre + cmath.rect(1, self._ego.heading_theta) * each) for each in polylines]
            cv2.polylines(picture, placed, False, _SKETCH[key], 1, cv2.LINE_AA, SHIFT)
        return picture
