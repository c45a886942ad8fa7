"""The simulator's kernels as plain Python, against literal answers."""

import cmath
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from envs.sim import dynamics, geometry, lanes, raster
from envs.sim.building import Lane, Road, arc, build_scenario, lane_points, polyline
from envs.sim.collisions import collide
from envs.sim.random_numbers import uniform
from envs.sim.state import AGENT, WORLD
from envs.sim.surroundings import time_to_collision


def records(dtype, count=1, **fields):
    array = np.zeros(count, dtype).view(np.recarray)
    for name, value in fields.items():
        array[name] = value
    return array


def cars(count=1, **fields):
    defaults = {"direction": 1, "half_length": 2, "half_width": 1, "engine_force": 800, "brake_impulse": 100}
    return records(AGENT, count, **defaults | fields)


def drive(car, steering, throttle, num_steps):
    (bodies,) = records(dynamics.BODIES)
    for _ in range(num_steps):
        dynamics.set_controls(car, steering, throttle)
        dynamics.load_body(car, bodies, 3)
        for _ in range(dynamics.NUM_SUBSTEPS):
            dynamics.advance(bodies)
        dynamics.store_motion(car, bodies, 3)


# Northwards; a quarter of a circle to the left, from 10 to 10i; its mirror image; and east, north and west.
SHAPES = (
    polyline([1 + 1j, 1 + 10.5j]),
    arc(0, 10, math.pi / 2, 5 * math.pi),
    arc(0, -10, -math.pi / 2, 5 * math.pi),
    polyline([0, 10, 10, 10 + 20j, 20j]),
)
SCENARIO = build_scenario([Road(0, 1, [Lane(each, 4) for each in SHAPES])], [[0]])
PIECES, (NORTHWARDS, LEFT, RIGHT, HOOK) = SCENARIO.pieces.view(np.recarray), SCENARIO.lanes.view(np.recarray)


@pytest.mark.parametrize(
    ("number", "point", "coordinates"),
    [
        (0, 3 + 5j, (4, 2)),
        (1, 11, (0, 1)),
        (1, 8j, (5 * math.pi, -2)),
        (1, -10, (10 * math.pi, 0)),
        (2, -8j, (5 * math.pi, 2)),
        (3, -3 + 1j, (-3, -1)),
        (3, 11 + 7j, (17, 1)),
        (3, -2 + 19j, (42, -1)),
    ],
)
def test_lane_coordinates_and_their_inverse(number, point, coordinates):
    lane = SCENARIO.lanes.view(np.recarray)[number]
    for near_m in (coordinates[0] - 9, coordinates[0] + 9):
        assert lanes.lane_coordinates(PIECES, lane, point, near_m) == approx(coordinates, abs=1e-5)
    assert lanes.lane_point(PIECES, lane, *coordinates) == approx(point, abs=1e-5)
    assert lane_points(*SCENARIO[:2], number, *np.array(coordinates)) == approx(point, abs=1e-5)


def test_headings_along_a_lane():
    assert [lanes.lane_heading(PIECES, HOOK, each) for each in (5, 15, 35)] == approx(
        [0, math.pi / 2, math.pi]
    )
    assert lanes.lane_heading(PIECES, RIGHT, 5) == approx(-math.pi / 2 - 0.5)


def test_a_lane_covers_its_convex_hull():
    places = (9.9, 2), (10.1, 0), (5, -2.1)
    assert [lanes.lane_covers(PIECES, NORTHWARDS, *each) for each in places] == [True, False, False]
    # The chord of the inner edge passes 5.04 m from the centre.
    for lane, side in ((LEFT, 1), (RIGHT, -1)):
        found = [lanes.lane_covers(PIECES, lane, 2.5 * math.pi, side * aside) for aside in (2.1, -4.9, -5.1)]
        assert found == [False, True, False]


@given(st.floats(-50, 50), st.floats(0.01, 1000))
def test_the_quick_trigonometry(angle, length):
    assert geometry.unit(angle) == approx(cmath.rect(1, angle), abs=1e-8)
    vector = cmath.rect(length, angle)
    assert geometry.angle_of(vector.real, vector.imag) == approx(cmath.phase(vector), abs=1e-7)


