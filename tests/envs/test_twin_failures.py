"""Perturbations, causes of failure and restarts, in the twin and in MetaDrive."""

import contextlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import framework
from envs import metadrive
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.sim.perturbations import Perturber
from framework.collect.suite import Suite
from framework.core.errors import UserError
from framework.data.signals import UNLOGGED
from framework.evaluation.failed_scenarios import binding_for_failures, failed_scenarios
from framework.evaluation.request import Evaluation
from framework.evaluation.scorecard import format_scorecard
from tests.envs.test_twin import start
from tests.support import ROOT, load, needs_metadrive, through_a_file

pytestmark = needs_metadrive

SHIPPED, ROWS = ROOT / "benchmarks/results/ppo_metadrive_twin", np.arange(2000)


@pytest.fixture(params=["the twin", "MetaDrive", "MetaDrive, stock"])
def drive(request):
    """Returns the observations of an episode, from its first on."""

    def drive(actions, name="Objects", **settings):
        settings = {"traffic_density": 0, "map": "S", "num_scenarios": 1} | settings
        if request.param == "the twin":
            _, twin, first = start(name=name, **settings)
            seen = (twin.step(np.array([each]))[0] for each in actions)
            return [
                {key: it[0].copy() for key, it in each.items()} for part in ([first], seen) for each in part
            ]
        env = metadrive.load(name, stock_stepping="stock" in request.param, **settings)
        with contextlib.closing(env):
            return [env.reset(seed=0)[0], *(env.step(np.array(each))[0] for each in actions)]

    return drive


def speeds(seen):
    return np.array([10 * each["ego"][0] for each in seen])


def test_a_delay_shifts_the_drive_by_whole_steps_and_the_driver_sees_its_own_command(drive):
    actions = [(0, 0)] * 5 + [(0.02, 1)] * 8
    prompt, late = drive(actions), drive(actions, action_delay_s=0.3)
    assert speeds(late)[9:] == approx(speeds(prompt)[6:-3], abs=0.03) and speeds(late)[8] < 0.05
    assert late[6]["ego"][4:6] == approx([0.06, 1]) == prompt[6]["ego"][4:6]
    held = drive(actions[1::2], action_delay_s=0.3, action_repeat=2)
    assert speeds(held)[-1] == approx(speeds(late)[-1], abs=0.03)


def test_the_engine_and_the_brakes_scale(drive):
    actions = [(0, 1)] * 20 + [(0, -0.1)] * 5
    plain, weak = (speeds(drive(actions, engine_factor=it, brake_factor=1 / it)) for it in (1, 0.5))
    assert (weak[20] - weak[10]) / (plain[20] - plain[10]) == approx(0.5, 0.03)
    assert (weak[25] - weak[22]) / (plain[25] - plain[22]) == approx(2, 0.1)


def test_noise_and_missed_cars_reach_the_main_observation_alone(drive):
    traffic = {"traffic_density": 0.5, "extra_observations": ["BirdEye"], "map": "SS"}
    actions = [(0, 0.5)] * 30
    plain, noisy = drive(actions, **traffic), drive(actions, observation_noise=0.1, **traffic)
    assert np.std([a["lines"] - b["lines"] for a, b in zip(plain, noisy, strict=True)]) == approx(0.1, 0.15)
    blind = drive(actions, missed_car_share=1, **traffic)[-1]
    assert noisy[-1]["cars"][:, 0].tolist() == plain[-1]["cars"][:, 0].tolist()
    assert plain[-1]["cars"].any() and not blind["cars"].any() and (blind["ego"] == plain[-1]["ego"]).all()
    assert (plain[-1]["bev"] == noisy[-1]["bev"]).all() and (plain[-1]["bev"] == blind["bev"]).all()


def test_each_episode_draws_from_the_ranges_and_each_step_its_noise():
    perturber = Perturber(
        {"action_delay_s": (0, 0.3), "action_noise": (0.1, 0.1), "engine_factor": (1, 2)}, 2000
    )
    perturber.start(ROWS, ROWS)
    engines = perturber.episodes["engine_factor"]
    assert np.percentile(engines, [0, 50, 100]) == approx([1, 1.5, 2], abs=0.03)
    controls = np.array([perturber.step(ROWS, np.full((2000, 2), 0.5)) for _ in range(5)])
    assert controls.mean((1, 2)) == approx([0.125, 0.25, 0.375, 0.5, 0.5], abs=0.02)
    assert np.cov([*controls[3].T, controls[4, :, 0]]) == approx(0.01 * np.eye(3), abs=0.001)


