"""MetaDrive's own options, its published tasks, and a user's subclass."""

import contextlib

import numpy as np
import pytest
from PIL import Image

import framework
from envs import metadrive
from envs.metadrive.env import MetaDriveTask
from framework.core.errors import UserError
from framework.evaluation.request import Evaluation
from framework.run.saved_run import open_environments, play_run
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive, train

pytestmark = needs_metadrive

UNMENDED = ["suite_metadrive.load.mend_ramps = False", "suite_metadrive.load.stock_stepping = True"]


def drive_straight(env, observation, num_steps=130):
    """Return each step's observation, reward, flags and cost."""
    steps = [(observation.tolist(),)]
    while len(steps) <= num_steps and not any(steps[-1][2:4]):
        observation, reward, terminated, truncated, info = env.step(np.float32([0, 0.7]))
        steps.append((observation.tolist(), reward, bool(terminated), bool(truncated), info["cost"]))
    return steps


@pytest.mark.parametrize(
    ("task", "class_name", "first", "episode"),
    [("ppo_metadrive_benchmark", "MetaDriveEnv", 0, 3), ("ppo_safe_metadrive", "SafeMetaDriveEnv", 500, 0)],
)
def test_a_published_task_is_metadrives_own(task, class_name, first, episode):
    import metadrive.envs as stock_envs

    with (
        open_environments(ROOT, UNMENDED, ROOT / f"confs/{task}.gin"),
        metadrive.load("State") as env,
    ):
        observation, info = env.reset(seed=episode, options={"split": "test"})
        assert info["scenario"] == first + episode
        ours = drive_straight(env, observation)
    config = {"start_seed": first, "num_scenarios": 50, "horizon": 1000, "log_level": 50}
    with contextlib.closing(getattr(stock_envs, class_name)(config)) as env:
        assert ours == drive_straight(env, env.reset(first + episode)[0])
    costly = [step for step in ours[1:] if step[4]]
    assert costly and any(not step[2] for step in costly) == ("safe" in task)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("config = {'acident_prob': 0.5}", "no option 'acident_prob'. Did you mean 'accident_prob'"),
        ("config = {'accident_prob': 8}", "from 0 to 1"),
        ("config = {'traffic_mode': 'Respawn'}", "'trigger' or 'respawn'"),
        ("config = {'vehicle_config': {'lidar': {'num_laser': 3}}}", "'lidar' has no option 'num_laser'"),
        ("config = {'use_render': True}", "needs a screen"),
        ("config = {'horizon': 5}", "with suite_metadrive.load.horizon"),
        ("config = {'map_config': {'lane_num': 3}}", "random_lane_num draws 'lane_num' anew"),
        ("first_test_scenario = 100", "scenario 100 would be both a train and a test scenario"),
    ],
)
def test_a_wrong_option_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        load("ppo_metadrive_state", f"suite_metadrive.load.{settings}")


def test_the_twin_refuses_an_option_that_it_cannot_follow():
    with pytest.raises(UserError, match="twin cannot follow MetaDrive's option 'use_lateral_reward'"):
        load("ppo_metadrive_twin", "suite_metadrive.load.config = {'use_lateral_reward': True}")


def test_options_shape_the_map_the_traffic_and_the_state():
    config = {
        "map_config": {"lane_num": 1, "lane_width": 4.0, "config": "S"},
        "random_agent_model": True,
        "traffic_mode": "respawn",
        "vehicle_config": {"lidar": {"num_lasers": 10}},
    }
    with metadrive.load("State", random_lane_num=False, config=config, extra_observations=["Objects"]) as env:
        assert "follows random_agent_model, traffic_mode, vehicle_config" in env.metadata["warnings"][0]
        observation, _ = env.reset(seed=0)
        assert observation in env.observation_space and observation["observation"].shape == (19 + 2 + 10,)
        (lane,) = env.simulator.agent.navigation.current_ref_lanes
        assert lane.width == 4 and len(env.simulator.current_map.blocks) == 2
        assert env.simulator.engine.traffic_manager.mode == "respawn"


def test_obstacles_show_in_the_picture_the_objects_and_the_video():
    settings = {"map": "SS", "traffic_density": 0, "config": {"accident_prob": 1}, "render_mode": "rgb_array"}
    with metadrive.load("BirdEye", extra_observations=["Objects"], **settings) as env:
        for seed in range(20):
            env.reset(seed=seed)
            if barriers := [each for each in env.mirror.slots if type(each).__name__ == "TrafficBarrier"]:
                break
        env.simulator.agent.set_position(np.subtract(barriers[0].position, (12, 0)))
        observation, *_ = env.step([0, 0])
        rows, columns = observation["bev"][2].nonzero()
        ahead = (abs(rows - (41.5 - 12 * 1.4)) < 2) & (abs(columns - 41.5) < 4)
        assert np.ptp(columns[ahead]) > np.ptp(rows[ahead])  # it lies across the lane
        assert observation["cars"][0, 0] == 1
        assert env.render()[240, 240 + 12 * 6].tolist() == [255, 140, 0]


@pytest.mark.parametrize(
    "lines",
    [
        ["import tests.own_metadrive", "create_environment.env_load_fn = @load_on_ramp"],
        [
            "create_environment.env_load_fn = @suite_metadrive.load_subclass",
            "create_environment.env_name = 'tests.own_metadrive:OnRampEnv'",
        ],
    ],
)
def test_a_users_subclass_trains_is_scored_and_is_rendered(tmp_path, lines):
    MetaDriveTask.release_engine()
    train(
        tmp_path, "ppo_metadrive_state", *BRIEFLY, "create_environment.num_parallel_environments = 1", *lines
    )
    assert metrics(tmp_path)[-1]["average_return"] == 12
    scores = framework.evaluate_policy(tmp_path, 1)
    assert (scores["mean_return"], scores["timeout_rate"], scores["mean_cost"]) == (12, 1, 0)
    assert scores["places"]["straight"]["failures"] == {"timeout": 1}
    play_run(Evaluation(tmp_path, 1), tmp_path / "drive.gif")
    assert Image.open(tmp_path / "drive.gif").n_frames >= 6
    with framework.make_environment(tmp_path) as env:
        assert env.reset(seed=2)[1]["scenario"] == 7 + 3 + 1000 + 2
        assert len(env.unwrapped.simulator.agent.navigation.current_ref_lanes) == 1
