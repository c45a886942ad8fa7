"""Draws the bird's-eye view: one warp of a road raster made at reset, and a polygon for each car near by.

Points are complex numbers, x + iy. For the handful that a step needs, they are far faster than NumPy.
"""

import cmath
import math
from collections import deque
from typing import Any

import numpy as np

from envs.metadrive.road_raster import SHIFT, draw_roads
from envs.metadrive.road_users import extent_m, is_obstacle, other_bodies

NUM_CHANNELS = 5  # road and route, past positions, and traffic now, 5 steps ago and 10 steps ago

PAST_GREY, CAR_GREY = 255, 176  # the grey levels of MetaDrive's own picture
STEPS_APART = 5
NUM_TRAFFIC_FRAMES, NUM_PAST_POSITIONS = 3, 5
TRAIL_STEPS = (NUM_PAST_POSITIONS - 1) * STEPS_APART  # how far back the picture looks
_LONGEST_VEHICLE_M = 12.0
_MAX_RASTER_PIXELS_PER_M = 6.0


class BirdEyeView:
    def __init__(self, resolution: int, range_m: float, look_ahead_m: float = 0.0) -> None:
        self._resolution, self._look_ahead_m = resolution, look_ahead_m
        self._centre = (1 + 1j) * (resolution - 1) / 2
        self._reach_m = math.sqrt(2) * range_m + _LONGEST_VEHICLE_M / 2
        self._pixels_per_m = resolution / (2 * range_m)
        # At twice the picture's scale, the warp's bilinear sample is close to a pixel's mean.
        self._raster_pixels_per_m = min(2 * self._pixels_per_m, _MAX_RASTER_PIXELS_PER_M)
        self._traffic: deque[np.ndarray] = deque(maxlen=(NUM_TRAFFIC_FRAMES - 1) * STEPS_APART + 1)
        self._positions: deque[complex] = deque(maxlen=(NUM_PAST_POSITIONS - 1) * STEPS_APART + 1)

    def reset(self, simulator: Any) -> None:
        self._ego, self._simulator = simulator.agent, simulator
        graph, checkpoints = simulator.current_map.road_network.graph, self._ego.navigation.checkpoints
        self._raster, self._raster_origin = draw_roads(graph, checkpoints, self._raster_pixels_per_m)
        self._traffic.clear()
        self._positions.clear()
        self.advance()

    def advance(self) -> None:
        """Record this step's ego position and traffic, which later pictures also show."""
        position, cars = _position(self._ego), np.zeros((self._resolution, self._resolution), np.uint8)
        # The world's `point` lies at column + i·row = centre + turn·conj(point − middle): ahead is up.
        self._middle = position + self._look_ahead_m * _direction(self._ego)
        self._turn = -1j * self._pixels_per_m * _direction(self._ego)
        self._draw_cars(cars, self._middle, self._turn)
        self._positions.appendleft(position)
        self._traffic.appendleft(cars)

    def draw(self) -> np.ndarray:
        picture = np.zeros((NUM_CHANNELS, self._resolution, self._resolution), np.uint8)
        self._draw_road(picture[0], self._middle, self._turn)
        self._draw_past_positions(picture[1], self._middle, self._turn)
        for frame in range(NUM_TRAFFIC_FRAMES):  # the first frame stands in for those before it
            picture[2 + frame] = self._traffic[min(frame * STEPS_APART, len(self._traffic) - 1)]
        return picture

    def _draw_road(self, channel: np.ndarray, position: complex, turn: complex) -> None:
        import cv2  # only when drawing, as the twin uses this module on machines without OpenCV

        scale = turn / self._raster_pixels_per_m
        shift = self._centre + turn * (self._raster_origin - position).conjugate()
        warp = np.array([[scale.real, scale.imag, shift.real], [scale.imag, -scale.real, shift.imag]])
        cv2.warpAffine(self._raster, warp, channel.shape, dst=channel)

    def _draw_past_positions(self, channel: np.ndarray, position: complex, turn: complex) -> None:
        for age in range(0, len(self._positions), STEPS_APART):
            pixel = self._centre + turn * (self._positions[age] - position).conjugate()
            row, column = math.floor(pixel.imag + 0.5), math.floor(pixel.real + 0.5)
            if 0 <= row < self._resolution and 0 <= column < self._resolution:
                channel[row, column] = PAST_GREY

    def _draw_cars(self, channel: np.ndarray, position: complex, turn: complex) -> None:
        import cv2

        # OpenCV also fills the pixels that an outline merely touches, which would make cars look larger.
        trim_m = 0.5 / self._pixels_per_m
        for car in other_bodies(self._simulator):
            offset = _position(car) - position
            if abs(offset) < self._reach_m:
                middle = (self._centre + turn * offset.conjugate()) * (1 << SHIFT)
                half = turn * _direction(car).conjugate() * (1 << SHIFT) / 2
                length_m, width_m = extent_m(car)
                ahead, aside = half * max(0, length_m - trim_m), half * 1j * max(0, width_m - trim_m)
                corners = (
                    middle + each for each in (ahead + aside, ahead - aside, -ahead - aside, aside - ahead)
                )
                outline = np.array([(round(corner.real), round(corner.imag)) for corner in corners], np.int32)
                cv2.fillConvexPoly(channel, outline, CAR_GREY, shift=SHIFT)


# Straight from the scene graph: several times faster than a vehicle's `position` and `heading_theta`.
def _position(vehicle: Any) -> complex:
    return complex(vehicle.origin.getX(), vehicle.origin.getY())


def _direction(vehicle: Any) -> complex:
    direction = cmath.rect(1, math.radians(vehicle.origin.getH()))
    return direction if is_obstacle(vehicle) else 1j * direction  # a car's model faces along its y axis
