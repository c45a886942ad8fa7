"""A user's subclass is scored by what it does, in both driving suites."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from highway_env.envs.highway_env import HighwayEnvFast
from pytest import approx

from envs import highway, metadrive
from envs.driving import OTHER_ENDING, OUTCOMES
from framework.collect.factory import call_loader
from framework.core.errors import UserError
from tests.support import load, needs_metadrive, run

EMPTY = {"map": "S", "traffic_density": 0}
VERDICTS = [
    ({}, OTHER_ENDING),
    ({"is_success": False}, OTHER_ENDING),
    ({"is_success": True}, "success"),
    ({"episode_metrics": {"success": True, "gap": 2.5}}, "success"),
]


def ending(env, action):
    with env:
        env.reset(seed=0)
        while "episode_metrics" not in (info := env.step(action)[4]):
            pass
    return info["episode_metrics"]


def assert_ends_as(metrics, info, expected):
    assert [name for name in (*OUTCOMES, OTHER_ENDING) if metrics.get(name)] == [expected]
    assert info.get("episode_metrics", {}).items() <= metrics.items()


def own_highway(**members):
    gymnasium.registry.pop("Own-v0", None)
    gymnasium.register("Own-v0", type("Own", (HighwayEnvFast,), members))
    return highway.load("highway_env:Own-v0", config={"vehicles_count": 0, "duration": 3})


def own_metadrive(monkeypatch, config=(), **members):
    from metadrive import MetaDriveEnv

    monkeypatch.setattr(sys.modules["envs.driving"], "Own", type("Own", (MetaDriveEnv,), members), False)
    return metadrive.load_subclass("envs.driving:Own", EMPTY | dict(config))


@pytest.mark.parametrize(("info", "expected"), VERDICTS)
def test_a_highway_subclass_says_how_its_own_ending_counts(info, expected):
    env = own_highway(
        _is_terminated=lambda self: True, _info=lambda self, *_, **__: dict(info) if self.steps else {}
    )
    assert_ends_as(ending(env, 1), info, expected)


@needs_metadrive
@pytest.mark.parametrize(("info", "expected"), VERDICTS)
def test_a_metadrive_subclass_says_how_its_own_ending_counts(monkeypatch, info, expected):
    from metadrive import MetaDriveEnv

    env = own_metadrive(
        monkeypatch,
        done_function=lambda self, name: (True, MetaDriveEnv.done_function(self, name)[1]),
        step=lambda self, action: (*MetaDriveEnv.step(self, action)[:4], dict(info)),
    )
    assert_ends_as(ending(env, [0, 1]), info, expected)


def test_a_highway_subclass_that_simulates_by_itself_has_the_rides_true_distance():
    def simulate(self, action=None):
        for _ in range(5):
            self.road.step(1 / 5)

    ending(env := own_highway(_simulate=simulate), 1)
    assert env._ride.distance_m == approx(3 * 25)


def test_a_highway_subclass_own_picture_shows_its_layout():
    def define_spaces(self):
        HighwayEnvFast.define_spaces(self)
        self.observation_space = Box(0, 255, (32, 32, 3), np.uint8)

    assert own_highway(define_spaces=define_spaces).metadata["image_layout"] is None
    assert highway.load("racetrack-v0").metadata["image_layout"] == "CHW"


@needs_metadrive
def test_a_metadrive_subclass_has_its_own_step_length(monkeypatch):
    ending(env := own_metadrive(monkeypatch, {"decision_repeat": 10, "horizon": 10}), [0, 1])
    assert env.metadata["render_fps"] == 5
    assert env._ride.distance_m == approx(env._speed_sum * 0.2, 0.01) and env._ride.distance_m > 2


@needs_metadrive
def test_metadrives_top_down_picture_gets_convolutions():
    lines = (
        "create_environment.env_load_fn = @suite_metadrive.load_subclass",
        "create_environment.env_name = 'metadrive:TopDownMetaDrive'",
    )
    algorithm = load("ppo_cartpole", "import envs.metadrive", *lines).algorithm
    assert next(algorithm.network.encoder.image_encoders[0].parameters()).shape[1] == 5


@needs_metadrive
def test_a_reset_that_takes_options_and_drops_the_seed_still_gets_a_test_scenario():
    from metadrive import MetaDriveEnv

    class Road(MetaDriveEnv):
        def reset(self, seed=None, options=None):
            return super().reset()

    metadrive.env.MetaDriveTask.release_engine()
    with call_loader(lambda name: Road(EMPTY | {"num_scenarios": 10}), "") as env:
        env.reset(seed=3, options={"split": "test"})
        assert env.simulator.current_seed == 10 + 1000 + 3


@needs_metadrive
def test_a_loader_may_be_named_load_and_may_start_an_engine_without_a_download(tmp_path):
    (tmp_path / "own.py").write_text(
        "import gin\nfrom metadrive import MetaDriveEnv\n"
        "from metadrive.engine.base_engine import BaseEngine\n"
        "BaseEngine.try_pull_asset = staticmethod(lambda: exit('it would download'))\n"
        "@gin.configurable\ndef load(env_name):\n"
        "    (tried := MetaDriveEnv({'map': 'S'})).reset()\n    tried.close()\n    return MetaDriveEnv()\n"
    )
    lines = "import own", "create_environment.env_load_fn = @load"
    (tmp_path / "own.gin").write_text(
        "\n".join(
            [
                "include 'common/ppo.gin'",
                *lines,
                "GAMMA = 0.9",
                "create_environment.env_name = 'x'",
                "TrainerConfig.num_iterations = 1",
            ]
        )
    )
    result = run("train", "--conf", "own.gin", "--dry_run", cwd=tmp_path)
    assert result.returncode == 0 and "env_load_fn = @own.load" in result.stdout, result.stderr


@needs_metadrive
@pytest.mark.parametrize("place", ["vehicle_config", "agent_configs"])
def test_a_starting_lane_is_followed_or_refused(place):
    def config(lane):
        options = {"spawn_lane_index": (">", ">>", lane)}
        return {place: options if place == "vehicle_config" else {"default_agent": options}}

    with metadrive.load("State", **EMPTY, config=config(1)) as env:
        assert {env.reset(seed=seed) and env.simulator.agent.lane_index[2] for seed in range(4)} == {1}
    with pytest.raises(UserError, match="a lane that every map has"):
        metadrive.load("State", **EMPTY, config=config(2))


@pytest.mark.parametrize("suite", ["highway", pytest.param("metadrive", marks=needs_metadrive)])
def test_a_nan_action_is_refused(suite):
    with highway.load("parking-v0") if suite == "highway" else metadrive.load("State", **EMPTY) as env:
        env.reset(seed=0)
        with pytest.raises(UserError, match="holds NaN"):
            env.step([np.nan, 0])


def test_a_car_that_is_nearest_to_the_exit_but_off_the_road_has_failed():
    settings = {"action": {"type": "ContinuousAction"}, "observation": {"type": "LidarObservation"}}
    env = highway.load("exit-v0", config={"vehicles_count": 0}, **settings)
    env.reset(seed=0)
    steering = iter([0.05] * 5)
    while "episode_metrics" not in (info := env.step(np.array([0.3, next(steering, 0)]))[4]):
        pass
    assert info["is_success"] and info["episode_metrics"]["off_road"]
