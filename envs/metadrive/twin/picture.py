"""The 'BirdEye' observation in the twin. Pixels are complex numbers too, column + i·row."""

import math

import numpy as np

from envs.metadrive.birdeye import CAR_GREY, NUM_TRAFFIC_FRAMES, PAST_GREY, STEPS_APART, TRAIL_STEPS
from envs.metadrive.observations import SPEED_UNIT
from envs.metadrive.road_raster import CURVE_SEGMENT_M, LINE_GREY, ROUTE_GREY, STRIPE_M, STRIPE_PERIOD_M
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import FAR_M, is_within, lane_coordinates, lane_point, open_map, to_frame
from envs.metadrive.twin.records import BROKEN_LINE, NO_LINE, POSE, Atlas, Record, Records, RoadMap
from envs.metadrive.twin.rules import note_poses

_CAR_BLEED_PIXELS = 0.25  # by which OpenCV's cars come out larger on each side


@entry_point
def observe_birdeye(
    atlas: Atlas,
    worlds: Records,
    cars: Records,
    rows: np.ndarray,
    trails: Records,
    range_m: float,
    pictures: np.ndarray,
    speeds: np.ndarray,
) -> None:
    """Write the observation of each of `rows` into `pictures` and `speeds`, which are [len(rows), ...]."""
    fine = np.empty((2 * pictures.shape[2], 2 * pictures.shape[3]), np.uint8)
    now = np.empty(cars.shape[1], POSE)
    for place, row in enumerate(rows):
        _observe(
            atlas, worlds[row], cars[row], trails[row], range_m, fine, now, pictures[place], speeds[place]
        )


@kernel
def _observe(
    atlas: Atlas,
    world: Record,
    cars: Records,
    trail: Records,
    range_m: float,
    fine: np.ndarray,
    now: Records,
    picture: np.ndarray,
    speeds: np.ndarray,
) -> None:
    note_poses(cars[: world.num_cars], now)
    picture[:] = 0
    _draw_roads(open_map(atlas, world.scenario), now[0], range_m, fine)
    _halve(fine, picture[0])
    for age in range(0, min(world.num_steps, TRAIL_STEPS) + 1, STEPS_APART):
        then = trail[(world.num_steps - age) % len(trail), 0] if age else now[0]
        _set(picture[1], _to_pixel(then.position, now[0], range_m, len(picture[1])), PAST_GREY)
    for frame in range(NUM_TRAFFIC_FRAMES):
        age = min(frame * STEPS_APART, world.num_steps)
        _draw_cars(trail[(world.num_steps - age) % len(trail)] if age else now, range_m, picture[2 + frame])
    for place in range(len(speeds)):
        age = min(len(speeds) - 1 - place, world.num_steps)
        speeds[place] = (trail[(world.num_steps - age) % len(trail), 0] if age else now[0]).speed / SPEED_UNIT


@kernel
def _to_pixel(point: complex, ego: Record, range_m: float, side: int) -> complex:
    local = to_frame(point, ego.position, ego.direction) * (side / (2 * range_m))
    return complex((side - 1) / 2 - local.imag, (side - 1) / 2 - local.real)


@kernel
def _draw_roads(road_map: RoadMap, ego: Record, range_m: float, canvas: np.ndarray) -> None:
    canvas[:] = 0
    for leg in road_map.legs:
        road = road_map.roads[leg.road]
        for lane in road_map.lanes[road.first_lane : road.first_lane + road.num_lanes]:
            if is_within(ego.position, lane.middle, lane.reach + math.sqrt(2) * range_m):
                _fill_lane(lane, ego, range_m, canvas)
        if leg.is_last:
            break
    for lane in road_map.lanes:
        if is_within(ego.position, lane.middle, lane.reach + math.sqrt(2) * range_m):
            _draw_lane_line(lane, lane.left_line, -lane.width / 2, ego, range_m, canvas)
            _draw_lane_line(lane, lane.right_line, lane.width / 2, ego, range_m, canvas)


