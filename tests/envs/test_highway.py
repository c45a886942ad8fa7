import gc
import math
import os
import shutil
import subprocess
import sys
import weakref

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from highway_env.envs.merge_env import MergeEnv
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.kinematics import Vehicle
from pettingzoo.test import parallel_api_test

import framework
from envs import highway
from envs.highway.options import resolve_options
from envs.highway.rewards import KeepRightCost, LaneChangeCost, RightOvertakingCost, SafeDistanceCost
from envs.highway.suite import default_options
from framework.core.errors import UserError
from tests.support import BRIEFLY, ROOT, collect, load, metrics, train

LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
TASKS = ["highway", "highway-fast", "merge", "roundabout", "intersection", "racetrack", "two-way", "u-turn"]
SPARSE = "suite_highway.load.config = {'vehicles_count': 3, 'duration': 4}"


def scene(ego_lane, others=(), **settings):
    """An empty highway with the ego at 25 m/s, and cars at (lane, metres ahead, speed)."""
    env = highway.load(
        "highway-fast-v0", config={"vehicles_count": 0, "initial_lane_id": ego_lane}, **settings
    )
    env.reset(seed=0)
    road, x = env.simulator.road, env.simulator.vehicle.position[0]
    road.vehicles += [Vehicle(road, [x + ahead, 4 * lane], speed=speed) for lane, ahead, speed in others]
    return env


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
@pytest.mark.parametrize("task", TASKS)
def test_each_task_passes_the_checker(task):
    env = highway.load(f"{task}-v0", config={"vehicles_count": 3} if "highway" in task else None)
    check_env(env, skip_render_check=True, skip_close_check=True)


@pytest.mark.parametrize("task", TASKS[1:])
@pytest.mark.parametrize("kind", ["Kinematics", "GrayscaleObservation", "OccupancyGrid", "TimeToCollision"])
def test_each_observation_shows_something(task, kind):
    if (task, kind) == ("racetrack", "TimeToCollision"):  # it needs meta-actions, which that task lacks
        with pytest.raises(UserError, match="cannot build racetrack-v0"):
            highway.load("racetrack-v0", observation={"type": kind})
        return
    env = highway.load(f"{task}-v0", observation={"type": kind})
    env.reset(seed=0)
    observation = env.step(env.action_space.sample())[0]
    assert observation in env.observation_space
    assert np.ptp(observation) > 0 or kind == "TimeToCollision"  # which is zero with nothing to hit


@pytest.mark.parametrize("driver", [{"SDL_VIDEODRIVER": "dummy"}, {}])
def test_grayscale_shows_the_road_with_no_screen(driver):
    code = (
        "from envs import highway; env = highway.load('highway-fast-v0', {'type': 'GrayscaleObservation'});"
        "frames = env.reset(seed=0)[0]; print(frames.shape, frames[-1].max() > 200, frames[-1].min() < 100)"
    )
    environ = {
        k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    }
    result = subprocess.run(
        [sys.executable, "-c", code], env=environ | driver, cwd=ROOT, capture_output=True, text=True
    )
    assert (result.stdout.splitlines()[-1], result.stderr) == ("(4, 84, 84) True True", "")


def test_grayscale_frames_are_stored_once_and_small():
    in_process = "create_environment.num_parallel_environments = 1"
    experiment = load("dqn_highway_cnn", SPARSE, in_process, "Replay.capacity_transitions = 64")
    replay = experiment.algorithm.replay
    replay.add(rollout := collect(experiment, 64))
    planes = replay.state_dict()["frames"]["columns"]["observation"]["lengths"]
    # An episode adds its first frame, and the black one that fills its first stack.
    assert len(planes) <= 64 + 2 * (1 + rollout.ended.sum())
    assert replay.nbytes / len(replay) < 2000  # 100 MB for 50,000


def test_a_grayscale_environment_keeps_nothing_of_past_episodes():
    env = highway.load("highway-fast-v0", {"type": "GrayscaleObservation"}, config={"vehicles_count": 2})
    env.reset(seed=0)
    env.step(IDLE)
    past = [weakref.ref(each) for each in (env.simulator.road, env.simulator.observation_type.viewer)]
    env.reset(seed=1)
    gc.collect()
    assert [each() for each in past] == [None, None]


