"""Vectors, boxes and rays."""

import math

import numpy as np

from envs.sim.compiling import float32, kernel
from envs.sim.scenario import Record

FAR_M = 1e6  # stands for infinity, which fast arithmetic does not allow
_ARCTANGENT = (
    0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393, -0.1420889944, 0.1999355085,
    -0.3333314528, 1.0,
)  # fmt: skip


@kernel
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@kernel
def cross(a: complex, b: complex) -> float:
    """Return a number that is positive if `b` points to the left of `a`."""
    return a.real * b.imag - a.imag * b.real


@kernel
def norm(vector: complex) -> float:
    """Return what `abs` does, several times faster."""
    return math.sqrt(dot(vector, vector))


@kernel
def unit(angle: float) -> complex:
    """Return cos + i·sin to 1e-9, by a series for a quarter of the angle. That is several times faster."""
    x = wrap(angle) / 4
    s = x * x
    cosine = 1 + s * (-1 / 2 + s * (1 / 24 + s * (-1 / 720 + s * (1 / 40320 - s / 3628800))))
    sine = x + x * s * (-1 / 6 + s * (1 / 120 + s * (-1 / 5040 + s * (1 / 362880 - s / 39916800))))
    half = complex(cosine, sine) * complex(cosine, sine)
    return half * half


@kernel
def angle_of(x: float, y: float) -> float:
    """Return `atan2(y, x)` to 2e-8, several times faster (Abramowitz and Stegun, 4.4.49)."""
    ratio, series = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-30), 0.0
    for factor in _ARCTANGENT:
        series = series * ratio * ratio + factor
    angle = math.pi / 2 - series * ratio if abs(y) > abs(x) else series * ratio
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def wrap(angle: float) -> float:
    """Return the same angle within ±π."""
    return angle - math.tau * np.rint(angle / math.tau)


@kernel
def is_within(a: complex, b: complex, distance: float) -> bool:
    return dot(a - b, a - b) < distance * distance


@kernel
def to_frame(point: complex, origin: complex, direction: complex) -> complex:
    """Return a point as ahead + i·left of `origin`, for one who looks along the unit vector `direction`."""
    return (point - origin) * direction.conjugate()


@kernel
def half_extent(car: Record, axis: complex) -> float:
    """Return half the length of a car's shadow on a unit vector."""
    return car.half_length * abs(dot(car.direction, axis)) + car.half_width * abs(cross(car.direction, axis))


@kernel
def gap_along_own_axes(car: Record, other: Record, offset: complex) -> tuple[float, complex]:
    """Return the larger gap to another car along `car`'s length or width, and that axis, facing the other.

    `offset` leads from `car`'s centre to the other's. The gap is negative where the shadows overlap.
    """
    ahead, left = car.direction, 1j * car.direction
    along_m, aside_m = dot(offset, ahead), dot(offset, left)
    gap_ahead = abs(along_m) - car.half_length - half_extent(other, ahead)
    gap_aside = abs(aside_m) - car.half_width - half_extent(other, left)
    if gap_ahead > gap_aside:
        return gap_ahead, ahead if along_m > 0 else -ahead
    return gap_aside, left if aside_m > 0 else -left


@kernel
def gap_between(car: Record, other: Record, offset: complex) -> float:
    """Return the gap between two cars along the axis that separates them most. Below 0 they overlap."""
    return max(gap_along_own_axes(car, other, offset)[0], gap_along_own_axes(other, car, -offset)[0])


@kernel
def segment_touches_box(start: complex, end: complex, half_length: float, half_width: float) -> bool:
    """Return whether a segment touches the upright box round the origin."""
    middle, half = (start + end) * float32(0.5), (end - start) * float32(0.5)
    return (
        (abs(middle.real) <= half_length + abs(half.real))
        & (abs(middle.imag) <= half_width + abs(half.imag))
        & (abs(cross(half, middle)) <= half_length * abs(half.imag) + half_width * abs(half.real))
    )


@kernel
def ray_nearness(direction: complex, start: complex, end: complex) -> float:
    """Return one over how far a ray from the origin goes to a segment, or at most 0 if it misses that.

    With no branch and no division of its own, a loop over rays is vectorised.
    """
    side_of_start, side_of_end, area = cross(direction, start), cross(direction, end), cross(start, end)
    per_area = float32(1) / (area if area else float32(1e-9))
    return (side_of_end - side_of_start) * per_area * float32((side_of_start > 0) != (side_of_end > 0))


@kernel
def car_corner(car: Record, number: int) -> complex:
    """Return a corner, from the car's centre. They count anticlockwise from the front left, and 4 is 0."""
    along_m = car.half_length if number % 4 in (0, 3) else -car.half_length
    return car.direction * complex(along_m, car.half_width if number % 4 < 2 else -car.half_width)
