"""One policy under a grid of settings, and its failures by place."""

import json

import pytest

import framework
from framework.collect.episode import Episode
from framework.config.registry import isolated_gin
from framework.core.errors import UserError
from framework.evaluation.request import Evaluation
from framework.evaluation.scorecard import format_scorecard
from framework.evaluation.scoring import _failures_by_place
from framework.reports.writing import write_report
from tests.support import BRIEFLY, probe, train

LIMITS = "suite_gym.load.max_episode_steps = [2, 9]"
LENGTHS = "suite_gym.load.env_kwargs = [{'length': 1}, {'length': 5}]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with isolated_gin():
        train(folder := tmp_path_factory.mktemp("run"), "ppo_cartpole", *probe("Counter"), *BRIEFLY)
    return folder


def test_each_cell_is_in_the_json_the_table_and_the_report(folder):
    scores = framework.evaluate_policy(folder, 2, grid=[LIMITS, LENGTHS])
    assert scores["mean_return"] == 3 and [cell["mean_return"] for cell in scores["conditions"]] == [
        1,
        2,
        1,
        5,
    ]
    assert list(scores["conditions"][1]["settings"].values()) == ["2", "{'length': 5}"]
    assert "9 {'length': 5} 5.00 (5.00 to 5.00)" in " ".join(
        format_scorecard(scores, Evaluation(folder, 2)).split()
    )
    (folder / "scorecard.json").write_text(json.dumps(scores))
    page = write_report(folder).read_text()
    assert "under 4 conditions" in page and page.count("{&#39;length&#39;: 5}") == 2


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (["suite_gym.load.max_episode_steps = 3"], "one setting and a list"),
        ([LIMITS, LIMITS], "twice"),
        (
            ["suite_gym.load.max_episode_steps = [3, -1]"],
            "in --grid, at suite_gym.load.max_episode_steps = -1",
        ),
        (["Adam.lr = [1, 2]"], "does not affect the environment"),
        ([f"A = {list(range(40))}", f"B = {list(range(40))}"], "1,600 conditions"),
    ],
)
def test_a_wrong_grid_is_refused(folder, grid, message):
    with pytest.raises(UserError, match=message):
        framework.evaluate_policy(folder, 1, grid=grid)


def test_a_failure_counts_where_the_episode_ended():
    episodes = [
        Episode(0, 0, metrics={outcome: True}, places=tuple(places))
        for outcome, places in (("crash", "SO"), ("success", "SOC"), ("off_road", "SOCO"), ("success", "SC"))
    ]
    places = _failures_by_place(episodes)
    assert [(name, each["episodes"], each["failure_rate"]) for name, each in places.items()] == [
        ("O", 3, 2 / 3),
        ("S", 4, 0),
        ("C", 3, 0),
    ]
    assert places["O"]["failures"] == {"crash": 1, "off road": 1}
