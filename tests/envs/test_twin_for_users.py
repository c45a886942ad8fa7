"""The twin in other libraries, with users' own functions, and as a fast scorer."""

import json
import re

import gin
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from pytest import approx

import framework
from benchmarks.fidelity.scenes import copy_scene
from envs import metadrive
from envs.metadrive.twin.simulator import TwinSimulator
from envs.sim.observations import scene_of
from framework.core.errors import UserError
from framework.evaluation.request import Evaluation
from framework.run.saved_run import play_run
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive, run, train

pytestmark = needs_metadrive

QUICK = ROOT / "benchmarks/results/ppo_metadrive_quick"
SMALL = "suite_metadrive.load.num_scenarios = 25", "create_environment.num_parallel_environments = 16"


def make_vec(name="Objects", num_envs=4, **settings):
    return gymnasium.make_vec(f"envs.metadrive:{name}-v0", num_envs, **{"num_scenarios": 25} | settings)


def full_throttle(envs):
    return envs.step(np.tile(np.float32([0, 1]), (envs.num_envs, 1)))


@pytest.mark.parametrize(
    ("name", "settings"), [("Objects", {"num_cars": 3}), ("State", {"action_grid": (3, 3)}), ("BirdEye", {})]
)
def test_each_observation_is_a_vector_environment_with_the_spaces_of_make(name, settings):
    envs, single = (
        make_vec(name, render_mode="rgb_array", **settings),
        gymnasium.make(f"{name}-v0", **settings),
    )
    assert isinstance(envs, VectorEnv) and envs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    assert envs.single_observation_space == single.observation_space
    assert envs.single_action_space == single.action_space
    assert envs.reset(seed=0)[0] in envs.observation_space
    assert envs.step(envs.action_space.sample())[0] in envs.observation_space
    assert [each.shape for each in envs.render()] == [(480, 480, 3)] * 4
    envs.close()


def test_the_step_after_an_end_resets_and_gymnasiums_wrappers_count_episodes():
    envs = DictInfoToList(RecordEpisodeStatistics(make_vec(horizon=5)))
    envs.reset(seed=0)
    observations, rewards, terminated, truncated, infos = zip(
        *(full_throttle(envs) for _ in range(12)), strict=True
    )
    assert np.flatnonzero(np.all(truncated, 1)).tolist() == [4, 10] and not np.any(terminated)
    assert (
        observations[4]["ego"][:, 0].all() and not observations[5]["ego"][:, 0].any() and not rewards[5].any()
    )
    last = infos[10][2]
    assert (last["episode"]["l"], last["episode"]["r"]) == (5, approx(sum(rewards[6:11])[2]))
    assert last["episode_metrics"]["timeout"] and "episode_metrics" not in infos[11][2]


def test_the_other_modes_of_autoreset():
    same, never = (make_vec(horizon=2, autoreset_mode=each) for each in ("SameStep", AutoresetMode.DISABLED))
    for envs in (same, never):
        envs.reset(seed=3)
    (first, *_, info), (last, *_) = ([full_throttle(envs) for _ in range(2)][-1] for envs in (same, never))
    assert info["final_obs"][1]["ego"].tolist() == last["ego"][1].tolist()
    assert info["final_info"]["episode_metrics"]["timeout"].all()
    with pytest.raises(gymnasium.error.ResetNeeded):
        full_throttle(never)
    mixed = never.reset(options={"reset_mask": np.array([False, True, False, False])})[0]
    assert mixed["cars"][:2].tolist() == [last["cars"][0].tolist(), first["cars"][1].tolist()]


def test_an_environments_episodes_follow_from_its_own_seed_on_any_number_of_threads():
    def trace(num_envs, seed, num_threads):
        (envs := make_vec(num_envs=num_envs, horizon=10, num_threads=num_threads)).reset(seed=seed)
        return np.stack([full_throttle(envs)[0]["cars"] for _ in range(30)], 1)

    many = trace(200, 5, 3)
    assert (many == trace(200, 5, 1)).all() and (many[[7, 190]] == trace(2, [12, 195], 1)).all()
    assert (many[0, 11:21] != many[0, :10]).any() and (many[0] != many[1]).any()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: make_vec(trafic_density=0.1), "Did you mean 'traffic_density'"),
        (lambda: make_vec(config={"traffic_mode": "respawn"}), "vectorization_mode='async'"),
        (lambda: make_vec().reset(seed=[1, 2]), "needs 4 items"),
        (lambda: [envs := make_vec(), envs.reset(), envs.step(np.zeros(2))], r"shape \(2,\), not \(4, 2\)"),
        (lambda: [envs := make_vec(), envs.reset(), envs.step(np.full((4, 2), np.nan))], "holds NaN"),
    ],
)
def test_a_mistake_with_the_vector_environment_is_named(use, message):
    with pytest.raises(UserError, match=message):
        use()


def test_the_guides_programs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/twin.md").read_text(), re.S):
        small = re.sub(
            r"num_envs=\d+", "num_envs=64", re.sub(r"num_scenarios=\d+", "num_scenarios=25", example)
        )
        exec(re.sub(r"learn\([\d_]+", "learn(40_000", small), names := {})
        if "model" in names:
            assert np.mean([each["r"] for each in names["model"].ep_info_buffer]) > -25  # from about −50
        else:
            assert names["returns"].mean() > 200


@gin.configurable
def gaps(scene, scale=10.0):
    return np.stack([scene.headway_m, scene.lane.offset_m, scene.cars.x_m[:, 0]], 1) / scale