def test_a_share_of_the_cars_is_missed_for_half_a_second():
    _, twin, _ = start(64, missed_car_share=0.3)
    rows, is_present, seen = np.arange(64), twin.state.agents["is_present"], []
    for _ in range(6):
        with twin._perturber.missing_cars(twin.state, rows):
            seen.append(is_present.copy())
        twin.step(np.zeros((64, 2)))
    assert seen[0][:, 0].all() and seen[0][:, 1:].sum() / is_present[:, 1:].sum() == approx(0.7, abs=0.04)
    assert (seen[0] == seen[4]).all() and (seen[4] != seen[5]).any()


def test_trainings_ranges_change_no_score():
    env = metadrive.load(
        "Objects", action_noise=0.1, training_ranges={"engine_factor": (0, 0)}, num_scenarios=1
    )
    with contextlib.closing(env):
        for split, moves in ("train", False), ("test", True):
            env.reset(seed=0, options={"split": split})
            assert ([env.step(np.array([0, 1]))[4]["speed"] for _ in range(15)][-1] > 1) == moves
    scored = env.metadata["fast_simulator"]([0], None)
    scored.start(1, 1, lambda *progress: None)
    scored.reset(ROWS[:1], ROWS[:1], np.ones(1))
    assert scored.state.agents["engine_force"][0, 0] > 100


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("action_delay_s = 0.25", "0.25 s is no whole number of steps"),
        ("training_ranges = {'action_noise': (0.2, 0.1)}", "action_noise must rise within 0 to 1"),
        ("training_ranges = {'delay': (0, 0.1)}", "Valid names include: action_delay_s"),
        ("missed_car_share = 0.1", "lidar cannot miss a car"),
    ],
)
def test_a_wrong_perturbation_is_refused(line, message):
    with pytest.raises(UserError, match=message):
        load("ppo_metadrive_state", f"suite_metadrive.load.{line}")


@pytest.mark.parametrize("is_fast", [True, False])
def test_the_scorecard_has_each_episode_and_the_cause_of_each_failure(is_fast):
    bindings = ["suite_metadrive.load.horizon = 20"]
    scores = framework.evaluate_policy(SHIPPED, 4, 7, bindings, fast=is_fast)
    assert scores["episode_outcomes"] == [
        {"seed": seed, "return": each, "outcome": "timeout", "cause": "too slow"}
        for seed, each in enumerate(scores["returns"], 7)
    ]
    (group,) = scores["causes"].values()
    assert group["seeds"] == [7, 8, 9, 10] and [len(it["own_bodies"]) for it in group["sketches"]] == [1] * 3
    text = format_scorecard(scores, Evaluation(SHIPPED, 4, 7, bindings, is_fast=is_fast))
    assert "too slow 4 100.0% 7, 8, 9, 10" in " ".join(text.split())


def test_a_run_trains_on_the_scenarios_that_a_scorecard_failed_unless_they_are_for_tests(tmp_path):
    lines = [f"suite_metadrive.load.{it}" for it in ("horizon = 20", "num_test_scenarios = 3")]
    scorecard, on_others = tmp_path / "scores.json", "suite_metadrive.load.first_test_scenario = 10000"
    scores = framework.evaluate_policy(SHIPPED, 2, 2, [*lines, on_others], fast=True)
    scorecard.write_text(json.dumps(scores), "utf-16")  # as PowerShell's > writes it
    lines = ["create_environment.num_parallel_environments = 64", "STEPS = 2048"]
    run = framework.train_policy(
        "confs/ppo_metadrive_twin.gin", tmp_path / "run", lines, failures_in=scorecard
    )
    assert "suite_metadrive.load.scenarios = [10002, 10000]" in (run / "config.gin").read_text()

    scorecard.write_text(
        json.dumps(framework.evaluate_policy(SHIPPED, 1, 7, ["suite_metadrive.load.horizon = 20"], fast=True))
    )
    with pytest.raises(UserError, match="is a test scenario, which training must not see"):
        framework.train_policy("confs/ppo_metadrive_twin.gin", failures_in=scorecard, dry_run=True)


