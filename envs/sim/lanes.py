"""Coordinates along a lane."""

import math

from envs.sim.compiling import kernel
from envs.sim.geometry import angle_of, norm, to_frame, unit
from envs.sim.scenario import Record, Records

_HULL_MARGIN_M = 0.04


@kernel
def lane_coordinates(pieces: Records, lane: Record, point: complex, near_m: float) -> tuple[float, float]:
    """Return how far a point lies along a lane, and how far to the right of its centre line.

    The search starts at `near_m` along the lane. Beyond its ends, a lane goes on as its end pieces do.
    """
    number, way = _piece_at(pieces, lane, near_m), 0
    while True:
        piece = pieces[number]
        along_m, aside_m = _piece_coordinates(piece, point)
        if along_m < 0 and way <= 0 and number > lane.first_piece:
            way = -1
        elif along_m > piece.length_m and way >= 0 and number < lane.first_piece + lane.num_pieces - 1:
            way = 1
        else:
            return piece.start_m + along_m, aside_m
        number += way


@kernel
def lane_pose(pieces: Records, lane: Record, along_m: float, aside_m: float) -> tuple[complex, complex]:
    """Return the point with these lane coordinates, and the lane's direction there."""
    piece = pieces[_piece_at(pieces, lane, along_m)]
    along_m -= piece.start_m
    if piece.radius_m == 0:
        return piece.origin + piece.direction * complex(along_m, -aside_m), piece.direction + 0j
    direction = piece.direction * unit((along_m - piece.length_m / 2) / piece.radius_m)
    return piece.origin + direction * complex(0, -piece.radius_m - aside_m), direction


@kernel
def lane_point(pieces: Records, lane: Record, along_m: float, aside_m: float) -> complex:
    return lane_pose(pieces, lane, along_m, aside_m)[0]


@kernel
def lane_heading(pieces: Records, lane: Record, along_m: float) -> float:
    piece = pieces[_piece_at(pieces, lane, along_m)]
    return piece.heading + ((along_m - piece.start_m) / piece.radius_m if piece.radius_m else 0.0)


@kernel
def lane_covers(pieces: Records, lane: Record, along_m: float, aside_m: float) -> bool:
    """Return whether the point with these lane coordinates is on the lane.

    A lane ends on a whole metre. One that is a single arc has a further metre at each end, and covers its
    convex hull, so that a car may cut a corner.
    """
    radius_m = pieces[lane.first_piece].radius_m * (lane.num_pieces == 1)
    extra_m, half_width = (radius_m != 0) + _HULL_MARGIN_M, lane.width_m / 2 + _HULL_MARGIN_M
    if not -extra_m <= along_m <= math.ceil(lane.length_m) + extra_m:
        return False
    if abs(aside_m) <= half_width or radius_m * aside_m >= 0:
        return abs(aside_m) <= half_width
    height_m = (abs(radius_m) - abs(aside_m)) * unit((along_m - lane.length_m / 2) / radius_m).real
    return height_m >= (abs(radius_m) - half_width) * unit((lane.length_m / 2 + 1) / radius_m).real


@kernel
def _piece_at(pieces: Records, lane: Record, along_m: float) -> int:
    first, count = int(lane.first_piece), int(lane.num_pieces)
    while count > 1:  # a binary search
        half = count // 2
        first += half * (pieces[first + half].start_m <= along_m)
        count -= half
    return first


@kernel
def _piece_coordinates(piece: Record, point: complex) -> tuple[float, float]:
    local = to_frame(point + 0j, piece.origin, piece.direction)
    if piece.radius_m == 0:
        return local.real, -local.imag
    turn = math.copysign(1.0, piece.radius_m)
    from_middle_m = angle_of(-turn * local.imag, turn * local.real) * piece.radius_m
    return piece.length_m / 2 + from_middle_m, turn * norm(local) - piece.radius_m
