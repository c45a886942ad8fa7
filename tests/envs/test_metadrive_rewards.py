import math
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from envs.metadrive.rewards import (
    COSTS,
    BrokenLineCost,
    DrivingState,
    HarshBrakingCost,
    LateralJerkCost,
    LongitudinalJerkCost,
    RouteReward,
    VehicleCrashCost,
    route_terms,
)
from envs.sim.actions import Actions


def drive(speeds=(10,) * 5, headings=(0,) * 5, **flags):
    car = SimpleNamespace(
        speed=speeds[0], heading_theta=headings[0], crash_vehicle=False, on_broken_line=False
    )
    vars(car).update(flags)
    state = DrivingState(car)
    for car.speed, car.heading_theta in zip(speeds, headings, strict=False):
        state.advance()
    return state


def test_rates_are_central_differences():
    times = np.arange(5) / 10
    state = drive(speeds=10 + 3 * times**2, headings=2 * times**3)
    assert (state.acceleration, state.longitudinal_jerk, state.lateral_jerk) == approx((6 * 0.3, 6, 12))


@pytest.mark.parametrize(
    ("cost", "state", "expected"),
    [
        (HarshBrakingCost, drive(speeds=[10, 9.83, 9.66]), -2 * 0.5**2),
        (HarshBrakingCost, drive(speeds=[10, 9, 8]), -1),
        (HarshBrakingCost, drive(speeds=[8, 9, 10]), 0),
        (HarshBrakingCost, drive(speeds=[3, 2, 1]), 0),
        (LongitudinalJerkCost, drive(speeds=[10, 10, 9.86]), -0.001 * 10**2),
        (LongitudinalJerkCost, drive(speeds=[10, 10, 12]), -0.8),
        (LateralJerkCost, drive(headings=[0, 0, 0, 0, 0.048]), -0.001 * 20**2),
        (VehicleCrashCost, drive(crash_vehicle=True), -20),
        (BrokenLineCost, drive(on_broken_line=True), -0.05),
    ],
)
def test_costs(cost, state, expected):
    assert cost()(state) == approx(expected)


def test_a_moving_start_and_a_steady_turn_through_pi_cost_nothing():
    turning = [math.remainder(3.1 + 0.02 * step, math.tau) for step in range(5)]
    for state in (drive(speeds=[20], headings=[2]), drive(headings=turning)):
        assert [cost()(state) for cost in COSTS] == [0] * 5


def test_action_grids():
    assert [Actions((3, 2), False).controls(a).tolist() for a in (0, 1, 5)] == [[-1, -1], [0, -1], [1, 1]]
    assert Actions((5, 3), True).controls([1, 2]).tolist() == [-0.5, 1]


def test_gentle_controls_cube_the_brake_and_halve_the_steering_at_a_speed():
    gentle = Actions(None, False, brake_exponent=3, half_steering_speed=4)
    assert gentle.controls([[1, -0.5], [-2, 0.5]], np.array([4, 12])).tolist() == [
        [0.5, -0.125],
        [-0.25, 0.5],
    ]
    assert gentle.controls([[0, -1]] * 3, np.array([0, 1, 2]))[:, 1] == approx([-0.04, -0.54, -1])
    assert Actions(None, False).controls([0, -1]).tolist() == [0, -1]
    assert Actions((3, 5), False).controls(np.array([0, 7, 14])).tolist() == [[-1, -1], [0, 0], [1, 1]]


def test_an_ending_replaces_progress_and_the_first_of_several_counts():
    endings = np.array([[0, 1, 0, 0], [0, 1, 1, 0], [0, 1, 1, 1]], bool)
    terms = route_terms(RouteReward(2, 0.5, 200, 30, 40), 1.5, 40 / 3.6, *endings)
    assert (
        approx(np.array([[3, 0.25, 0, 0, 0], [0, 0, 200, 0, 0], [0, 0, 0, -40, 0], [0, 0, 0, 0, -30]]))
        == np.array(list(terms.values())).T
    )


def test_negation_means_what_it_does_on_the_twins_arrays():
    state = drive(on_broken_line=True)
    assert [~state.on_broken_line, ~state.crashed_vehicle, ~(state.speed > 3), ~(state.lateral_jerk > 3)] == [
        0,
        1,
        0,
        1,
    ]