def test_it_renders_the_scene():
    env = highway.load("highway-fast-v0", render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (150, 600, 3) and np.ptp(env.render()) > 200


def test_the_intersection_leaves_other_tasks_traffic_alone():
    env = highway.load("intersection-v0")
    assert {car.DISTANCE_WANTED for car in env.simulator.road.vehicles if isinstance(car, IDMVehicle)} == {7}
    assert IDMVehicle.DISTANCE_WANTED == 10


def test_a_car_that_stands_on_the_merge_times_out():
    env = highway.load("merge-v0", action={"target_speeds": [0, 1]}, simulation_frequency=2)
    env.reset(seed=0)
    env.simulator.road.vehicles = [env.simulator.vehicle]
    steps = [env.step(SLOWER) for _ in range(200)]
    assert [step[2:4] for step in steps[-2:]] == [(False, False), (False, True)]
    assert steps[-1][4]["episode_metrics"]["timeout"]


def test_outcomes():
    env = scene(0, [(0, 15, 0)])
    *_, terminated, _, info = env.step(IDLE)
    assert terminated and [key for key, value in info["episode_metrics"].items() if value is True] == [
        "crash"
    ]
    env = scene(0)
    *_, truncated, info = [env.step(IDLE) for _ in range(30)][-1]
    assert truncated
    assert info["episode_metrics"] == {
        "success": True,
        "crash": False,
        "off_road": False,
        "timeout": False,
        "speed": 25,
        "route_completion": 1,
        "comfort": 1,
        "jerk": 0,
    }


def test_the_mask_follows_the_lane_and_the_speed():
    env = scene(0, mask_actions=True)
    masks = [env.step(action)[0]["action_mask"].tolist() for action in (FASTER, RIGHT, RIGHT, SLOWER, SLOWER)]
    assert (masks[0], masks[-1]) == ([0, 1, 1, 0, 1], [1, 1, 0, 1, 0])


@pytest.mark.parametrize(
    ("term", "ego_lane", "others", "action", "expected"),
    [
        (SafeDistanceCost(1), 1, [(1, 15, 25)], IDLE, -0.6),  # a gap of 10 m, where 25 m are safe
        (SafeDistanceCost(1), 1, [(1, 31, 25), (0, 6, 25), (1, -8, 25)], IDLE, 0),
        (RightOvertakingCost(1), 2, [(1, 3, 20), (0, 1, 20)], IDLE, -2),
        (RightOvertakingCost(1), 1, [(2, 3, 20), (0, 9, 20), (0, -2, 30)], IDLE, 0),
        (KeepRightCost(1), 1, [(2, 60, 25)], IDLE, -1),
        (KeepRightCost(1), 1, [(2, 50, 25)], IDLE, 0),
        (KeepRightCost(1), 1, [(2, -10, 25)], IDLE, 0),
        (KeepRightCost(1), 2, [], IDLE, 0),
        (LaneChangeCost(1), 1, [], LEFT, -1),
        (LaneChangeCost(1), 0, [], LEFT, 0),  # there is no lane to change to
        (LaneChangeCost(1), 1, [], FASTER, 0),
    ],
)
def test_a_term_adds_its_cost(term, ego_lane, others, action, expected):
    with_term, without = (
        scene(ego_lane, others, reward_terms=terms).step(action)[1] for terms in ([term], [])
    )
    assert with_term - without == pytest.approx(expected)


def test_each_term_is_logged_by_itself(tmp_path):
    terms = "suite_highway.load.reward_terms = [@LaneChangeCost(), @flat_bonus, @flat_bonus]"
    train(
        tmp_path,
        "dqn_highway_safe",
        *BRIEFLY,
        SPARSE,
        "import tests.probes",
        terms,
        "create_environment.num_workers = 0",
    )
    last = metrics(tmp_path)[-1]
    parts = {key.removeprefix("mean_reward_"): value for key, value in last.items() if "_reward_" in key}
    assert list(parts) == ["simulator", "lane_change_cost", "flat_bonus", "flat_bonus_3"]
    assert parts["flat_bonus"] == last["average_episode_length"] and parts["lane_change_cost"] < 0
    assert math.isclose(sum(parts.values()), last["average_return"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("config = {'lane_count': 2}", "no option 'lane_count'. Did you mean 'lanes_count'"),
        ("config = {'lanes_count': '2'}", "must be a number"),
        ("config = {'lanes_count': 2.5}", "must be a whole number"),
        ("config = {'reward_speed_range': [30, 30]}", "a lower and a higher speed"),
        ("action = {'lateral': False, 'longitudinal': False}", "cannot build highway-v0 with action"),
        ("observation = {'vehicles_count': 0}", "must be above 0"),
        ("observation = {'order': 'shufled'}", "'sorted' or 'shuffled'"),
        ("config = {'duration': 0}", "must be above 0"),
        ("config = {'normalize_reward': 'False'}", "must be True or False"),
        ("config = {'lane_change_reward': -1}", "never reads it. Add @LaneChangeCost"),
        ("config = {'observation': {}}", "set in config and as suite_highway.load.observation"),
        ("observation = {'type': 'Grayscale'}", "Did you mean 'GrayscaleObservation'"),
        ("observation = {'vehicle_count': 3}", "Did you mean 'vehicles_count'"),
        ("observation = {'features': ['presense']}", "Did you mean 'presence'"),
        ("observation = {'features_range': {'v_x': [0, 1]}}", "Did you mean 'vx'"),
        ("action = {'target_speed': [1]}", "Did you mean 'target_speeds'"),
        ("config = {'vehicles_count': 1000000000}", "10,000 at most"),
        ("policy_frequency = 40", "simulation_frequency to 40"),
    ],
)
def test_a_wrong_option_is_refused_with_its_line(setting, message):
    with pytest.raises(UserError, match=f"--gin_param.*{message}"):
        load("dqn_highway", f"suite_highway.load.{setting}")


def test_a_tasks_own_options_can_be_pasted_but_its_dead_ones_not_changed():
    for task in TASKS[1:]:
        pasted = default_options(f"{task}-v0")
        assert highway.load(f"{task}-v0", config=pasted).options == pasted
    with pytest.raises(UserError, match="declares collision_reward, but never reads it"):
        highway.load("two-way-v0", config={"collision_reward": -1})


@pytest.mark.parametrize(
    ("gin_param", "message"),
    [
        ("TrainerConfig.data_transformer_ctor = @ObservationNormalizer", "ObservationNormalizer destroys"),
        ("TrainerConfig.data_transformer_ctor = @FrameStacker", "FrameStacker destroys"),
        (
            "suite_highway.load.observation = {'features': ['x', 'y', 'vx', 'vy', 'presence']}",
            "'presence' first",
        ),
    ],
)
def test_attention_that_could_not_see_the_traffic_is_refused(gin_param, message):
    with pytest.raises(UserError, match=message):
        load("ppo_highway", gin_param)


def test_an_unknown_task_and_a_mask_for_steering_are_refused():
    with pytest.raises(UserError, match="Did you mean 'highway-fast-v0'"):
        highway.load("highway_fast")
    with pytest.raises(UserError, match="only meta-actions have masks"):
        highway.load("racetrack-v0", mask_actions=True)


class NotingReads(dict):
    def __getitem__(self, key):
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key, default=None):
        self.read.add(key)
        return super().get(key, default)


