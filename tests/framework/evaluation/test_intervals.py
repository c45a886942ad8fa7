import pytest
from pytest import approx

from framework.collect.episode import Episode
from framework.evaluation.intervals import (
    clustered_mean_interval,
    clustered_rate_interval,
    mean_interval,
    rate_interval,
)
from framework.evaluation.scoring import _summarize


def test_a_mean_gets_students_interval():
    # The deviation is √2.5, and t(4) leaves 2.5% beyond 2.7764.
    assert mean_interval([1, 2, 3, 4, 5]) == approx((1.0368, 4.9632), abs=1e-4)
    assert mean_interval([7, 7]) == (7, 7)
    assert mean_interval([7]) is None


def test_a_rate_gets_wilsons_interval():
    assert rate_interval([True] * 5 + [False] * 5) == approx((0.2366, 0.7634), abs=1e-4)
    assert rate_interval([False] * 20) == (0, approx(0.1611, abs=1e-4))
    assert rate_interval([True] * 20) == (approx(0.8389, abs=1e-4), 1)


def test_an_interval_stays_within_what_its_measure_can_be():
    def intervals(*speeds):
        episodes = [Episode(0, 0, 1.0 + row, 1 + row, {"speed": each}) for row, each in enumerate(speeds)]
        return _summarize(episodes, 0, {"mean_speed": "m/s"})["intervals"]

    lows = {name: interval[0] for name, interval in intervals(2.0, 4.0).items()}
    assert lows == pytest.approx({"mean_return": -4.853, "mean_length": 1, "mean_speed": 0}, abs=1e-3)
    assert intervals(-2.0, 4.0)["mean_speed"][0] < -2


def test_agents_that_share_their_worlds_fate_count_as_that_world_alone():
    worlds = [[True] * 50, [False] * 50] * 10
    low, high = clustered_rate_interval(worlds)
    assert (low, high) == pytest.approx((0.2836, 0.7164), abs=1e-4)  # Wilson's for 16.7 of them
    assert clustered_mean_interval(worlds) == pytest.approx(mean_interval([1, 0] * 10))


def test_worlds_that_agree_give_no_more_than_their_agents_would_alone():
    assert clustered_rate_interval([[True, False]] * 20) == pytest.approx(rate_interval([True, False] * 20))
    assert clustered_rate_interval([[False] * 9] * 20) == rate_interval([False] * 20)
