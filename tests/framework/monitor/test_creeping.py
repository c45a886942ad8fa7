"""The health check for a driver that goes nowhere."""

import re

import pytest

from envs import highway
from framework.collect.averages import average_episodes
from framework.collect.episode import Episode
from framework.collect.suite import Suite
from framework.monitor.health.driving_check import Creeping
from framework.monitor.metrics_file import read_lines, read_metrics
from tests.support import ROOT, findings, load, needs_metadrive, probe, train

RESULTS = sorted(path.parent for path in (ROOT / "benchmarks/results").glob("*/metrics.jsonl"))


def first_finding(check, lines):
    return next(((line, finding) for line in lines if (finding := check(line))), (None, None))


def blocks(*each_ones_metrics):
    return [{"num_episodes": 200 * number, **each} for number, each in enumerate(each_ones_metrics, 1)]


@pytest.mark.parametrize(("toll", "is_found"), [(1.0, True), (0.01, False)])
def test_a_toll_that_costs_more_than_arriving_pays(tmp_path, toll, is_found):
    settings = "Adam.lr = 1e-2", "TrainerConfig.num_updates_per_train_iter = 2"
    train(
        tmp_path,
        "ppo_cartpole",
        *probe("Commute", toll=toll),
        *settings,
        "TrainerConfig.num_env_steps = 5000",
    )
    found = findings(tmp_path).get("creeping")
    assert bool(found) == is_found
    if found:
        assert re.search(r"in an episode: toll \(-[\d.e-]+\)\.$", found["cause"])
        assert found["remedy"] == "lower the toll."


@needs_metadrive
def test_alfs_values_on_the_dense_task_are_found_by_1_2_million_steps():
    """The fixture has the episode metrics with which benchmarks/creeping.gin begins under seed 1."""
    environments = load(ROOT / "benchmarks/creeping").environments
    lines = read_lines(ROOT / "tests/fixtures/creeping.jsonl")
    line, finding = first_finding(Creeping(environments.total_size, environments.suite), lines)
    assert line["env_steps"] <= 1.2e6 and finding.seen.startswith("The car creeps.")
    assert all(f"{name}_cost (-" in finding.cause for name in ("harsh_braking", "lateral_jerk"))
    assert "common/metadrive_light.gin" in finding.remedy


@pytest.mark.parametrize("folder", RESULTS, ids=lambda folder: folder.name)
def test_no_published_run_is_found(folder):
    size = int(re.search(r"num_parallel_environments = (\d+)", (folder / "config.gin").read_text())[1])
    suite = Suite(creeping_m_per_s=2)
    if folder.name.startswith("selfplay"):  # where each seat counts, and parking is slow by nature
        environments = load(folder / "config").environments
        size, suite = environments.total_size, environments.suite
    assert first_finding(Creeping(size, suite), read_metrics(folder)) == (None, None)


def test_a_fast_car_that_stops_before_its_goal():
    short = {"mean_speed": 6, "timeout_rate": 0.9, "mean_route_completion": 0.97, "mean_reward_speed": 30}
    _, finding = first_finding(Creeping(1, Suite(creeping_m_per_s=2)), blocks(short, short))
    assert finding.seen == (
        "The car stops short of its goal. In the last 200 episodes its mean speed was 6.0 m/s, and 90% ran "
        "out of time. It covered 97% of its route."
    )


def test_a_slow_start_and_a_passing_relapse_are_no_finding():
    slow, fast = ({"mean_speed": speed, "timeout_rate": 0} for speed in (1, 5))
    check = Creeping(1, Suite(creeping_m_per_s=2))
    assert first_finding(check, blocks(slow, fast, slow, fast, slow, slow))[0]["num_episodes"] == 1200


def test_waiting_at_the_roundabout_is_found_though_it_counts_as_success():
    with highway.load("roundabout-v0") as env:
        info = env.reset(seed=0)[1]
        while "episode_metrics" not in info:
            info = env.step(env.metadata["action_names"].index("SLOWER"))[4]
    waiting = average_episodes([Episode(0, 0, metrics=info["episode_metrics"])])
    _, finding = first_finding(Creeping(1, Suite.of(env)), blocks(waiting, waiting))
    assert waiting["success_rate"] == 1 and finding.seen.startswith("The car creeps.")
    assert "collision_reward (-1)" in finding.remedy and "raise high_speed_reward" in finding.remedy


def test_parking_may_be_slow():
    with highway.load("parking-v0") as env:
        slow = {"mean_speed": 0.5, "timeout_rate": 0}
        assert first_finding(Creeping(1, Suite.of(env)), blocks(slow, slow)) == (None, None)