@pytest.mark.parametrize("name", [each for each in highway.suite.TASKS if "multi-agent" not in each])
def test_changing_an_option_that_a_task_never_reads_is_refused(name):
    few = {"vehicles_count": 2} if name.startswith("highway") else {}
    with highway.load(name, config=few, render_mode="rgb_array") as env:
        env.simulator.config = options = NotingReads(env.simulator.config)
        options.read, env.simulator.viewer = set(), None
        env.reset(seed=0), env.render()
        _, _, is_terminated, _, _ = env.step(env.action_space.sample())
        assert not is_terminated  # which would leave the task's other reasons to end unread
        assert "warnings" not in env.metadata
    defaults = default_options(name)
    for key in defaults.keys() - options.read - {"manual_control"}:  # which is refused in any task
        kind = int if defaults[key] is None else type(defaults[key])
        other = "other.Class" if kind is str else kind(not defaults[key])
        with pytest.raises(UserError, match=f"declares {key}, but never reads it"):
            resolve_options(name, defaults, {}, {key: other})


def test_decisions_that_do_not_divide_the_physics_are_refused_but_in_a_stored_run(tmp_path):
    line, message = (
        "suite_highway.load.policy_frequency = 2",
        "lag the clock by 7%.*simulation_frequency to 16",
    )
    folder = shutil.copytree(ROOT / "benchmarks/results/dqn_merge", tmp_path / "run")
    for refused in (lambda: load("dqn_highway", line), lambda: framework.evaluate_policy(folder, 1, 0, line)):
        with pytest.raises(UserError, match=message):
            refused()
    (folder / "config.gin").write_text(f"{(folder / 'config.gin').read_text()}\n{line}")
    assert "lag the clock" in framework.evaluate_policy(folder, 1)["faults"][0]


def last_metrics(env, seed, action, options=None):
    env.reset(seed=seed, options=options)
    while "episode_metrics" not in (info := env.step(action)[4]):
        pass
    return info["episode_metrics"]


