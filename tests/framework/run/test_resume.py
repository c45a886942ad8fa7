"""A run that is stopped and continued equals one that never stopped."""

import os
import signal
import subprocess
import time

import pytest
import torch

from framework import load_policy
from framework.collect import journal
from framework.collect.collector import Collector
from framework.core.errors import Interrupted, UserError
from tests.support import (
    BRIEFLY,
    ROOT,
    command,
    events,
    load,
    metrics,
    needs_envpool,
    needs_metadrive,
    outcome,
    probe,
    train,
)

EVERYTHING = (
    *BRIEFLY,
    "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @FrameStacker, @RewardNormalizer]",
    "TrainerConfig.num_checkpoints = 20",
)
ALGORITHMS = {
    "dqn_cartpole": (
        "Replay.prioritized = True",
        "Replay.capacity_transitions = 500",
        "DQNAlgorithm.initial_collect_env_steps = 100",
    ),
    "ppo_pendulum": (),
    "ppg_cartpole": ("PPGAuxOptions.interval = 7",),
}


def iterations(count):
    return f"TrainerConfig.num_iterations = {count}"


def tensorboard_steps(root_dir):
    logged = events(root_dir / "train")
    return {tag: [each.step for each in logged.Scalars(tag)] for tag in logged.Tags()["scalars"]}


def straight_and_resumed(folder, conf, *settings, stop=2, end=4):
    train(folder / "straight", conf, *settings, iterations(end))
    for count in (stop, end):
        train(folder / "resumed", conf, *settings, iterations(count))
    return outcome(folder / "straight"), outcome(folder / "resumed")


@pytest.mark.parametrize("conf", ALGORITHMS)
def test_a_killed_process_ends_with_the_same_weights_and_logs(tmp_path, conf):
    settings, killed = (*EVERYTHING, *ALGORITHMS[conf], iterations(60)), tmp_path / "killed"
    line = command("train", "--conf", f"{conf}.gin", "--root_dir", killed, gin_params=settings)
    with subprocess.Popen(line, cwd=ROOT, stdout=subprocess.DEVNULL) as trainer:
        while not (killed / "checkpoints/milestone-000018.pt").exists():
            assert trainer.poll() is None
            time.sleep(0.002)
        trainer.kill()
    assert len(metrics(killed)) < 60
    train(killed, conf, *settings)
    train(tmp_path / "straight", conf, *settings)
    assert outcome(killed) == outcome(tmp_path / "straight")
    assert tensorboard_steps(killed) == tensorboard_steps(tmp_path / "straight")


def test_sac_with_hindsight_resumes_exactly(tmp_path):
    replay = (
        "Replay.hindsight = @Hindsight()",
        "Replay.prioritized = True",
        "Replay.capacity_transitions = 200",
    )
    settings = *EVERYTHING, *probe("Reach"), *replay, "SACAlgorithm.initial_collect_env_steps = 0"
    straight, resumed = straight_and_resumed(tmp_path, "sac_pendulum", *settings, stop=3, end=6)
    assert straight == resumed


def test_tensorboard_forgets_the_iterations_that_are_redone(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, iterations(4), "TrainerConfig.num_checkpoints = 2")
    expected = tensorboard_steps(tmp_path)
    (tmp_path / "checkpoints/milestone-000004.pt").unlink()
    train(tmp_path, "ppo_cartpole", *BRIEFLY, iterations(4), "TrainerConfig.num_checkpoints = 2")
    assert tensorboard_steps(tmp_path) == expected
    assert expected["Metrics_vs_EnvironmentSteps/EnvironmentSteps"] == [80, 160, 240, 320]


def test_a_signal_in_the_middle_of_a_rollout_saves_the_boundary_before_it(tmp_path, monkeypatch):
    settings = *EVERYTHING, iterations(6), "TrainerConfig.num_checkpoints = 1"
    train(tmp_path / "straight", "ppo_cartpole", *settings)
    step = Collector._advance

    def signalled_step(self, explore):
        if self._num_steps == 3 * 8 + 5:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, explore)

    monkeypatch.setattr(Collector, "_advance", signalled_step)
    with pytest.raises(Interrupted):
        train(tmp_path / "stopped", "ppo_cartpole", *settings)
    train(tmp_path / "stopped", "ppo_cartpole", *settings, "create_environment.num_workers = 3")
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "straight")


