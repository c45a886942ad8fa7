import sys

import gin
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from highway_env.envs.highway_env import HighwayEnvFast

from envs import envpool, highway
from envs.highway.tasks import TWINNED_TASKS
from framework.collect.batched import SimulatorBatch
from framework.core.errors import RunError, UserError
from framework.core.spaces import Spaces
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from tests.support import BRIEFLY, collect, load, metrics, needs_envpool, train

FASTER, SLOWER = 3, 4
SMALL = "create_environment.num_parallel_environments = 4"


def started(env, name, size):
    (simulator := env.metadata["batched_simulator"]()).start(size, 1, lambda *progress: None)
    return SimulatorBatch(simulator, name, Spaces(env.observation_space, env.action_space), size)


def test_without_the_extra_the_conf_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(UserError, match=r'pip install "\.\[envpool\]"'):
        load("ppo_highway_fast")


@needs_envpool
def test_no_transition_spans_a_reset():
    short = "suite_highway.load.config = {'vehicles_count': 0, 'duration': 3}"
    rollout = collect(load("ppo_highway_fast", SMALL, short), 9)
    assert rollout.truncated.T.tolist() == [[False, False, True] * 3] * 4
    assert not rollout.terminated.any() and rollout.reward.min() > 0.6
    before, after = (
        rollout.frames.read(i)["observation"][:, 0, 1]
        for i in (rollout.frame_index, rollout.next_frame_index)
    )
    assert ((after > before) | (after == 1)).all() and (before[::12] < 1).all()  # the ego's x, clipped at 1


@needs_envpool
def test_a_crash_in_the_last_step_is_terminal():
    dense = "suite_highway.load.config = {'vehicles_density': 3, 'duration': 1}"
    environments = load("ppo_highway_fast", dense).environments
    with environments.for_training() as envs:
        envs.reset(range(environments.size))
        episodes = envs.step(np.full(environments.size, FASTER), range(environments.size))
        crashed = [episode.metrics["crash"] for episode in episodes]
        assert envs.buffers.terminated.tolist() == crashed and len(set(crashed)) == 2


@needs_envpool
def test_the_pool_and_highway_env_pay_alike_under_changed_options():
    config = {
        "vehicles_count": 0,
        "initial_lane_id": 1,
        "lanes_count": 5,
        "duration": 6,
        "high_speed_reward": 1,
    }
    config |= {"reward_speed_range": [10, 35], "policy_frequency": 2, "simulation_frequency": 6}
    environments = load("ppo_highway_fast", SMALL, f"suite_highway.load.config = {config}").environments
    env = highway.load("highway-fast-v0", {"vehicles_count": 8}, config=config)
    env.reset(seed=0)
    with environments.for_training() as envs:
        envs.reset(range(4))
        for action in [FASTER, 2, 1, SLOWER, 0, SLOWER] * 2:
            episodes = envs.step(np.full(4, action), range(4))
            observation, reward, _, truncated, info = env.step(action)
            assert (envs.buffers.reward[0], envs.buffers.truncated[0]) == (pytest.approx(reward), truncated)
            assert envs.buffers.stepped["observation"][0, :, 2:] == pytest.approx(
                observation[:, 2:], abs=1e-6
            )
    shared = {
        name: info["episode_metrics"][name] for name in ("success", "crash", "off_road", "timeout", "speed")
    }
    assert episodes[0].length == 12 and episodes[0].metrics == pytest.approx(shared)


@needs_envpool
@pytest.mark.parametrize("name", TWINNED_TASKS)
def test_each_twin_has_many_scenes_and_pays_an_idle_car_as_highway_env_does_or_is_refused(name):
    gin.bind_parameter("suite_highway.load.config", {"vehicles_count": 4} if "highway" in name else {})
    env = envpool.load(name)
    if name not in pytest.importorskip("envpool").list_all_envs():
        with pytest.raises(UserError, match="has no task"):
            env.metadata["batched_simulator"]()
        return
    if not name.startswith(("highway", "merge")):
        with pytest.raises(UserError, match="ignores the seed"):
            env.metadata["batched_simulator"]()
        return
    (batch := started(env, name, 60)).reset(range(60))
    assert len(np.unique(batch.buffers.started["observation"], axis=0)) > 50

    # Over two decisions, before traffic has much of a say.
    idle = np.zeros(env.action_space.shape) if env.action_space.shape else 1
    ours, theirs = np.zeros(60), []
    for _ in range(2):
        batch.step(np.array([idle] * 60, env.action_space.dtype), range(60))
        ours += batch.buffers.reward
    for seed in range(3):
        env.reset(seed=seed)
        theirs.append(sum(env.step(idle)[1] for _ in range(2)))
    assert batch.buffers.stepped["observation"][0] in env.observation_space
    assert ours.max() == pytest.approx(max(theirs), abs=0.15)