def test_only_the_exit_to_the_destination_is_a_success():
    steering, empty = (
        {"type": "ContinuousAction", "lateral": True},
        {"initial_vehicle_count": 0, "spawn_probability": 0},
    )
    swerved = last_metrics(highway.load("intersection-v0", action=steering), 1, np.array([-0.5, -0.5]))
    assert swerved["off_road"] and not swerved["success"] and swerved["route_completion"] < 0.2
    for destination, is_success in (("o1", False), ("o2", True), (None, True)):
        env = highway.load("intersection-v0", action=steering, config=empty | {"destination": destination})
        env.simulator._spawn_vehicle = lambda *arguments, **keywords: None
        straight_on = last_metrics(env, 0, np.zeros(2))
        assert straight_on["success"] == (straight_on["route_completion"] > 0.6) == is_success
        assert last_metrics(env, 0, np.zeros(2), {"driver": "IDM"})["success"]


def test_no_destination_means_a_random_exit():
    env = highway.load("intersection-v0", config={"destination": None, "initial_vehicle_count": 0})
    assert len({env.reset(seed=seed) and env.simulator.vehicle.route[-1][1] for seed in range(4)}) > 1


def test_the_ovals_random_length_follows_the_seed():
    env, sizes = highway.load("racetrack-oval-v0", config={"length": 0}), []
    for seed in (0, 1, 0):
        env.reset(seed=seed)
        sizes.append(env.simulator.road.network.graph["a"]["b"][0].length)
    assert sizes[0] == sizes[2] != sizes[1]


def drive(env, action, seed=0):
    env.reset(seed=seed)
    while "episode_metrics" not in (info := env.step(action(env.simulator))[4]):
        pass
    return info["episode_metrics"]


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
@pytest.mark.parametrize(
    ("task", "observation"),
    [
        ("parking-parked-v0", None),
        ("exit-v0", None),
        ("lane-keeping-v0", None),
        ("merge-generic-v0", {"type": "LidarObservation", "cells": 8}),
    ],
)
def test_the_further_tasks_pass_the_checker_and_are_rendered(task, observation):
    env = highway.load(task, observation, render_mode="rgb_array")
    check_env(env, skip_render_check=True, skip_close_check=True)
    assert np.ptp(env.render()) > 100 and (not observation or env.observation_space.shape == (8, 2))


def test_parking_succeeds_in_its_bay_and_times_out_elsewhere():
    def put_in_the_bay(simulator):
        ego = simulator.vehicle
        ego.position, ego.heading = ego.goal.position.copy(), ego.goal.heading
        return np.zeros(2)

    env = highway.load("parking-parked-v0", config={"duration": 1}, reward_terms=[LaneChangeCost()])
    parked, idle = drive(env, put_in_the_bay), drive(env, lambda _: np.zeros(2))
    assert (parked["success"], idle["timeout"], idle["route_completion"]) == (True, True, 0)
    assert len(env.simulator.road.vehicles) == 11 and env.metadata["drivers"] == []
    goals = np.zeros((2, 6)), np.array([[0.01, 0, 0, 0, 0, 0], [0.02, 0, 0, 0, 0, 0]])
    assert env.compute_terminated(*goals, None).tolist() == [True, False]


def test_the_exit_must_be_taken():
    env = highway.load("exit-v0", config={"vehicles_count": 0})
    taken, missed = drive(env, lambda _: RIGHT), drive(env, lambda _: IDLE)
    assert (taken["success"], missed["timeout"], missed["route_completion"]) == (True, True, 0)


def test_the_two_way_road_lasts_15_seconds_at_any_frequency():
    assert highway.load("two-way-v0", policy_frequency=5).spec.max_episode_steps == 75


def test_hindsight_refuses_goals_that_parkings_reward_would_misread():
    task = (
        "create_environment.env_load_fn = @suite_highway.load",
        "create_environment.env_name = 'parking-v0'",
    )
    scales = "suite_highway.load.observation = {'scales': [10, 10, 5, 5, 1, 1]}"
    with pytest.raises(UserError, match="scale with @ObservationScaling"):
        load("sac_pendulum", "import envs.highway", *task, scales, "Replay.hindsight = @Hindsight()")


class ShortMerge(MergeEnv):
    @classmethod
    def default_config(cls):
        return super().default_config() | {"end_m": 370}

    def _is_terminated(self):
        return self.vehicle.crashed or self.vehicle.position[0] > self.config["end_m"]


gymnasium.register("ShortMerge-v0", ShortMerge, kwargs={"config": {"end_m": 50}})


