"""What MetaDrive's lidar observation holds, which its options decide."""

from typing import NamedTuple

import numpy as np

NUM_MOTION_NUMBERS, NUM_ROUTE_NUMBERS = 6, 10


class Rays(NamedTuple):
    """A ring of rays. Each reads the share of `range_m` at which it meets something."""

    directions: np.ndarray  # [(ahead, left), ray]
    range_m: float

    @classmethod
    def ring(cls, count: int, range_m: float, first_degrees: float = 0.0) -> "Rays":
        angles = np.radians(first_degrees + np.arange(count) * 360 / max(count, 1))
        return cls(np.array([np.cos(angles), np.sin(angles)], np.float32), float(range_m))


class Sensors(NamedTuple):
    """The observation is: the sides, the car's motion, the lane's lines, any route, and the lidar."""

    lidar: Rays  # which meets cars and obstacles
    sides: Rays = Rays.ring(0, 0)  # solid lines. With no rays, the two distances to the road's edges.
    lines: Rays = Rays.ring(0, 0)  # all lines. With no rays, the offset from the lane's centre.
    has_route: bool = True

    @property
    def size(self) -> int:
        lidar, sides, lines = (each.directions.shape[1] for each in (self.lidar, self.sides, self.lines))
        return (sides or 2) + NUM_MOTION_NUMBERS + (lines or 1) + NUM_ROUTE_NUMBERS * self.has_route + lidar


STATE_SENSORS = Sensors(Rays.ring(240, 50))
