"""Training on scenarios, and scoring the runs."""

import sys
from unittest import mock

import numpy as np
import pytest
from pytest import approx

import framework
from envs import scenarios
from envs.sim.scenario import atlas_of
from framework.core.errors import UserError
from tests.envs.scenarios.files import path, save, save_scenes, scenarionet, sumo, track
from tests.support import BRIEFLY, metrics, needs_metadrive, outcome, train


def small(source, num_iterations=2):
    return (
        *BRIEFLY,
        f"TrainerConfig.num_iterations = {num_iterations}",
        "TrainerConfig.unroll_length = 20",
        "create_environment.num_parallel_environments = 3",
        f"suite_scenarios.load.source = '{source}'",
        "suite_scenarios.load.num_agents = 4",
    )


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return save_scenes(tmp_path_factory.mktemp("recordings"), range(30))


def test_maps_and_recordings_train_together_without_metadrive_and_resume_exactly(tmp_path, monkeypatch):
    for name in ["metadrive", *(each for each in sys.modules if each.startswith("metadrive."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr("envs.scenarios.simulator._POOL_STEPS", 50)
    source = save_scenes(tmp_path / "data", range(6))
    save(tmp_path / "data/map.xml", sumo(900))
    more = "ScenarioTraining.scenes_in_memory = 5", "TrainerConfig.evaluate = True"
    more += ("TrainerConfig.num_eval_episodes = 1",)
    monkeypatch.setattr("envs.scenarios.simulator.atlas_of", join := mock.Mock(wraps=atlas_of))
    train(tmp_path / "whole", "selfplay_town", *small(source, 4), *more)
    pools = [
        [len(each.poses) + each.lanes["length_m"].sum() for each in it.args[0]] for it in join.mock_calls
    ]
    assert max(map(len, pools)) == 5 < len({each for pool in pools if pool[1:] for each in pool})
    for count in 2, 4:
        train(tmp_path / "parts", "selfplay_town", *small(source, count), *more)
    whole, parts = outcome(tmp_path / "whole"), outcome(tmp_path / "parts")
    assert whole[0] == parts[0] and whole[1][2:] == parts[1][2:] and "eval_average_return" in whole[1][-1]


def test_a_run_goes_on_after_its_source_has_gained_files(tmp_path):
    for count in 2, 4:
        source = save_scenes(tmp_path / "data", range(3 * count))
        train(tmp_path / "run", "selfplay_town", *small(source, count))
    assert np.diff([line["env_steps"] for line in metrics(tmp_path / "run")]).min() > 40


@needs_metadrive
def test_a_run_on_a_map_is_scored_there_in_our_simulator_and_on_recordings_in_metadrive(tmp_path, recordings):
    train(tmp_path, "selfplay_town", *small(save(tmp_path / "map.xml", sumo(900))))
    scores = framework.evaluate_policy(tmp_path, 1)
    assert scores["simulator"] == "our simulator, as a bare map has no other" and scores["agents"] >= 4
    assert {"at_fault_rate", "red_light_rate"} < scores.keys() and "mean_displacement" not in scores

    bindings = [f"suite_scenarios.load.source = '{recordings}'"]
    assert framework.evaluate_policy(tmp_path, 1, bindings=bindings)["simulator"] == "the original"
    scores = framework.evaluate_policy(tmp_path, 2, bindings=bindings, fast=True, baselines=True)
    recording, idm = (scores["baselines"][name] for name in ("recording", "IDM"))
    assert (scores["simulator"], recording["success_rate"], idm["success_rate"]) == ("our simulator", 1, 1)
    assert recording["mean_displacement"] == approx(0, abs=0.01) and idm["mean_displacement"] > 1
    with pytest.raises(UserError, match=r"there are only \d test scenarios"):
        framework.evaluate_policy(tmp_path, 20, bindings=bindings)


def first_episode(tmp_path, action=(0, 0), difficulty=1.0, speed=8, others=(), **settings):
    """Return the metrics and the steps of a training episode, whose light is red."""
    scene = scenarionet(track(path(80, speed, 51)), *others, lights=["TRAFFIC_LIGHT_RED"])
    source = save(tmp_path / f"{speed} {len(others)}.pkl", scene)
    training = scenarios.ScenarioTraining(**settings)
    env = scenarios.load(source=source, test_share=0, validation_share=0, action_repeat=1, training=training)
    simulator, row = env.metadata["batched_simulator"](), np.arange(1)
    simulator.start(1, 1, lambda *progress: None)
    simulator.reset(row, row, np.array([difficulty]))
    steps = 1
    while not any(simulator.step(np.float32([action]))[2:]):
        steps += 1
    simulator.close()
    return {key: each.item() for key, each in simulator.episode_metrics(row).items()} | {"steps": steps}


def test_the_training_terms(tmp_path):
    plain = first_episode(tmp_path)
    assert plain["success"] and (plain["reward_training"], plain["reward_red_light"]) == (0, -10)
    shaped = first_episode(tmp_path, arrival_bonus=30, step_penalty=0.5, speeding_penalty=9, offset_penalty=9)
    assert shaped["reward_training"] == approx(30 - 0.5 * plain["steps"], abs=0.1)
    ended = first_episode(tmp_path, difficulty=0.5, red_light_ends=True, failure_penalty=80)
    assert (ended["off_road"], ended["reward_training"]) == (True, -40)
    assert ended["reward_progress"] == approx(18, abs=1)
    fast = first_episode(tmp_path, (0, 1), speed=12, speeding_penalty=2)
    assert fast["reward_training"] == approx(-2 * (fast["speed"] - 12) * 0.1 * fast["steps"], abs=0.05)
    assert -2 * 40 > first_episode(tmp_path, (0.02, 0), offset_penalty=9)["reward_training"] > -9 * 4 * 40


def test_a_margin_makes_a_near_miss_a_crash(tmp_path):
    beside = [track(path(90 + 2.3j, 0.01))]
    assert [first_episode(tmp_path, others=beside, car_margin_m=it)["crash"] for it in (0.2, 0.4)] == [0, 1]


def test_training_on_a_map_has_idm_cars_and_may_crowd_its_starts(tmp_path):
    def cars(**settings):
        training, source = scenarios.ScenarioTraining(**settings), save(tmp_path / "map.xml", sumo(900))
        env = scenarios.load(source=source, num_agents=4, district_m=1000, training=training)
        simulator, rows = env.metadata["batched_simulator"](), np.arange(80)
        simulator.start(80, 1, lambda *progress: None)
        simulator.reset(rows, rows, np.ones(80))
        simulator.close()
        return [each["position"][each["is_present"]].real for each in simulator.state.agents]

    assert {len(each) for each in cars(num_idm_cars=3)} == {7}
    spread, crowded = (np.median([*map(np.ptp, cars(crowd_radius_m=it))]) for it in (None, 30))
    assert crowded < 150 < 300 < spread