def test_gaps_and_rays():
    car, crosswise = cars(2, direction=[1, 1j])
    assert [geometry.gap_between(car, crosswise, offset) for offset in (5, 4j, 2.5)] == [2, 1, -0.5]
    assert geometry.ray_nearness(1j, -1 + 2j, 1 + 4j) == approx(1 / 3)
    assert geometry.ray_nearness(-1j, -1 + 2j, 1 + 4j) < 0 and geometry.ray_nearness(1, 1j, 2j) == 0
    assert geometry.segment_touches_box(2.9, 2.9j, 2, 1) and not geometry.segment_touches_box(3.1, 3.1j, 2, 1)


@pytest.mark.parametrize(
    ("position", "direction", "velocity", "seconds"),
    [
        (24, 1, 0, 2),  # a gap of 20 m at 10 m/s
        (24, 1, 10, 10),
        (24 + 2.1j, -1, -10, 10),  # it passes in the next lane
        (24 + 1.9j, -1, -10, 1),
        (-14, 1, 15, 2),
        (23 - 13j, 1j, 5j, 2),  # it crosses
        (23 - 13j, 1j, 10j, 10),  # and is gone by then
        (3, 1, 20, 0),
    ],
)
def test_the_time_to_collision(position, direction, velocity, seconds):
    pair = cars(2, position=[0, position], direction=[1, direction], velocity=[10, velocity])
    assert time_to_collision(*pair) == approx(seconds)


def test_four_wheels_push_and_brake():
    (car,) = cars()
    drive(car, 0, 1, 10)
    assert car.velocity == approx(4 * 800 / 1100, 1e-5)
    drive(car, 0, -0.1, 1)
    assert car.speed == approx(4 * 800 / 1100 - 5 * 4 * 10 / 1100, 1e-5)
    drive(car, 0, -1, 10)
    assert dynamics.is_at_rest(car)


def test_a_slow_car_turns_as_a_bicycle_does():
    (car,) = cars(velocity=2)
    drive(car, 0.25, 0, 10)
    wheelbase_m = 1.05234 + 1.4166
    assert car.yaw_rate == approx(car.speed * math.tan(math.radians(10)) / wheelbase_m, rel=0.03)
    assert car.direction == approx(geometry.unit(car.heading), abs=1e-5)


def test_a_rear_end_collision_keeps_momentum_and_turns_nobody():
    pair = cars(2, position=[0, 3.99], velocity=[4, 0])
    collide(*pair)
    assert pair.velocity == approx([2, 2]) and pair.yaw_rate == approx([0, 0], abs=1e-6)


def test_the_random_numbers_are_splitmix64s():
    with np.errstate(over="ignore"):
        assert uniform(records(WORLD)[0], 0.0, 2.0**32) == 0xE220A839


def shaded(*shapes):
    changes, canvas = np.zeros((4, 7), np.float32), np.zeros((4, 4), np.uint8)
    for corners in shapes:
        raster.add_outline(changes, corners)
    raster.shade(changes, canvas, 160)
    assert not changes.any()
    return canvas.tolist()


def box(left, top, right, bottom):
    return complex(left, top), complex(right, top), complex(right, bottom), complex(left, bottom)


def test_a_pixel_is_shaded_by_the_share_that_is_covered():
    expected = [[10, 40, 30, 0], [40, 160, 120, 0], [10, 40, 30, 0], [0, 0, 0, 0]]
    assert shaded(box(0.25, 0.25, 2.25, 1.75)) == expected
    assert shaded(box(0.25, 0.25, 1.1, 1.75), box(1.1, 0.25, 2.25, 1.75)) == expected  # with no seam
    assert shaded(box(-9, -9, 9, 0), box(-9, -9, 9, -0.25), box(5, 0, 9, 9)) == [[120] * 4] + [[0] * 4] * 3
    half = shaded((-0.5 - 0.5j, 3.5 - 0.5j, 3.5 + 3.5j, 3.5 + 3.5j))
    assert half == (80 * np.eye(4) + 160 * np.triu(np.ones((4, 4)), 1)).tolist()
