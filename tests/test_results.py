"""The policies in benchmarks/results still earn their scorecards."""

import json

import onnxruntime
import pytest

from benchmarks.scores.publish import merge_lines
from framework.evaluation.exporting import export_run
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from tests.support import ROOT, load, needs_envpool, needs_metadrive


@needs_envpool
@pytest.mark.parametrize("name", ["ppo_highway_fast", "dqn_highway_fast"])
def test_a_published_policy_repeats_its_first_episodes(name):
    folder = ROOT / "benchmarks/results" / name
    published = json.loads((folder / "scorecard.json").read_text())
    assert score_run(Evaluation(folder, num_episodes=2))["returns"] == pytest.approx(
        published["returns"][:2], 1e-3
    )


@pytest.mark.parametrize(
    "name", ["dqn_intersection", "dqn_roundabout", "dqn_merge", "sac_parking", "ppo_racetrack"]
)
def test_a_published_task_policy_is_its_confs_and_repeats_its_first_episode(name):
    folder = ROOT / "benchmarks/results" / name
    assert load(name).learning_settings == load(folder / "config").learning_settings
    published = json.loads((folder / "scorecard.json").read_text())
    scores = score_run(Evaluation(folder, 1, 0, ["suite_highway.load.config = None"]))
    assert scores["returns"][0] == pytest.approx(published["returns"][0], 1e-2)


@needs_metadrive
def test_the_published_laptop_policy_follows_an_empty_road():
    # In traffic, another CPU's rounding can grow into another episode.
    empty = ["suite_metadrive.load.traffic_density = 0"]
    scores = score_run(Evaluation(ROOT / "benchmarks/results/ppg_metadrive_cpu", 2, 0, empty))
    assert scores["mean_route_completion"] > 0.7


@needs_metadrive
def test_the_published_twin_policy_takes_a_junction_and_a_bend_on_metadrive_itself():
    start = ["suite_metadrive.load.horizon = 150"]
    scores = score_run(Evaluation(ROOT / "benchmarks/results/ppo_metadrive_twin", 1, 3, start))
    assert scores["timeout_rate"] == 1 and scores["mean_reward_progress"] > 120


@needs_metadrive
def test_the_published_student_drives_from_the_picture_alone(tmp_path):
    folder, start = ROOT / "benchmarks/results/ppg_metadrive_taught", ["suite_metadrive.load.horizon = 150"]
    scores = score_run(Evaluation(folder, 1, 3, start))
    assert scores["timeout_rate"] == 1 and scores["mean_reward_progress"] > 80
    export_run(folder, "last", tmp_path / "policy.onnx")  # which checks that it acts the same
    inputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()
    assert [each.name for each in inputs] == ["bev", "vel"]


@needs_metadrive
@pytest.mark.parametrize("name", ["ppo_metadrive_benchmark", "ppo_safe_metadrive"])
def test_a_published_lidar_policy_is_its_confs_and_drives_off_at_no_cost(name):
    folder = ROOT / "benchmarks/results" / name
    assert load(name).learning_settings == load(folder / "config").learning_settings
    scores = score_run(Evaluation(folder, 1, 0, ["suite_metadrive.load.horizon = 100"]))
    assert scores["mean_cost"] == 0 and scores["mean_reward_progress"] > 50


@needs_metadrive
@pytest.mark.parametrize("name", ["ppo_metadrive_quick", "dagger_metadrive_quick"])
def test_a_published_quick_policy_is_its_confs_and_drives_off(name):
    folder = ROOT / "benchmarks/results" / name
    assert load(name).learning_settings == load(folder / "config").learning_settings
    scores = score_run(Evaluation(folder, 1, 0, ["suite_metadrive.load.horizon = 100"]))
    assert scores["timeout_rate"] == 1 and scores["mean_reward_progress"] > 50


@needs_metadrive
def test_the_published_main_job_is_its_confs():
    published = load(ROOT / "benchmarks/results/ppg_metadrive/config")
    assert load("ppg_metadrive").learning_settings == published.learning_settings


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
