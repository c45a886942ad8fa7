"""The twin's kernels as plain Python, against literal answers."""

import math

import numpy as np
import pytest
from pytest import approx

from envs.metadrive.twin import car as dynamics
from envs.metadrive.twin import geometry, raster
from envs.metadrive.twin.collisions import find_near_cars, resolve_collisions
from envs.metadrive.twin.random_numbers import uniform
from envs.metadrive.twin.records import CAR, LANE, NUM_CHAINS, WORLD, RoadMap
from envs.metadrive.twin.traffic import NOBODY, car_ahead, chain_cars


def records(dtype, count=1, **fields):
    array = np.zeros(count, dtype).view(np.recarray)
    for name, value in fields.items():
        array[name] = value
    return array


def cars(count=1, **fields):
    defaults = {"direction": 1, "wheel": 1, "half_length": 2, "half_width": 1}
    return records(CAR, count, **defaults | {"engine_force": 800, "brake_impulse": 100} | fields)


def drive(car, steering, throttle, num_steps):
    for _ in range(num_steps):
        dynamics.set_controls(car, steering, throttle)
        for _ in range(dynamics.NUM_SUBSTEPS):
            dynamics.advance(car)
        dynamics.finish_step(car)


NORTHWARDS = records(LANE, origin=1 + 1j, axis=1j, length=9.5, width=4, heading=math.pi / 2)[0]
# A quarter of a circle to the left, from 10 to 10i.
ARC = records(
    LANE, axis=geometry.unit(math.pi / 4), radius=10, turn=1, length=5 * math.pi, width=4, heading=math.pi / 2
)[0]


@pytest.mark.parametrize(
    ("lane", "point", "coordinates"),
    [
        (NORTHWARDS, 3 + 5j, (4, 2)),
        (ARC, 11, (0, 1)),
        (ARC, 8j, (5 * math.pi, -2)),
        (ARC, -10, (10 * math.pi, 0)),
    ],
)
def test_lane_coordinates_and_their_inverse(lane, point, coordinates):
    assert geometry.lane_coordinates(lane, point) == approx(coordinates, abs=1e-5)
    assert geometry.lane_point(lane, *coordinates) == approx(point, abs=1e-5)


def test_a_lane_covers_its_convex_hull():
    middle = 2.5 * math.pi
    assert [geometry.lane_covers(NORTHWARDS, *each) for each in ((9.9, 2), (10.1, 0), (5, -2.1))] == [
        True,
        False,
        False,
    ]
    # The chord of the inner edge passes 5.04 m from the centre.
    assert [geometry.lane_covers(ARC, middle, aside) for aside in (2.1, -4.9, -5.1)] == [False, True, False]


def test_gaps_and_rays():
    car, crosswise = cars(2, direction=[1, 1j])
    assert [geometry.gap_between(car, crosswise, offset) for offset in (5, 4j, 2.5)] == [2, 1, -0.5]
    assert geometry.ray_to_segment(1j, -1 + 2j, 1 + 4j) == 3
    assert (
        geometry.ray_to_segment(-1j, -1 + 2j, 1 + 4j) == geometry.ray_to_segment(1, 1j, 2j) == geometry.FAR_M
    )
    assert geometry.segment_touches_box(2.9, 2.9j, 2, 1) and not geometry.segment_touches_box(3.1, 3.1j, 2, 1)


def test_four_wheels_push_and_brake():
    (car,) = cars()
    drive(car, 0, 1, 10)
    assert car.velocity == approx(4 * 800 / 1100)
    drive(car, 0, -0.1, 1)
    assert car.speed == approx(4 * 800 / 1100 - 5 * 4 * 10 / 1100)
    drive(car, 0, -1, 10)
    assert dynamics.is_at_rest(car)


def test_a_slow_car_turns_as_a_bicycle_does():
    (car,) = cars(velocity=2)
    drive(car, 0.25, 0, 10)
    wheelbase_m = 1.05234 + 1.4166
    assert car.yaw_rate == approx(car.speed * math.tan(math.radians(10)) / wheelbase_m, rel=0.03)
    assert car.direction == approx(geometry.unit(car.heading))


def test_a_rear_end_collision_keeps_momentum_and_turns_nobody():
    pair = cars(2, position=[0, 3.99], velocity=[4, 0], speed=[4, 0])
    assert find_near_cars(pair)
    resolve_collisions(pair)
    assert pair.velocity == approx([2, 2]) and pair.yaw_rate == approx([0, 0], abs=1e-6)


def test_a_driver_finds_the_nearest_car_ahead_though_joints_share_a_chain():
    # Lane 1 follows lane 0. Lane 2 lies elsewhere, and its joints fall into the same chains.
    lanes = records(LANE, 3, length=20, start_joint=[1, 2, 1 + NUM_CHAINS], end_joint=[2, 3, 2 + NUM_CHAINS])
    traffic, world = cars(5, lane=[0, 2, 1, 0, 0], along_m=[10, 11, 4, 3, 18]), records(WORLD)[0]
    traffic.start_joint, traffic.end_joint = lanes.start_joint[traffic.lane], lanes.end_joint[traffic.lane]
    chain_cars(world, traffic)
    ahead = [car_ahead(RoadMap(lanes, *[None] * 6), world, traffic, n, traffic.lane[n]) for n in range(5)]
    assert ahead == [(4, 8), (NOBODY, 30), (NOBODY, 30), (0, 7), (2, 6)]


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
