import numpy as np
import pytest

from framework.evaluation.ranking import MIN_SEEDS, interquartile_mean, rank, verdict


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([7], 7),
        ([1, 4], 2.5),
        ([60, 0, 6], 14),  # weights of 1/6, 2/3 and 1/6
        ([1000, 2, -1000, 4], 3),
        ([-99, 10, 20, 40, 99], 23),  # weights of 0, 0.3, 0.4, 0.3 and 0
        ([1, 2, 3, 4, 5, 10, 70, 80], 5.5),
    ],
)
def test_the_interquartile_mean(scores, expected):
    assert interquartile_mean(scores) == expected


def test_one_lucky_seed_does_not_win():
    standings = rank({"lucky": [20, 500, 20], "steady": [150, 160, 170]})
    assert [(each.name, each.mean) for each in standings] == [("steady", 160), ("lucky", 100)]


def test_equals_keep_their_order():
    standings = rank({"b": [500, 500, 500], "low": [1], "a": [500], "c": [499, 501]})
    assert [each.name for each in standings] == ["b", "a", "c", "low"]


def test_one_seed_has_no_interval_and_a_few_have_their_range():
    standings = rank({"one": [9], "two": [8, 6], "three": [3, 5, 1], "four": [0, -1, -7, -2]})
    assert [each.interval for each in standings] == [None, (6, 8), (1, 5), (-7, 0)]


def test_the_interval_of_many_seeds_is_that_of_theory():
    # The interquartile mean of n uniform scores has a variance of 1 / (6 n).
    (standing,) = rank({"uniform": np.linspace(0, 1, 150).tolist()})
    assert standing.interval == pytest.approx((0.5 - 1.96 / 30, 0.5 + 1.96 / 30), abs=0.003)


def test_the_interval_depends_on_no_order():
    scores = np.random.default_rng(1).normal(size=20).tolist()
    assert rank({"a": scores})[0] == rank({"other": [-9, -8], "a": scores})[0]
    assert rank({"a": scores})[0].interval == rank({"a": scores[::-1]})[0].interval


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({}, "There is no score to rank."),
        ({"a": [1, 2]}, "Only a has a score"),
        ({"a": [1], "b": [9]}, "b comes first, but 1 seed is too few"),
        ({"a": [1, 2, 3], "b": [97, 98, 99]}, "b comes first, but 3 seeds are too few"),
        ({"a": [1, 2], "b": [96, 97, 98, 99]}, "b comes first, but 2 seeds are too few"),
        ({"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]}, "b is clearly ahead"),
        (
            {"a": [1, 2, 3, 6], "b": [5, 6, 7, 8], "c": [0] * 4},
            "b comes first, but cannot be told from 1 other:",
        ),
        ({"a": [500] * 5, "b": [500] * 5, "c": [500] * 5}, "a comes first, but cannot be told from 2 others"),
    ],
)
def test_the_verdict(scores, expected):
    assert verdict(rank(scores)).startswith(expected)


@pytest.mark.parametrize("num_seeds", [MIN_SEEDS, MIN_SEEDS + 1])
def test_luck_is_seldom_called_a_clear_lead(num_seeds):
    pairs = np.random.default_rng(0).normal(size=(300, 2, num_seeds)).tolist()
    assert sum("clearly" in verdict(rank({"a": a, "b": b})) for a, b in pairs) <= 0.05 * len(pairs)
