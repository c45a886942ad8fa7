"""The real MetaDrive."""

import json
import os
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from envs import metadrive
from framework import load_policy
from framework.collect.seeding import evaluation_seeds, training_seed
from framework.core.errors import UserError
from tests.support import load, metrics, needs_metadrive, run

pytestmark = needs_metadrive

ONE_WORKER = "create_environment.num_parallel_environments = 1"


def finish(env, action):
    while True:
        _, reward, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return reward, terminated, truncated, info["episode_metrics"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BirdEye", {}),
        ("State", {"action_grid": (3, 3)}),
        ("State", {"action_grid": (5, 3), "multi_discrete": True}),
    ],
)
def test_the_environments_pass_gymnasiums_checker(name, options):
    with gymnasium.make(f"envs.metadrive:{name}-v0", map=1, traffic_density=0.25, **options) as env:
        check_env(env.unwrapped)
        observation, info = env.reset(options={"scenario": 123})
        assert observation in env.observation_space
        assert info["scenario"] == env.unwrapped.simulator.current_seed == 123


@pytest.mark.parametrize(
    ("options", "action", "outcome", "last_reward"),
    [
        ({"traffic_density": 0}, [0, 1], "success", 200),
        ({"traffic_density": 0}, [0.3, 0.3], "off_road", -50),
        ({"traffic_density": 1, "map": "SS"}, [0, 1], "crash", -70),
        ({"traffic_density": 0, "horizon": 20}, [0, -1], "timeout", 0),
        ({"traffic_density": 0, "success_reward": 7}, [0, 1], "success", 7),
    ],
)
def test_each_outcome_has_its_flags_and_reward(options, action, outcome, last_reward):
    with metadrive.load("State", **{"map": "S", **options}) as env:
        env.reset(seed=0)
        reward, terminated, truncated, episode = finish(env, action)
    assert [name for name, value in episode.items() if value is True] == [outcome]
    assert (terminated, truncated) == (outcome != "timeout", outcome == "timeout")
    assert last_reward - 2.7 <= reward <= last_reward + 0.01  # the comfort costs come on top
    assert (episode["route_completion"] == 1) == (outcome == "success")


def test_a_step_pays_for_metres_and_speed_and_vel_holds_the_speeds():
    conf = (
        "suite_metadrive.load.map = 'S'",
        "suite_metadrive.load.traffic_density = 0",
        "BirdEyeObservation.velocity_steps = 2",
    )
    bonus = (
        "import tests.probes",
        "suite_metadrive.load.extra_reward_terms = [@flat_bonus]",
        "flat_bonus.amount = 5",
    )
    load("ppg_metadrive", *conf, *bonus)
    with metadrive.load("BirdEye") as env:
        env.reset(seed=0)
        for _ in range(20):
            car = env.simulator.agent
            x, speed = car.position[0], car.speed
            observation, reward, *_ = env.step([0, 0.5])
        assert reward == approx(car.position[0] - x + 0.1 * car.speed * 3.6 / 80 + 5, abs=1e-3)
        assert observation["vel"].tolist() == approx([speed / 100, car.speed / 100])


def test_the_splits_share_no_scenario():
    counts = "num_scenarios = 3", "num_validation_scenarios = 2", "num_test_scenarios = 4", "map = 1"
    load("ppo_metadrive_state", *(f"suite_metadrive.load.{count}" for count in counts))
    seeds = {split: evaluation_seeds(split, 4) for split in ("validation", "test")}
    seeds["train"] = [training_seed(0, 0, episode) for episode in range(12)]
    with metadrive.load("State") as env:
        seen = {
            split: {env.reset(seed=s, options={"split": split})[1]["scenario"] for s in seeds[split]}
            for split in seeds
        }
    assert seen == {
        "train": {0, 1, 2},
        "validation": {1_000_000, 1_000_001},
        "test": set(range(2_000_000, 2_000_004)),
    }


@pytest.mark.parametrize("conf", ["ppg_metadrive", "ppo_metadrive_state"])
def test_a_used_worker_repeats_the_episode_of_a_fresh_one(conf):
    actions = np.random.default_rng(0).uniform([-0.03, 0.2], [0.03, 1], (150, 1, 2))

    def record(envs, seed):
        envs.reset([seed])
        trace = [array.tobytes() for array in envs.buffers.started.values()]
        for action in actions:
            ended = envs.step(action, [None])
            trace += [array.tobytes() for array in (*envs.buffers.stepped.values(), envs.buffers.reward)]
            if ended:
                break
        return trace

    environments = load(conf, ONE_WORKER).environments
    with environments.for_training() as fresh, environments.for_training() as used:
        expected = record(fresh, 11)
        others = [record(used, seed) for seed in (3, 4, 5)]
        assert len(expected) > 50 and expected not in others
        assert record(used, 11) == expected


def test_our_picture_agrees_with_metadrives_on_road_and_traffic():
    from benchmarks.speed.drawing import draw_scenes

    scenes = [scene for scene in draw_scenes(range(4), steps=200) if scene.step % 10 == 0]
    ours, stock = np.stack([s.ours for s in scenes]), np.stack([s.stock_upright for s in scenes])
    # Turning the stock picture upright loses its corners.
    disc = np.hypot(*np.ogrid[-41.5:42, -41.5:42]) < 40

    def overlap(channel, threshold):
        a, b = ((pictures[:, channel] > threshold) & disc for pictures in (ours, stock))
        return (a & b).sum() / (a | b).sum()

    assert max(abs(scene.heading) for scene in scenes) > 1
    assert overlap(0, 64) > 0.9
    assert overlap(2, 88) > 0.65  # a car is 3 pixels wide, and the stock picture rounds its place


