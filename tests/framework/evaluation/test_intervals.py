from pytest import approx

from framework.evaluation.intervals import mean_interval, rate_interval


def test_a_mean_gets_students_interval():
    # The deviation is √2.5, and t(4) leaves 2.5% beyond 2.7764.
    assert mean_interval([1, 2, 3, 4, 5]) == approx((1.0368, 4.9632), abs=1e-4)
    assert mean_interval([7, 7]) == (7, 7)
    assert mean_interval([7]) is None


def test_a_rate_gets_wilsons_interval():
    assert rate_interval([True] * 5 + [False] * 5) == approx((0.2366, 0.7634), abs=1e-4)
    assert rate_interval([False] * 20) == (0, approx(0.1611, abs=1e-4))
    assert rate_interval([True] * 20) == (approx(0.8389, abs=1e-4), 1)
