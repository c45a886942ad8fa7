"""The policies in benchmarks/results still earn their scorecards."""

import json

import onnxruntime
import pytest

from benchmarks.scores.publish import merge_lines
from envs.metadrive.selfplay.tasks import TASKS
from framework.core.stored import read_run_record
from framework.evaluation.actors import PolicyActor
from framework.evaluation.exporting import export_run
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from framework.training.policy_file import read_policy
from tests.envs.scenarios.files import needs_sumo
from tests.support import ROOT, load, needs_envpool, needs_metadrive

RESULTS = ROOT / "benchmarks/results"
SCORED = [
    pytest.param(name, marks=[needs_metadrive] * ("metadrive" in name))
    for name in sorted(str(path.parent.relative_to(RESULTS)) for path in RESULTS.rglob("scorecard.json"))
    if not name.startswith("selfplay")
]


@pytest.mark.parametrize("name", SCORED)
def test_plain_evaluate_repeats_a_scorecard(name):
    published = json.loads((RESULTS / name / "scorecard.json").read_text())
    # In MetaDrive's traffic, another CPU's rounding can grow into another episode, so one of three must do.
    for seed in range(3 if "metadrive" in name else 1):
        scores = score_run(Evaluation(RESULTS / name, 1, seed))
        if is_repeated := scores["returns"][0] == pytest.approx(published["returns"][seed], 1e-2):
            break
    assert is_repeated and scores["env_steps"] == published["env_steps"]
    if "task" in published:  # older scorecards have none
        assert scores["task"]["settings"] == published["task"]["settings"]


@pytest.mark.parametrize(
    "name",
    [
        *("dqn_intersection", "dqn_roundabout", "dqn_merge", "sac_parking", "ppo_racetrack"),
        pytest.param("selfplay_town", marks=needs_sumo),
        *(pytest.param(each, marks=needs_envpool) for each in ("ppo_highway_fast", "dqn_highway_fast")),
        *(
            pytest.param(each, marks=needs_metadrive)
            for each in (
                "ppg_metadrive",
                "ppo_metadrive_benchmark",
                "ppo_safe_metadrive",
                "ppo_metadrive_quick",
                "dagger_metadrive_quick",
                "ppo_metadrive_twin_hour",
                "dagger_metadrive",
                "ppg_metadrive_taught",
                *(f"selfplay_{task}" for task in TASKS),
            )
        ),
    ],
)
def test_a_published_run_is_its_confs(name):
    conf, record = load(name), read_run_record(RESULTS / name)
    assert conf.learning_settings == record["learning_settings"]
    assert conf.learning_settings == load(RESULTS / name / "config").learning_settings
    assert conf.reward_settings == record["reward_settings"]


@needs_envpool
@pytest.mark.parametrize("name", ["ppo_highway_fast", "dqn_highway_fast"])
def test_a_published_policy_repeats_its_first_episodes(name):
    folder = ROOT / "benchmarks/results" / name
    published = json.loads((folder / "scorecard.json").read_text())
    assert score_run(Evaluation(folder, num_episodes=2))["returns"] == pytest.approx(
        published["returns"][:2], 1e-3
    )


@needs_metadrive
@pytest.mark.parametrize("name", ["ppo_metadrive_benchmark", "ppo_safe_metadrive"])
def test_a_published_lidar_policy_drives_off_at_no_cost(name):
    scores = score_run(Evaluation(RESULTS / name, 1, 0, ["suite_metadrive.load.horizon = 100"]))
    assert scores["mean_cost"] == 0 and scores["mean_reward_progress"] > 50


@needs_metadrive
@pytest.mark.parametrize("task", TASKS)
def test_a_policy_of_many_agents_fares_in_the_twin_as_its_scorecard_says(task):
    """A world of MetaDrive takes half a minute, and another CPU's rounding grows into another episode."""
    published = json.loads((RESULTS / f"selfplay_{task}/scorecard.json").read_text())
    scores = score_run(Evaluation(RESULTS / f"selfplay_{task}", 4, is_fast=True))
    assert (scores["simulator"], scores["env_steps"]) == ("the twin", published["env_steps"])
    low, high = scores["intervals"]["success_rate"]
    assert low - 0.05 < published["success_rate"] < high + 0.05


@needs_sumo
def test_the_towns_policy_fares_in_its_first_districts_as_its_scorecard_says():
    """Among forty cars, another CPU's rounding grows into another episode."""
    published = json.loads((RESULTS / "selfplay_town/scorecard.json").read_text())
    scores = score_run(Evaluation(RESULTS / "selfplay_town", 2))
    assert scores["task"] == published["task"] and scores["red_light_rate"] < 0.02
    assert scores["returns"] == pytest.approx(published["returns"][:2], 0.5)


def test_the_published_student_reads_the_picture_alone(tmp_path):
    # Exporting checks that it acts the same.
    export_run(RESULTS / "ppg_metadrive_taught", "last", tmp_path / "policy.onnx")
    inputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()
    assert [each.name for each in inputs] == ["bev", "vel"]
    # Its video leaves out the objects, which its critic reads.
    actor = PolicyActor(policy := read_policy(RESULTS / "ppg_metadrive_taught", "last"), False, 0)
    actor(policy.spaces.observation.sample())
    assert list(actor.acting_input) == ["bev", "vel"] and "cars" in actor.network_input


def test_merged_metrics_keep_the_times_the_peak_memory_and_the_end():
    lines = [
        {"iteration": i, "time/collect_seconds": 2, "time/steps_per_second": 9, "memory/total_gb": 5 - i % 3}
        for i in range(1, 258)
    ]
    lines[0]["eval_average_return"] = 7
    merged = merge_lines(lines)
    assert len(merged) == 86 and merged[0] == lines[2] | {"time/collect_seconds": 6, "eval_average_return": 7}
    assert merged[-1] == lines[-1] | {"time/collect_seconds": 4, "memory/total_gb": 4}
    assert merge_lines(merged) == merged