def test_only_failed_episodes_are_listed():
    episodes = [SimpleNamespace(seed=seed, metrics={"success": seed % 2}) for seed in range(4)]
    listed = failed_scenarios(episodes, Suite(test_scenarios=range(50, 60)))
    assert listed["failed_scenarios"]["numbers"] == [50, 52] and not failed_scenarios(episodes, Suite())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read"),
        ("Return 513", "is not JSON: Expecting value: line 1"),
        ('{"mean_return": 500}', "lists no failed scenarios"),
        ('{"failed_scenarios": {"setting": "import os\\na", "numbers": [1]}}', "lists no failed scenarios"),
        ('{"failed_scenarios": {"setting": "a.b", "numbers": []}}', "no episode failed"),
    ],
)
def test_a_file_without_failed_scenarios_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "scores.json").write_text(text)
    with pytest.raises(UserError, match=message):
        binding_for_failures(tmp_path / "scores.json")


def test_a_car_that_has_stood_for_long_enough_times_out():
    _, twin, _ = start(2, twin=MetaDriveTwin(stall_s=2), traffic_density=0, action_repeat=2, map="S")
    for _ in range(2):  # the count starts anew with each episode
        ends = np.array([twin.step(np.array([[0, -1], [0, 0.3]]))[2:4] for _ in range(10)])
        assert np.argwhere(ends).tolist() == [[9, 1, 0]]  # the last step truncates the first car alone
        twin.reset(ROWS[:2], ROWS[:2], np.ones(2))


def test_a_restart_goes_on_as_the_failed_episode_did_and_is_not_logged():
    _, twin, _ = start(2, twin=MetaDriveTwin(restart_share=0.5), traffic_density=0.5, action_delay_s=0.2)
    actions, positions = np.array([[0, 0.4], [0, -1]]), []
    while not twin.step(actions)[2][0]:
        positions.append(twin.state.agents["position"][0].copy())
    twin.reset(ROWS[:2], ROWS[:2], np.ones(2))
    step = twin.state.seats["num_steps"][1, 0]
    assert 30 <= len(positions) + 1 - step <= 60 and twin.logged(ROWS[:2]).tolist() == [0]
    twin.step(actions[::-1])
    assert twin.state.agents["position"][1].tolist() == positions[step].tolist()
    assert [twin.step(np.array([[0, -1]] * 2))[3][1] for _ in range(119)] == [False] * 118 + [True]


@pytest.mark.parametrize(
    "lines",
    [
        (
            "ppo_metadrive_twin",
            "MetaDriveTwin.restart_share = 0.5",
            "MetaDriveTwin.stall_s = 0.8",  # some cars pull away in time, and some do not
            "suite_metadrive.load.num_scenarios = 25",
            "suite_metadrive.load.training_ranges = {'action_delay_s': (0, 0.3), 'action_noise': (0, 0.1)}",
        ),
        ("selfplay_intersection", "SelfPlayTwin.restart_share = 0.5"),
    ],
    ids=["one car", "many"],
)
def test_restarts_resume_exactly_and_stay_out_of_the_metrics(lines):
    experiment = load(*lines, "create_environment.num_parallel_environments = 4")
    environments = experiment.environments
    seeds, first_restarting = list(range(environments.size)), environments.size // 2

    def go_on(batch, num_steps):
        """Return the rewards, and the rows of the episodes that were logged and of those that were not."""
        rewards, logged, unlogged = [], [], []
        for _ in range(num_steps):
            logged += [it.env_index for it in batch.step(np.tile([0.02, 0.3], (len(seeds), 1)), seeds)]
            unlogged += np.flatnonzero(batch.buffers.signals[UNLOGGED]).tolist()
            rewards.append(batch.buffers.reward.tolist())
        return rewards, logged, unlogged

    with experiment.conf.applied(), environments.for_training() as batch:
        batch.reset(seeds)
        go_on(batch, 1500 if environments.has_many_agents else 150)
        state = through_a_file(batch.state_dict())
        _, logged, unlogged = unbroken = go_on(batch, 100)
    assert max(logged) < first_restarting <= max(unlogged)
    with experiment.conf.applied(), environments.for_training() as batch:
        batch.load_state_dict(state)
        assert go_on(batch, 100) == unbroken