@kernel
def _fill_lane(lane: Record, ego: Record, range_m: float, canvas: np.ndarray) -> None:
    num_pieces, left, right = 1 + int(lane.length / CURVE_SEGMENT_M) * abs(lane.turn), 0j, 0j
    for piece in range(num_pieces + 1):
        along_m, last_left, last_right = lane.length * piece / num_pieces, left, right
        left = _to_pixel(lane_point(lane, along_m, -lane.width / 2), ego, range_m, len(canvas))
        right = _to_pixel(lane_point(lane, along_m, lane.width / 2), ego, range_m, len(canvas))
        if piece:
            _fill_quadrilateral(canvas, (last_left, left, right, last_right), ROUTE_GREY)


@kernel
def _draw_lane_line(
    lane: Record, kind: int, aside_m: float, ego: Record, range_m: float, canvas: np.ndarray
) -> None:
    if kind == NO_LINE:
        return
    period_m, stroke_m = (
        (STRIPE_PERIOD_M, STRIPE_M) if kind == BROKEN_LINE else (CURVE_SEGMENT_M, CURVE_SEGMENT_M)
    )
    first_m, last_m = 0.0, lane.length - (STRIPE_M / 2 if kind == BROKEN_LINE else 0.0)
    if lane.turn == 0:  # most of a long lane is out of sight
        ego_m, _ = lane_coordinates(lane, ego.position)
        first_m, last_m = max(first_m, ego_m - 1.5 * range_m), min(last_m, ego_m + 1.5 * range_m)
    for stroke in range(int(first_m / period_m), math.ceil(last_m / period_m)):
        start_m = stroke * period_m
        start = _to_pixel(lane_point(lane, start_m, aside_m), ego, range_m, len(canvas))
        end = _to_pixel(
            lane_point(lane, min(start_m + stroke_m, lane.length), aside_m), ego, range_m, len(canvas)
        )
        num_dots = 1 + int(abs((end - start).real) + abs((end - start).imag))
        for dot in range(num_dots + 1):
            _set(canvas, start + (end - start) * (dot / num_dots), LINE_GREY)


@kernel
def _draw_cars(poses: Records, range_m: float, canvas: np.ndarray) -> None:
    ego, bleed_m = poses[0], _CAR_BLEED_PIXELS * 2 * range_m / len(canvas)
    for car in poses[1:]:
        if car.half_length > 0 and is_within(ego.position, car.position, 1.5 * range_m + car.half_length):
            ahead, left = (
                car.direction * (car.half_length + bleed_m),
                1j * car.direction * (car.half_width + bleed_m),
            )
            corners = (
                _to_pixel(car.position + ahead + left, ego, range_m, len(canvas)),
                _to_pixel(car.position - ahead + left, ego, range_m, len(canvas)),
                _to_pixel(car.position - ahead - left, ego, range_m, len(canvas)),
                _to_pixel(car.position + ahead - left, ego, range_m, len(canvas)),
            )
            _fill_quadrilateral(canvas, corners, CAR_GREY)


@kernel
def _fill_quadrilateral(
    canvas: np.ndarray, corners: tuple[complex, complex, complex, complex], grey: int
) -> None:
    """Fill the pixels whose centres lie within a convex quadrilateral, row by row."""
    rows = corners[0].imag, corners[1].imag, corners[2].imag, corners[3].imag
    for row in range(max(0, math.ceil(min(rows))), min(len(canvas), math.floor(max(rows)) + 1)):
        left, right = FAR_M, -FAR_M
        for side in range(4):
            start, end = corners[side], corners[(side + 1) % 4]
            if (start.imag < row) != (end.imag < row):
                column = start.real + (row - start.imag) * (end.real - start.real) / (end.imag - start.imag)
                left, right = min(left, column), max(right, column)
        for pixel in range(max(0, math.ceil(left)), min(len(canvas), math.floor(right) + 1)):
            canvas[row, pixel] = grey


@kernel
def _set(canvas: np.ndarray, pixel: complex, grey: int) -> None:
    row, column = math.floor(pixel.imag + 0.5), math.floor(pixel.real + 0.5)
    if 0 <= row < len(canvas) and 0 <= column < len(canvas):
        canvas[row, column] = grey


@kernel
def _halve(fine: np.ndarray, coarse: np.ndarray) -> None:
    for row in range(len(coarse)):
        upper, lower = fine[2 * row], fine[2 * row + 1]
        for column in range(len(coarse)):
            total = (
                int(upper[2 * column])
                + int(upper[2 * column + 1])
                + int(lower[2 * column])
                + int(lower[2 * column + 1])
            )
            coarse[row, column] = total // 4