@needs_envpool
def test_threads_change_nothing_and_evaluation_is_on_highway_env(tmp_path, monkeypatch):
    for threads in (2, 0):
        train(
            tmp_path / str(threads),
            "ppo_highway_fast",
            *BRIEFLY,
            SMALL,
            f"create_environment.num_workers = {threads}",
        )
    assert metrics(tmp_path / "2")[-1]["loss/total"] == metrics(tmp_path / "0")[-1]["loss/total"]
    monkeypatch.setitem(sys.modules, "envpool", None)
    monkeypatch.setattr(HighwayEnvFast, "_reward", lambda self, action: 100)
    scores = score_run(Evaluation(tmp_path / "0", 1))
    assert scores["mean_return"] == 100 * scores["mean_length"] and "crash_rate" in scores


@needs_envpool
@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["Pong-v5", "CartPole-v1", "Pendulum-v1"])
def test_other_tasks_pass_the_checker(name):
    check_env(envpool.load(name), skip_render_check=True)


@needs_envpool
def test_atari_is_scored_and_its_frames_are_kept_once(tmp_path):
    short = "suite_envpool.load.options = {'max_episode_steps': 100}"
    replay = train(tmp_path, "dqn_atari", SMALL, short, "TrainerConfig.num_iterations = 4").algorithm.replay
    planes = replay.state_dict()["frames"]["columns"]["observation"]["lengths"]
    assert len(replay) == 512 and len(planes) <= 512 + 8
    assert score_run(Evaluation(tmp_path, 2))["mean_length"] == 100


@needs_envpool
def test_evaluation_adds_no_limit_to_a_tasks_own():
    assert envpool.load("Pong-v5").metadata["has_time_limit"]


@needs_envpool
def test_an_empty_mask_in_a_pool_names_the_task():
    env = envpool.load("Maze-v0")
    batch = started(env, "Maze-v0", 2)
    batch.reset([0, 1])
    step = batch.simulator._pool.step

    def step_into_a_dead_end(actions):
        observation, *rest = step(actions)
        return {**observation, "action_mask": observation["action_mask"] * [[1], [0]]}, *rest

    batch.simulator._pool.step = step_into_a_dead_end
    with pytest.raises(RunError, match=r"environment 1 \(Maze-v0\) allows no action after 1 steps"):
        batch.step(np.zeros(2), [2, 3])


@needs_envpool
@pytest.mark.parametrize(
    ("conf", "gin_param", "message"),
    [
        ("ppo_highway_fast", "suite_highway.load.mask_actions = True", "has no action masks"),
        ("ppo_highway_fast", "suite_highway.load.reward_terms = [@KeepRightCost()]", "has no reward terms"),
        ("ppo_highway_fast", "suite_highway.load.observation = {'absolute': True}", "cannot run"),
        ("ppo_highway_fast", "suite_highway.load.config = {'duration': 2.5}", "only whole numbers"),
        ("ppo_highway_fast", "suite_envpool.load.options = {'duration': 2}", "to suite_highway.load"),
        ("ppo_highway_fast", "create_environment.env_name = 'HighwayFast-v0'", "mean 'highway-fast-v0'"),
        ("dqn_atari", "create_environment.env_name = 'Pong'", "Did you mean 'Pong-v5'"),
        ("dqn_atari", "suite_envpool.load.options = {'frameskip': 2}", "Did you mean 'frame_skip'"),
        ("dqn_atari", "suite_envpool.load.options = {'frame_skip': '2'}", "like its default, 4"),
        ("dqn_atari", "suite_envpool.load.options = {'mode': 99}", "cannot build Pong-v5"),
        ("dqn_atari", "suite_envpool.load.options = {'reward_clip': True}", "@RewardClipping"),
        ("dqn_atari", "suite_highway.load.policy_frequency = 5", "is no driving task"),
    ],
)
def test_what_a_pool_cannot_do_is_refused(conf, gin_param, message):
    with pytest.raises(UserError, match=f"--gin_param.*{message}"):
        load(conf, gin_param)