def test_the_picture_keeps_older_traffic_and_forgets_it_at_a_reset():
    with metadrive.load("BirdEye", map="SS", traffic_density=0.5) as env:
        for _ in range(2):
            pictures = [env.reset(seed=1)[0]["bev"], *(env.step([0, 1])[0]["bev"] for _ in range(45))]
            assert np.argwhere(pictures[0][1]).tolist() == [[42, 42]]
    assert pictures[35][2].any()
    assert (pictures[45][3] == pictures[40][2]).all() and (pictures[45][4] == pictures[35][2]).all()
    rows, columns = np.nonzero(pictures[45][1])
    assert len(rows) == 5 and rows.min() == 42 and set(columns) <= {41, 42}


def test_both_simulators_draw_with_the_one_pygame():
    from benchmarks.speed.drawing import draw_scenes

    (scene,) = draw_scenes(range(1), steps=1)
    assert os.environ.get("SDL_VIDEODRIVER") != "dummy"
    with gymnasium.make(
        "highway_env:highway-fast-v0", render_mode="rgb_array", config={"offscreen_rendering": True}
    ) as env:
        env.reset(seed=0)
        assert env.render().std() > 10
    assert scene.stock[0].std() > 10


def test_every_kind_of_block_builds_and_is_drawn():
    for letter in "SCrRXTOyYBU":
        with metadrive.load("BirdEye", map=letter, traffic_density=0.1) as env:
            env.reset(seed=0)
            assert env.step([0, 1])[0]["bev"][0, 42, 42] > 0, letter


def test_a_second_environment_takes_the_engine_and_the_first_says_so():
    with metadrive.load("State", map=1) as first, metadrive.load("State", map=1) as second:
        first.reset(seed=0)
        second.reset(seed=0)
        with pytest.raises(gymnasium.error.ResetNeeded, match="one environment at a time"):
            first.step([0, 0])


@pytest.mark.parametrize(
    ("gin_param", "message"),
    [
        ("create_environment.env_name = 'BirdsEye'", "Did you mean 'BirdEye'"),
        ("suite_metadrive.load.map = 'SZ'", "is no map"),
        ("suite_metadrive.load.traffic_density = 25", "from 0 to 1"),
        ("suite_metadrive.load.action_grid = (4, 4)", "leave out straight ahead"),
        ("create_environment.num_workers = 0", "a process for each"),
    ],
)
def test_mistakes_are_refused(gin_param, message):
    with pytest.raises(UserError, match=f"^--gin_param.*{message}"):
        load("ppg_metadrive", gin_param)


def test_a_missing_system_library_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(UserError, match=r"apt install libgl1 libglib2\.0-0"):
        load("ppg_metadrive")


def test_the_main_command_end_to_end(tmp_path):
    gin_params = [
        "create_environment.num_parallel_environments = 2",
        "suite_metadrive.load.horizon = 10",
        "TrainerConfig.unroll_length = 12",
        "TrainerConfig.num_iterations = 2",
        "TrainerConfig.evaluate = True",
        "TrainerConfig.num_eval_episodes = 2",
        "PPGAuxOptions.interval = 2",
    ]
    result = run(
        "train", "--conf", "confs/ppg_metadrive.gin", "--root_dir", "run", gin_params=gin_params, cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    last = metrics(tmp_path / "run")[-1]
    assert (last["env_steps"], last["timeout_rate"], last["eval_average_episode_length"]) == (48, 1, 10)
    assert last["loss/aux_total"] > 0
    tags = EventAccumulator(str(tmp_path / "run/train")).Reload().Tags()["scalars"]
    assert {"MetaDrive/success_rate", "MetaDrive/mean_route_completion"} <= set(tags)

    scores = json.loads(run("evaluate", "--root_dir", tmp_path / "run", "--num_episodes", 3, "--json").stdout)
    assert (scores["mean_length"], scores["success_rate"], scores["crash_rate"]) == (10, 0, 0)
    assert 0 <= scores["mean_speed"] < 5
    policy = load_policy(tmp_path / "run")
    assert policy.act(policy.observation_space.sample()) in policy.action_space


def test_a_repeated_action_is_so_many_single_steps():
    def drive(action_repeat):
        options = {"map": "S", "horizon": 14, "render_mode": "rgb_array_list"}
        with metadrive.load("BirdEye", action_repeat=action_repeat, **options) as env:
            env.reset(seed=1)
            steps = [env.step(np.float32([0.05, 1])) for _ in range(-(-14 // action_repeat))]
            return steps, env.render()

    (singles, video), (repeated, same_video) = drive(1), drive(4)
    for first, (observation, reward, *rest) in zip((0, 4, 8, 12), repeated, strict=True):
        *_, last = these = singles[first : first + 4]
        assert all(np.array_equal(observation[key], last[0][key]) for key in observation)
        progress = [step[-1].pop("readings")["progress reward"] for step in (rest, *these)]
        assert progress[0] == approx(sum(progress[1:]))
        assert reward == approx(sum(step[1] for step in these)) and tuple(rest) == last[2:]
    assert repeated[-1][3] and len(video) == 15 and np.array_equal(video, same_video)


def test_difficulty_scales_the_traffic_of_one_episode():
    def count_cars(env, **options):
        env.reset(seed=2, options=options)
        return len(env.simulator.engine.traffic_manager.spawned_objects)

    with metadrive.load("State", map="SS", traffic_density=0.4) as env:
        none, half, full = count_cars(env, difficulty=0), count_cars(env, difficulty=0.5), count_cars(env)
    with metadrive.load("State", map="SS", traffic_density=0.2) as env:
        assert none == 0 < half == count_cars(env) < full