@needs_metadrive
def test_metadrive_resumes_exactly(tmp_path, capsys):
    task = "suite_metadrive.load.map = 'SC'", "suite_metadrive.load.horizon = 30"
    small = "create_environment.num_parallel_environments = 2", "TrainerConfig.unroll_length = 20"
    straight, resumed = straight_and_resumed(tmp_path, "ppo_metadrive_state", *BRIEFLY, *task, *small, end=3)
    assert straight == resumed and "rebuilt" not in capsys.readouterr().err


def test_highway_env_resumes_exactly(tmp_path, capsys):
    small = (
        "create_environment.num_parallel_environments = 2",
        "suite_highway.load.config = {'vehicles_count': 5}",
    )
    fast = "create_environment.env_name = 'highway-fast-v0'"
    straight, resumed = straight_and_resumed(tmp_path, "ppo_highway", *BRIEFLY, *small, fast)
    assert straight == resumed and "rebuilt" not in capsys.readouterr().err


@pytest.mark.parametrize("is_too_long", [False, True])
def test_an_episode_that_cannot_be_rebuilt_is_truncated_and_said_to_be(
    tmp_path, capsys, monkeypatch, is_too_long
):
    monkeypatch.setattr(journal, "MAX_REBUILT_STEPS", 3 if is_too_long else 100)
    settings = *BRIEFLY, *probe("Flaky", is_forgetful=not is_too_long), "TrainerConfig.unroll_length = 4"
    train(tmp_path, "dqn_cartpole", *settings, iterations(1))
    replay = train(tmp_path, "dqn_cartpole", *settings).algorithm.replay.state_dict()["columns"]
    assert "10 of 10 episodes in flight could not be rebuilt" in capsys.readouterr().err
    assert replay["ended"].view(8, 10).all(1).tolist() == [False] * 3 + [True] + [False] * 4
    assert not replay["terminated"].any()


@needs_envpool
def test_a_pool_says_that_it_starts_new_episodes(tmp_path, capsys):
    for count in (1, 2):
        train(tmp_path, "ppo_highway_fast", *BRIEFLY, iterations(count))
    assert capsys.readouterr().err.count("the simulator cannot rebuild") == 1


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys, damage):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, iterations(3))
    expected, path = outcome(tmp_path), tmp_path / "checkpoints/milestone-000003.pt"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"cut": content[:-100], "flipped": content, "empty": b""}[damage])
    (tmp_path / "checkpoints/.recent-000009.pt.partial").touch()
    train(tmp_path, "ppo_cartpole", *BRIEFLY, iterations(3))
    assert "The run goes back to milestone-000002.pt" in capsys.readouterr().err
    assert outcome(tmp_path) == expected
    assert not list(tmp_path.rglob("*.partial"))


def test_a_newer_checkpoint_is_refused_and_not_taken_for_damaged(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    torch.save({"format_version": 99}, tmp_path / "checkpoints/milestone-000002.pt")
    with pytest.raises(UserError, match="format version 99"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY, iterations(3))


def test_a_new_run_starts_from_anothers_weights_once(tmp_path):
    train(tmp_path / "first", "dqn_cartpole", *BRIEFLY, "DQNAlgorithm.initial_collect_env_steps = 0")
    weights = load_policy(tmp_path / "first").algorithm.network.state_dict()
    settings = (
        *BRIEFLY,
        f"TrainerConfig.initial_policy = '{tmp_path / 'first'}'",
        "TrainerConfig.random_seed = 1",
    )
    second = train(tmp_path / "second", "dqn_cartpole", *settings).algorithm  # it has not begun to learn
    for network in (second.network, second.target.network):
        torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    with pytest.raises(UserError, match="does not fit this run"):
        train(tmp_path / "third", "ppo_cartpole", *settings)
    (tmp_path / "first/policy.pt").unlink()
    train(tmp_path / "second", "dqn_cartpole", *settings, iterations(3))
    assert load(tmp_path / "second/config").config.initial_policy == str(tmp_path / "first")