@gin.configurable
@metadrive.array_term
def tailgating(scene):
    return -1.0 / (0.1 + scene.time_to_collision_s) - 1 / scene.cars.gap_m.min(1).clip(1)


@gin.configurable
def mistaken(scene, how=""):
    return {"field": lambda: scene.lane.ofset_m, "axis": lambda: np.stack([scene.speed] * 3)}[how]()


def test_both_simulators_give_the_same_scene():
    with metadrive.load("State", map="CS", stock_stepping=True) as env:
        env.reset(seed=1, options={"driver": "IDM"})
        for _ in range(120):
            env.step(np.zeros(2))
        theirs, ours = env.mirror.scene, scene_of(copy_scene(env.simulator, env.mirror)[0], np.arange(1))
        ego, leader = env.simulator.agent, theirs.cars.gap_m.argmin()
        assert theirs.lane.offset_m == approx(-ego.lane.local_coordinates(ego.position)[1], abs=1e-3)
        assert (theirs.speed, theirs.lane.index) == approx((ego.speed, ego.lane.index[2]))
        assert theirs.cars.gap_m[0, leader] < 30 and theirs.cars.x_m == approx(ours.cars.x_m)
        assert gaps(theirs) == approx(gaps(ours)) and tailgating(theirs) == approx(tailgating(ours))


def test_a_term_sees_each_step_of_a_repeated_action():
    def rewards(action_repeat):
        envs = make_vec(
            num_envs=100, action_repeat=action_repeat, extra_reward_terms=[tailgating], horizon=60
        )
        envs.reset(seed=0)
        return np.array([full_throttle(envs)[1] for _ in range(39 // action_repeat)])

    assert rewards(3) == approx(rewards(1).reshape(13, 3, -1).sum(1), abs=1e-4)
    assert rewards(1)[0].max() < -0.1


def test_own_functions_train_in_the_twin_and_are_scored_in_both(tmp_path):
    lines = [
        "import tests.envs.test_twin_for_users",
        "suite_metadrive.load.observation = @gaps",
        "suite_metadrive.load.extra_reward_terms = [@tailgating]",
        "suite_metadrive.load.horizon = 10",
        "gaps.scale = 50",
        "PPOAlgorithm.encoding_network_ctor = @MlpEncoder",
    ]
    train(tmp_path, "ppo_metadrive_twin", *SMALL, *BRIEFLY, *lines)
    assert framework.load_policy(tmp_path).observation_space["gaps"].shape == (3,)
    assert framework.make_environment(tmp_path).reset(seed=0)[0]["gaps"][:2] == approx([1, 0], abs=0.4)
    scores = [framework.evaluate_policy(tmp_path, 1, fast=each) for each in (False, True)]
    for each in (metrics(tmp_path)[-1], *scores):
        assert -1.6 < each["mean_reward_tailgating"] < -1.1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "how = 'field'",
            r"'mistaken' fails, as scene.lane has no field 'ofset_m'. It has index, count, offset_m",
        ),
        ("how = 'axis'", r"for 5 it gave \[\(3, 5\)\]. Join columns along axis 1"),
    ],
)
def test_a_wrong_observation_is_refused_before_training(line, message):
    with pytest.raises(UserError, match=message):
        load(
            "ppo_metadrive_twin", "suite_metadrive.load.extra_observations = [@mistaken]", f"mistaken.{line}"
        )


def test_a_term_must_give_one_number_for_each_environment():
    with pytest.raises(UserError, match=r"gave float32 \(1, 16\). Reduce over the cars"):
        metadrive.load("State", extra_reward_terms=[metadrive.array_term(lambda scene: scene.cars.gap_m)])


def test_fast_scores_say_so_and_play_repeats_an_episode(tmp_path):
    flags = "--root_dir", QUICK, "--fast", "--num_episodes", 25, "--seed", 25
    text, scores = run("evaluate", *flags).stdout, json.loads(run("evaluate", *flags, "--json").stdout)
    assert "in the twin, and not in the original" in text and "--fast --record_file" in text
    assert scores["simulator"] == "the twin" and scores["success_rate"] > 0.8 and scores["mean_return"] > 580
    assert framework.evaluate_policy(QUICK, 2, 40, fast=True)["returns"] == scores["returns"][15:17]

    brief = ["suite_metadrive.load.horizon = 40"]
    short = framework.evaluate_policy(QUICK, 3, 25, brief, fast=True, baselines=True)
    assert short["baselines"]["IDM"]["mean_return"] > 10 and "expert" not in short["baselines"]
    line, _ = play_run(Evaluation(QUICK, 1, 27, brief, is_fast=True), tmp_path / "drive.gif")
    assert line.startswith(f"seed 27, in the twin: return {short['returns'][2]:.4g}")


def test_fast_scores_are_of_the_test_scenarios_without_trainings_changes():
    environments = load("ppo_metadrive_twin", "suite_metadrive.load.num_test_scenarios = 8").environments
    gin.parse_config(["MetaDriveTwin.line_margin_m = 0.7", "MetaDriveTwin.traffic_factors = (0, 0)"])
    twin = environments.suite.fast_simulator([14, 15, 16], None)
    assert isinstance(twin, TwinSimulator) and twin.scenarios == [2_000_006, 2_000_007, 2_000_000]
    assert twin._rules["line_margin_m"] == 0 and twin._densities == [0.25, 0.25]


def test_fast_is_refused_where_there_is_no_fast_simulator():
    with pytest.raises(UserError, match="has no fast simulator"):
        framework.evaluate_policy(ROOT / "benchmarks/results/dqn_merge", 1, fast=True)
