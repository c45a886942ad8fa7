"""The bird's-eye view. Pixels are complex numbers too, column + i·row."""

import math
from typing import NamedTuple

import numpy as np

from envs.sim.compiling import entry_point, inlined_kernel, kernel
from envs.sim.geometry import is_within, to_frame
from envs.sim.grid import items_near, rows_near
from envs.sim.lanes import lane_point
from envs.sim.raster import Corners, add_outline, fill_quadrilateral, halve, set_pixel, shade
from envs.sim.scenario import (
    BROKEN_LINE,
    NO_LINE,
    PATCH_M,
    PATCHES,
    STRIPE_M,
    STRIPE_PERIOD_M,
    Record,
    Records,
)
from envs.sim.state import State
from envs.sim.trails import note_poses
from envs.sim.view import View, open_row

NUM_CHANNELS = 5  # road and route, past positions, and the traffic now and at two earlier times
_STEPS_APART, _NUM_TRAFFIC_FRAMES, _NUM_PAST_POSITIONS = 5, 3, 5
TRAIL_STEPS = (_NUM_PAST_POSITIONS - 1) * _STEPS_APART  # how far back it looks

_ROUTE_GREY, _LINE_GREY, _PAST_GREY, _CAR_GREY = 128, 70, 255, 176  # as in MetaDrive's own picture
_SPEED_UNIT = 100.0  # m/s
_CHORD_M = 2.0  # a curve is drawn in straight pieces of this length
_CAR_BLEED_PIXELS = 0.25  # on each side of a plain car, so that a narrow one leaves no gaps
_LEGS_SHOWN = 32  # before and after the ego's


class _Easel(NamedTuple):
    """How to draw, and the room to do it in."""

    range_m: float
    look_ahead_m: float
    is_smooth: bool
    traffic_steps_apart: int
    is_aligned: bool
    fine: np.ndarray  # a plain road is drawn at twice the size
    changes: np.ndarray  # smooth shapes that are yet to be shaded


@entry_point
def observe_birdeye(
    state: State,
    rows: np.ndarray,
    range_m: float,
    look_ahead_m: float,
    is_smooth: bool,
    traffic_steps_apart: int,
    is_aligned: bool,
    pictures: np.ndarray,
    speeds: np.ndarray,
) -> None:
    """Write the observation of each of `rows` into `pictures` and `speeds`, which are [len(rows), ...]."""
    side = pictures.shape[2]
    fine, changes = np.empty((2 * side, 2 * side), np.uint8), np.zeros((side, side + 3), np.float32)
    easel = _Easel(range_m, look_ahead_m, is_smooth, traffic_steps_apart, is_aligned, fine, changes)
    for place, row in enumerate(rows):
        _draw(state, row, easel, pictures[place], speeds[place])


@kernel
def _draw(state: State, row: int, easel: _Easel, picture: np.ndarray, speeds: np.ndarray) -> None:
    view = open_row(state, row)
    note_poses(view.agents, _poses(view, 0))  # where the next step will note them too
    slot, ego = view.seat.agent, _poses(view, 0)[view.seat.agent]
    picture[:] = 0
    road = picture[0] if easel.is_smooth else easel.fine
    _draw_roads(view, ego, easel, road)
    if not easel.is_smooth:
        halve(road, picture[0])
    for age in range(0, min(view.seat.num_steps, TRAIL_STEPS) + 1, _STEPS_APART):
        then = _poses(view, age)[slot]
        _draw_dot(_to_pixel(then.position + 0j, ego, easel, len(picture[1])), easel, picture[1])
    _finish(easel, picture[1], _PAST_GREY)
    for frame in range(_NUM_TRAFFIC_FRAMES):
        poses = _poses(view, frame * easel.traffic_steps_apart)
        _draw_cars(poses, slot, ego if easel.is_aligned else poses[slot], easel, picture[2 + frame])
    for place in range(len(speeds)):
        speeds[place] = _poses(view, len(speeds) - 1 - place)[slot].speed / _SPEED_UNIT


@inlined_kernel
def _poses(view: View, age: int) -> Records:
    """Return the poses of so many steps ago. The episode's first stand in for those before it."""
    return view.trail[(view.world.num_steps - min(age, view.seat.num_steps)) % len(view.trail)]


@kernel
def _middle(ego: Record, easel: _Easel) -> complex:
    return ego.position + easel.look_ahead_m * ego.direction


@kernel
def _to_pixel(point: complex, ego: Record, easel: _Easel, side: int) -> complex:
    local = (to_frame(point, ego.position, ego.direction) - easel.look_ahead_m) * (side / (2 * easel.range_m))
    return complex((side - 1) / 2 - local.imag, (side - 1) / 2 - local.real)


