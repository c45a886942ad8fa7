"""Vectors, lanes, boxes and rays."""

import math

import numpy as np

from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.records import Atlas, Record, RoadMap

FAR_M = 1e6  # stands for infinity, which fast arithmetic does not allow
_BULLET_MARGIN_M = 0.04  # round each lane's hull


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
    return complex(math.cos(angle), math.sin(angle))


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def wrap(angle: float) -> float:
    """Return the same angle within ±π."""
    return angle - math.tau * math.floor(angle / math.tau + 0.5)


@kernel
def is_within(a: complex, b: complex, distance: float) -> bool:
    return dot(a - b, a - b) < distance * distance


@kernel
def to_frame(point: complex, origin: complex, direction: complex) -> complex:
    """Return a point as ahead + i·left of `origin`, for one who looks along the unit vector `direction`."""
    return (point - origin) * direction.conjugate()


@kernel
def open_map(atlas: Atlas, scenario: int) -> RoadMap:
    a, b, joined = atlas.offsets[scenario], atlas.offsets[scenario + 1], atlas.joined
    return RoadMap(
        joined.lanes[a[0] : b[0]],
        joined.roads[a[1] : b[1]],
        joined.legs[a[2] : b[2]],
        joined.lines[a[3] : b[3]],
        joined.points[a[4] : b[4]],
        joined.slots[a[5] : b[5]],
        joined.blocks[a[6] : b[6]],
    )


@kernel
def lane_coordinates(lane: Record, point: complex) -> tuple[float, float]:
    """Return how far a point lies along a lane, and how far to the right of its centre line."""
    local = to_frame(point, lane.origin, lane.axis)
    if lane.turn == 0:
        return local.real, -local.imag
    from_middle_m = lane.turn * math.atan2(local.imag, local.real) * lane.radius
    return lane.length / 2 + from_middle_m, lane.turn * (norm(local) - lane.radius)


@kernel
def lane_point(lane: Record, along_m: float, aside_m: float) -> complex:
    """Return the point with these lane coordinates. It may lie beyond the lane's ends."""
    return lane_pose(lane, along_m, aside_m)[0]


@kernel
def lane_pose(lane: Record, along_m: float, aside_m: float) -> tuple[complex, complex]:
    """Return the `lane_point`, and the lane's direction there."""
    if lane.turn == 0:
        return lane.origin + lane.axis * complex(along_m, -aside_m), lane.axis
    outwards = lane.axis * unit(lane.turn * (along_m - lane.length / 2) / lane.radius)
    return lane.origin + outwards * (lane.radius + lane.turn * aside_m), outwards * complex(0, lane.turn)


@kernel
def lane_heading(lane: Record, along_m: float) -> float:
    return lane.heading + (lane.turn * along_m / lane.radius if lane.turn else 0.0)


@kernel
def lane_covers(lane: Record, along_m: float, aside_m: float) -> bool:
    """Return whether MetaDrive finds the lane under the point with these lane coordinates.

    It tests the convex hull of an outline with a point at every metre. So a lane ends on a whole metre, and
    an arc, which has a further metre at each end, also covers all between itself and its chord.
    """
    extra_m, half_width = abs(lane.turn) + _BULLET_MARGIN_M, lane.width / 2 + _BULLET_MARGIN_M
    if not -extra_m <= along_m <= math.ceil(lane.length) + extra_m:
        return False
    if abs(aside_m) <= half_width or lane.turn * aside_m >= 0:
        return abs(aside_m) <= half_width
    height_m = (lane.radius - abs(aside_m)) * math.cos((along_m - lane.length / 2) / lane.radius)
    return height_m >= (lane.radius - half_width) * math.cos((lane.length / 2 + 1) / lane.radius)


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
    middle, half = (start + end) * 0.5, (end - start) * 0.5
    return (
        abs(middle.real) <= half_length + abs(half.real)
        and abs(middle.imag) <= half_width + abs(half.imag)
        and abs(cross(half, middle)) <= half_length * abs(half.imag) + half_width * abs(half.real)
    )


@kernel
def ray_to_segment(direction: complex, start: complex, end: complex) -> float:
    """Return how far a ray from the origin goes before it meets a segment, or `FAR_M`."""
    side_of_start, side_of_end = cross(direction, start), cross(direction, end)
    # With no branch, and single precision kept, a loop over rays is vectorised.
    is_crossed = (side_of_start > 0) != (side_of_end > 0)
    distance = cross(start, end) / (side_of_end - side_of_start if is_crossed else np.float32(1))
    return distance if is_crossed & (distance >= 0) else np.float32(FAR_M)  # type: ignore[return-value]


@kernel
def car_corner(car: Record, number: int) -> complex:
    """Return a corner, from the car's centre. They count anticlockwise from the front left, and 4 is 0."""
    along_m = car.half_length if number % 4 in (0, 3) else -car.half_length
    return car.direction * complex(along_m, car.half_width if number % 4 < 2 else -car.half_width)
