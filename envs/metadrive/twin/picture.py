"""The 'BirdEye' observation in the twin. Pixels are complex numbers too, column + i·row.

The plain picture follows the one that OpenCV draws in MetaDrive. The smooth one is drawn here for both.
"""

import math
from typing import NamedTuple

import numpy as np

from envs.metadrive.birdeye import CAR_GREY, NUM_TRAFFIC_FRAMES, PAST_GREY, STEPS_APART, TRAIL_STEPS
from envs.metadrive.observations import SPEED_UNIT
from envs.metadrive.road_raster import CURVE_SEGMENT_M, LINE_GREY, ROUTE_GREY, STRIPE_M, STRIPE_PERIOD_M
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import is_within, lane_coordinates, lane_point, open_map, to_frame
from envs.metadrive.twin.raster import Corners, add_outline, fill_quadrilateral, halve, set_pixel, shade
from envs.metadrive.twin.records import BROKEN_LINE, NO_LINE, POSE, Atlas, Record, Records, RoadMap
from envs.metadrive.twin.rules import note_poses

_CAR_BLEED_PIXELS = 0.25  # by which OpenCV's cars come out larger on each side


class _Easel(NamedTuple):
    """How to draw, and the room to do it in."""

    range_m: float
    look_ahead_m: float
    is_smooth: bool
    fine: np.ndarray  # a plain road is drawn at twice the size
    changes: np.ndarray  # smooth shapes that are yet to be shaded


@entry_point
def observe_birdeye(
    atlas: Atlas,
    worlds: Records,
    cars: Records,
    rows: np.ndarray,
    trails: Records,
    range_m: float,
    look_ahead_m: float,
    is_smooth: bool,
    pictures: np.ndarray,
    speeds: np.ndarray,
) -> None:
    """Write the observation of each of `rows` into `pictures` and `speeds`, which are [len(rows), ...]."""
    side, now = pictures.shape[2], np.empty(cars.shape[1], POSE)
    fine, changes = np.empty((2 * side, 2 * side), np.uint8), np.zeros((side, side + 3), np.float32)
    easel = _Easel(range_m, look_ahead_m, is_smooth, fine, changes)
    for place, row in enumerate(rows):
        world, trail = worlds[row], trails[row]
        note_poses(cars[row, : world.num_cars], now)
        _draw(atlas, world, now, trail, easel, pictures[place])
        _note_speeds(world, now, trail, speeds[place])


@kernel
def _draw(
    atlas: Atlas, world: Record, now: Records, trail: Records, easel: _Easel, picture: np.ndarray
) -> None:
    picture[:] = 0
    road = picture[0] if easel.is_smooth else easel.fine
    _draw_roads(open_map(atlas, world.scenario), now[0], easel, road)
    if not easel.is_smooth:
        halve(road, picture[0])
    for age in range(0, min(world.num_steps, TRAIL_STEPS) + 1, STEPS_APART):
        then = trail[(world.num_steps - age) % len(trail), 0] if age else now[0]
        _draw_dot(_to_pixel(then.position, now[0], easel, len(picture[1])), easel, picture[1])
    _finish(easel, picture[1], PAST_GREY)
    for frame in range(NUM_TRAFFIC_FRAMES):
        age = min(frame * STEPS_APART, world.num_steps)
        _draw_cars(trail[(world.num_steps - age) % len(trail)] if age else now, easel, picture[2 + frame])


@kernel
def _note_speeds(world: Record, now: Records, trail: Records, speeds: np.ndarray) -> None:
    for place in range(len(speeds)):
        age = min(len(speeds) - 1 - place, world.num_steps)
        speeds[place] = (trail[(world.num_steps - age) % len(trail), 0] if age else now[0]).speed / SPEED_UNIT


@kernel
def _middle(ego: Record, easel: _Easel) -> complex:
    return ego.position + easel.look_ahead_m * ego.direction


@kernel
def _to_pixel(point: complex, ego: Record, easel: _Easel, side: int) -> complex:
    local = (to_frame(point, ego.position, ego.direction) - easel.look_ahead_m) * (side / (2 * easel.range_m))
    return complex((side - 1) / 2 - local.imag, (side - 1) / 2 - local.real)


@kernel
def _draw_roads(road_map: RoadMap, ego: Record, easel: _Easel, canvas: np.ndarray) -> None:
    canvas[:] = 0
    reach_m = math.sqrt(2) * easel.range_m
    for leg in road_map.legs:
        road = road_map.roads[leg.road]
        for lane in road_map.lanes[road.first_lane : road.first_lane + road.num_lanes]:
            if is_within(_middle(ego, easel), lane.middle, lane.reach + reach_m):
                _fill_lane(lane, ego, easel, canvas)
        if leg.is_last:
            break
    _finish(easel, canvas, ROUTE_GREY)
    for lane in road_map.lanes:
        if is_within(_middle(ego, easel), lane.middle, lane.reach + reach_m):
            _draw_lane_line(lane, lane.left_line, -lane.width / 2, ego, easel, canvas)
            _draw_lane_line(lane, lane.right_line, lane.width / 2, ego, easel, canvas)
    _finish(easel, canvas, LINE_GREY)


