from pytest import approx

from envs.driving import Ride


def test_a_ride_counts_acceleration_in_any_direction():
    ride = Ride(10)
    for velocity in (11, 12, 12 + 2j, 12 + 2j):  # accelerations of 2, 2, 4 sideways and 0
        ride.add(velocity, interval_seconds=0.5)
    assert ride.metrics() == {"comfort": 0.75, "jerk": approx((4 + 0 + 20**0.5 * 2 + 8) / 4)}