@kernel
def _draw_roads(view: View, ego: Record, easel: _Easel, canvas: np.ndarray) -> None:
    canvas[:] = 0
    scenario, middle = view.scenario, _middle(ego, easel)
    reach_m = math.sqrt(2) * easel.range_m + PATCH_M * 0.75
    for grey in (_ROUTE_GREY, _LINE_GREY):
        for row in rows_near(scenario.grid, middle, reach_m):
            for number in items_near(scenario.grid, PATCHES, row, middle, reach_m):
                patch = scenario.patches[number]
                if is_within(middle, patch.middle, reach_m):
                    lane, start_m = scenario.lanes[patch.lane], patch.start_m + 0.0
                    if grey == _LINE_GREY:
                        _draw_lines(scenario.pieces, lane, start_m, ego, easel, canvas)
                    elif _is_on_route(view, lane.road):
                        _fill_patch(scenario.pieces, lane, start_m, ego, easel, canvas)
        _finish(easel, canvas, grey)


@kernel
def _is_on_route(view: View, road: int) -> bool:
    leg, is_found = view.ego.leg, False
    last = min(view.scenario.legs[leg].last_leg, leg + _LEGS_SHOWN)
    for each in view.scenario.legs[max(view.seat.first_leg, leg - _LEGS_SHOWN) : last + 1]:
        is_found |= each.road == road
    return is_found


@kernel
def _fill_patch(
    pieces: Records, lane: Record, start_m: float, ego: Record, easel: _Easel, canvas: np.ndarray
) -> None:
    length_m, is_curved = min(PATCH_M, lane.length_m - start_m), pieces[lane.first_piece].radius_m != 0
    num_chords, left, right = 1 + int(length_m / _CHORD_M) * (is_curved or lane.num_pieces > 1), 0j, 0j
    for chord in range(num_chords + 1):
        along_m, last_left, last_right = start_m + length_m * chord / num_chords, left, right
        left = _to_pixel(lane_point(pieces, lane, along_m, -lane.width_m / 2), ego, easel, len(canvas))
        right = _to_pixel(lane_point(pieces, lane, along_m, lane.width_m / 2), ego, easel, len(canvas))
        if chord:
            _fill((last_left, left, right, last_right), easel, canvas, _ROUTE_GREY)


@kernel
def _draw_lines(
    pieces: Records, lane: Record, start_m: float, ego: Record, easel: _Easel, canvas: np.ndarray
) -> None:
    """Draw the strokes of a lane's two lines that begin within a patch."""
    for kind, aside_m in ((lane.left_line, -lane.width_m / 2), (lane.right_line, lane.width_m / 2)):
        period_m, stroke_m = (STRIPE_PERIOD_M, STRIPE_M) if kind == BROKEN_LINE else (_CHORD_M, _CHORD_M)
        along_m, end_m = start_m, min(start_m + PATCH_M, lane.length_m - (kind == BROKEN_LINE) * STRIPE_M / 2)
        while kind != NO_LINE and along_m < end_m:
            start = lane_point(pieces, lane, along_m, aside_m)
            end = lane_point(pieces, lane, min(along_m + stroke_m, lane.length_m), aside_m)
            _draw_stroke(
                _to_pixel(start, ego, easel, len(canvas)),
                _to_pixel(end, ego, easel, len(canvas)),
                easel,
                canvas,
            )
            along_m += period_m


@kernel
def _draw_cars(poses: Records, own_slot: int, ego: Record, easel: _Easel, canvas: np.ndarray) -> None:
    range_m = easel.range_m
    bleed_m = 0.0 if easel.is_smooth else _CAR_BLEED_PIXELS * 2 * range_m / len(canvas)
    for slot in range(len(poses)):
        car = poses[slot]
        is_near = is_within(_middle(ego, easel), car.position, 1.5 * range_m + car.half_length)
        if car.half_length > 0 and slot != own_slot and is_near:
            ahead = car.direction * (car.half_length + bleed_m)
            left = 1j * car.direction * (car.half_width + bleed_m)
            corners = (
                _to_pixel(car.position - ahead + left, ego, easel, len(canvas)),
                _to_pixel(car.position + ahead + left, ego, easel, len(canvas)),
                _to_pixel(car.position + ahead - left, ego, easel, len(canvas)),
                _to_pixel(car.position - ahead - left, ego, easel, len(canvas)),
            )
            _fill(corners, easel, canvas, _CAR_GREY)
    _finish(easel, canvas, _CAR_GREY)


@kernel
def _draw_stroke(start: complex, end: complex, easel: _Easel, canvas: np.ndarray) -> None:
    """Draw a piece of a lane's line, one pixel wide."""
    if easel.is_smooth:
        right = 0.5j * (end - start) / max(abs(end - start), 1e-9)
        add_outline(easel.changes, (start - right, end - right, end + right, start + right))
        return
    num_dots = 1 + int(abs((end - start).real) + abs((end - start).imag))
    for dot in range(num_dots + 1):
        set_pixel(canvas, start + (end - start) * (dot / num_dots), _LINE_GREY)


@kernel
def _draw_dot(middle: complex, easel: _Easel, canvas: np.ndarray) -> None:
    if easel.is_smooth:
        half = 0.5 + 0.5j
        add_outline(easel.changes, (middle + half, middle + 1j * half, middle - half, middle - 1j * half))
    else:
        set_pixel(canvas, middle, _PAST_GREY)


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
