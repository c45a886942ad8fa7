"""Scorecards and videos on the real driving simulators."""

import imageio_ffmpeg
import pytest

from envs import highway
from framework.core.errors import UserError
from framework.core.formatting import format_number
from framework.evaluation.request import Evaluation
from framework.run.saved_run import play_run, score_run
from tests.support import BRIEFLY, needs_metadrive, train

MEASURES = {"success_rate", "crash_rate", "off_road_rate", "timeout_rate"}
MEASURES |= {"mean_speed", "mean_route_completion", "mean_comfort"}
ONE = "create_environment.num_parallel_environments = 1"


@needs_metadrive
def test_metadrive(tmp_path):
    task = "suite_metadrive.load.map = 'S'", "suite_metadrive.load.horizon = 130"
    train(tmp_path, "ppo_metadrive_state", *BRIEFLY, *task, ONE)
    empty = ["suite_metadrive.load.traffic_density = 0"]
    scores = score_run(Evaluation(tmp_path, 1, gin_params=empty), with_baselines=True)
    assert set(scores["intervals"]) >= MEASURES
    baselines = scores["baselines"]
    braking = baselines["always steering 0.00, throttle -1.00"]
    assert (braking["timeout_rate"], braking["mean_length"]) == (1, 130)
    assert baselines["always steering 0.00, throttle 1.00"]["success_rate"] == 1
    for driver in ("IDM", "expert"):
        assert baselines[driver]["mean_speed"] > 5 and baselines[driver]["off_road_rate"] == 0

    # In traffic, and after other episodes, a seed is still the same episode.
    sampled = {"gin_params": ["suite_metadrive.load.horizon = 20"], "is_sampled": True}
    returns = score_run(Evaluation(tmp_path, 3, **sampled))["returns"]
    line, _ = play_run(Evaluation(tmp_path, 1, seed=2, **sampled), tmp_path / "drive.mp4")
    assert line == f"seed 2: return {format_number(returns[2])}, length 20, timeout"
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "drive.mp4")[0] == 21

    with pytest.raises(UserError, match="only 1,000 test scenarios"):
        score_run(Evaluation(tmp_path, 1001))


def test_highway(tmp_path):
    empty = "suite_highway.load.config = {'vehicles_count': 0, 'duration': 4}"
    train(tmp_path, "ppo_highway", *BRIEFLY, empty, ONE)
    scores = score_run(Evaluation(tmp_path, 2), with_baselines=True)
    assert set(scores["intervals"]) >= MEASURES
    idle, slower, idm = (scores["baselines"][name] for name in ("always IDLE", "always SLOWER", "IDM"))
    assert [idle[f"mean_{name}"] for name in ("speed", "comfort", "route_completion")] == [25, 1, 1]
    assert slower["mean_speed"] < 21 and slower["mean_comfort"] < 1
    assert idm["mean_speed"] > 26


@pytest.mark.parametrize("task", ["merge", "roundabout", "intersection", "racetrack", "two-way", "u-turn"])
def test_idm_takes_the_wheel_in_each_highway_task(task):
    def drive(env, action):
        env.reset(seed=1, options={"driver": "IDM"})
        return [env.step(action)[0].tolist() for _ in range(2)]

    env = highway.load(f"{task}-v0")
    space = env.action_space
    one, other = (space.low, space.high) if task == "racetrack" else (0, space.n - 1)
    assert drive(env, one) == drive(env, other)
    assert env.simulator.vehicle.on_road