def test_a_users_subclass_has_its_own_options_and_its_parents_scorecard():
    name = f"{__name__}:ShortMerge-v0"
    env = highway.load(name)
    assert drive(env, lambda _: IDLE)["other_ending"] and env.simulator.time == 1
    assert env.spec.max_episode_steps == 200
    with pytest.raises(UserError, match="Did you mean 'end_m'"):
        highway.load(name, config={"end": 5})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("random-road-v0", "Train it with @suite_gym.load"),
        ("tests.probes:Counter-v0", "no subclass of highway-env's AbstractEnv"),
        ("tests.probes:Nothing-v0", "registers no 'Nothing-v0'"),
        ("no_module:Nothing-v0", "cannot import no_module"),
    ],
)
def test_a_task_outside_the_suite_is_refused_with_the_reason(name, message):
    with pytest.raises(UserError, match=message):
        highway.load(name)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        *((f"intersection-multi-agent-v{version}", {}) for version in (0, 1)),
        ("highway-fast-v0", {"controlled_vehicles": 2, "vehicles_count": 3}),
        *((name, {"controlled_vehicles": 2}) for name in ("parking-v0", "racetrack-v0")),
    ],
)
def test_several_controlled_cars_make_a_parallel_environment(name, config):
    env = highway.load(name, config=config)
    parallel_api_test(env, num_cycles=4)
    seen, _ = env.reset(seed=0)
    assert list(seen) == ["car_0", "car_1"] and str(seen["car_0"]) != str(seen["car_1"])


def test_each_of_several_cars_has_its_own_reward_and_ending():
    env = highway.load(
        "highway-fast-v0", config={"controlled_vehicles": 2, "vehicles_count": 0, "duration": 4}
    )
    env.reset(seed=0)
    env.simulator.controlled_vehicles[0].crashed = True
    _, rewards, terminated, _, infos = env.step({"car_0": 1, "car_1": 3})
    assert rewards["car_0"] < 0.1 < 0.8 < rewards["car_1"] and terminated == {"car_0": True, "car_1": False}
    assert infos["car_0"]["episode_metrics"]["crash"] and env.agents == ["car_1"]
    *_, (_, _, _, truncated, infos) = (env.step({"car_1": 1}) for _ in range(3))
    assert truncated == {"car_1": True} and infos["car_1"]["episode_metrics"]["success"]


def test_two_cars_at_the_intersection_train_and_are_scored(tmp_path):
    two = "create_environment.env_name = 'intersection-multi-agent-v0'", "create_environment.num_workers = 0"
    lines = "import envs.highway", "create_environment.env_load_fn = @suite_highway.load", *two
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *lines, "create_environment.num_parallel_environments = 1")
    assert framework.evaluate_policy(tmp_path, 1)["agents"] == 2


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("merge-v0", {"config": {"controlled_vehicles": 2}}, "controlled"),
        ("intersection-multi-agent-v0", {"mask_actions": True}, "mask_actions serves one controlled car"),
    ],
)
def test_what_several_cars_cannot_have_is_refused(name, settings, message):
    with pytest.raises(UserError, match=message):
        highway.load(name, **settings)


def test_one_of_several_cars_that_takes_another_exit_is_off_road():
    env = highway.load(
        "intersection-multi-agent-v0", config={"initial_vehicle_count": 0, "spawn_probability": 0}
    )
    env.reset(seed=0)
    for car, node in zip(env.simulator.controlled_vehicles, "01", strict=True):  # both are bound for o1
        lane = env.simulator.road.network.get_lane(index := (f"il{node}", f"o{node}", 0))
        car.position, car.heading, car.target_lane_index = lane.position(30, 0), lane.heading_at(30), index
    infos = env.step({"car_0": 1, "car_1": 1})[4]
    assert infos["car_0"]["episode_metrics"]["off_road"] and infos["car_1"]["episode_metrics"]["success"]


def test_several_cars_keep_a_registered_limit_and_the_seeds_oval():
    gymnasium.register("ShortOval-v0", "highway_env.envs.racetrack_env:RacetrackEnvOval", max_episode_steps=2)
    env = highway.load("highway_env:ShortOval-v0", config={"controlled_vehicles": 2, "length": 0})
    lengths = [env.reset(seed=seed) and env.simulator.config["length"] for seed in (0, 1, 0)]
    assert lengths[0] == lengths[2] != lengths[1]
    ends = [set(env.step(dict.fromkeys(env.agents, np.zeros(1)))[3].values()) for _ in range(2)]
    assert ends == [{False}, {True}]