@kernel
def _fill_lane(lane: Record, ego: Record, easel: _Easel, canvas: np.ndarray) -> None:
    num_pieces, left, right = 1 + int(lane.length / CURVE_SEGMENT_M) * abs(lane.turn), 0j, 0j
    for piece in range(num_pieces + 1):
        along_m, last_left, last_right = lane.length * piece / num_pieces, left, right
        left = _to_pixel(lane_point(lane, along_m, -lane.width / 2), ego, easel, len(canvas))
        right = _to_pixel(lane_point(lane, along_m, lane.width / 2), ego, easel, len(canvas))
        if piece:
            _fill((last_left, left, right, last_right), easel, canvas, ROUTE_GREY)


@kernel
def _draw_lane_line(
    lane: Record, kind: int, aside_m: float, ego: Record, easel: _Easel, canvas: np.ndarray
) -> None:
    if kind == NO_LINE:
        return
    period_m, stroke_m = (
        (STRIPE_PERIOD_M, STRIPE_M) if kind == BROKEN_LINE else (CURVE_SEGMENT_M, CURVE_SEGMENT_M)
    )
    first_m, last_m = 0.0, lane.length - (STRIPE_M / 2 if kind == BROKEN_LINE else 0.0)
    range_m = easel.range_m
    if lane.turn == 0:  # most of a long lane is out of sight
        middle_m, _ = lane_coordinates(lane, _middle(ego, easel))
        first_m, last_m = max(first_m, middle_m - 1.5 * range_m), min(last_m, middle_m + 1.5 * range_m)
    for stroke in range(int(first_m / period_m), math.ceil(last_m / period_m)):
        start_m = stroke * period_m
        start = _to_pixel(lane_point(lane, start_m, aside_m), ego, easel, len(canvas))
        end = _to_pixel(
            lane_point(lane, min(start_m + stroke_m, lane.length), aside_m), ego, easel, len(canvas)
        )
        _draw_stroke(start, end, easel, canvas)


@kernel
def _draw_cars(poses: Records, easel: _Easel, canvas: np.ndarray) -> None:
    ego, range_m = poses[0], easel.range_m
    bleed_m = 0.0 if easel.is_smooth else _CAR_BLEED_PIXELS * 2 * range_m / len(canvas)
    for car in poses[1:]:
        if car.half_length > 0 and is_within(
            _middle(ego, easel), car.position, 1.5 * range_m + car.half_length
        ):
            ahead, left = (
                car.direction * (car.half_length + bleed_m),
                1j * car.direction * (car.half_width + bleed_m),
            )
            corners = (
                _to_pixel(car.position - ahead + left, ego, easel, len(canvas)),
                _to_pixel(car.position + ahead + left, ego, easel, len(canvas)),
                _to_pixel(car.position + ahead - left, ego, easel, len(canvas)),
                _to_pixel(car.position - ahead - left, ego, easel, len(canvas)),
            )
            _fill(corners, easel, canvas, CAR_GREY)
    _finish(easel, canvas, CAR_GREY)


@kernel
def _draw_stroke(start: complex, end: complex, easel: _Easel, canvas: np.ndarray) -> None:
    """Draw a piece of a lane's line, one pixel wide."""
    if easel.is_smooth:
        right = 0.5j * (end - start) / max(abs(end - start), 1e-9)
        add_outline(easel.changes, (start - right, end - right, end + right, start + right))
        return
    num_dots = 1 + int(abs((end - start).real) + abs((end - start).imag))
    for dot in range(num_dots + 1):
        set_pixel(canvas, start + (end - start) * (dot / num_dots), LINE_GREY)


@kernel
def _draw_dot(middle: complex, easel: _Easel, canvas: np.ndarray) -> None:
    if easel.is_smooth:
        half = 0.5 + 0.5j
        add_outline(easel.changes, (middle + half, middle + 1j * half, middle - half, middle - 1j * half))
    else:
        set_pixel(canvas, middle, PAST_GREY)


@kernel
def _fill(corners: Corners, easel: _Easel, canvas: np.ndarray, grey: int) -> None:
    if easel.is_smooth:
        add_outline(easel.changes, corners)
    else:
        fill_quadrilateral(canvas, corners, grey)


@kernel
def _finish(easel: _Easel, canvas: np.ndarray, grey: int) -> None:
    """Smooth shapes of one grey are shaded together, so that no seam shows where they meet."""
    if easel.is_smooth:
        shade(easel.changes, canvas, grey)
