"""The command lines, as real processes, from a user's own folder."""

import json
import os
import pty
import re
import subprocess

import pytest

from tests.support import BRIEFLY, command, metrics, run

USER_MODULE = """
import gin, gymnasium, torch
from gymnasium.envs.classic_control import CartPoleEnv

print("a chatty module")
gymnasium.register("Mine-v0", CartPoleEnv, max_episode_steps=20)

@gin.configurable
class MyEncoder(torch.nn.Linear):
    def __init__(self, space, width: int = 4):
        super().__init__(space.shape[0], width)

@gin.configurable
def my_optimizer(parameters, rate: float = 0.1):
    return torch.optim.RMSprop(parameters, rate)
"""
USER_CONF = """
include 'ppo_cartpole.gin'
import mine
create_environment.env_name = 'mine:Mine-v0'
create_environment.num_workers = 2
PPOAlgorithm.encoding_network_ctor = @MyEncoder
PPOAlgorithm.optimizer = @my_optimizer
MyEncoder.width = 9
my_optimizer.rate = 0.01
"""


def test_a_users_own_parts_train_resume_and_evaluate(tmp_path):
    (tmp_path / "mine.py").write_text(USER_MODULE)
    (tmp_path / "my [b]conf.gin").write_text(USER_CONF)
    for count in (2, 3):
        gin_params = [*BRIEFLY, f"TrainerConfig.num_iterations = {count}"]
        result = run("train", "--conf", "my [b]conf.gin", gin_params=gin_params, cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
    (root_dir,) = (tmp_path / "runs").iterdir()
    assert "Going on from the checkpoint of iteration 2" in result.stdout
    assert f"runs/{root_dir.name}" in result.stdout and root_dir.name.startswith("my [b]conf-")
    assert len(metrics(root_dir)) == 3
    assert "\x1b" not in result.stdout + (root_dir / "train.log").read_text()

    scores = json.loads(
        run("evaluate", "--root_dir", root_dir, "--num_episodes", 3, "--json", cwd=tmp_path).stdout
    )
    assert (scores["episodes"], len(scores["returns"])) == (3, 3)
    assert scores["mean_return"] == scores["mean_length"] <= 20


def test_a_dry_run_prints_the_settings_and_writes_nothing(tmp_path):
    result = run("train", "--conf", "confs/ppo_cartpole.gin", "--dry_run", cwd=tmp_path)
    assert result.returncode == 0
    assert "TrainerConfig.num_env_steps = 100000\n" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_mistake_exits_with_2_and_one_line(tmp_path):
    result = run("train", "--conf", "confs/ppo_cartpole.gin", gin_params=["Adam.lrr = 1"], cwd=tmp_path)
    assert result.returncode == 2
    assert (
        result.stderr
        == "error: --gin_param 'Adam.lrr = 1': Adam has no parameter 'lrr'. Did you mean 'lr'?\n"
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--conf", "confs/ppg_cartpole.gin"], "give one --conf"),
        (["--root_dir", ""], "the path is empty"),
        (["--root_dir=~/taken", "--dry_run"], "taken is no run folder"),
    ],
)
def test_slips_in_flags_are_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "taken/checkpoints").mkdir(parents=True)
    result = run("train", "--conf", "confs/ppo_cartpole.gin", *flags, cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr


def test_a_folder_that_shadows_ours_is_named(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/__init__.py").touch()
    result = run("train", "--conf", "confs/ppo_cartpole.gin", cwd=tmp_path)
    assert result.returncode == 2
    assert f"{tmp_path / 'envs'} hides" in result.stderr


def test_a_terminal_gets_live_progress(tmp_path):
    ours, theirs = pty.openpty()
    line = command("train", "--conf", "confs/ppo_cartpole.gin", "--root_dir", tmp_path)
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "120", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(line, stdout=theirs, stderr=theirs, env=environ) as trainer:
        os.close(theirs)
        screen = b""
        while len(re.findall(rb"time left (over )?\d", screen)) < 2:
            screen += os.read(ours, 4096)
        trainer.terminate()
    os.close(ours)
    assert all(part in screen for part in (b"\x1b[2K", b"steps/s", b"return", b"memory", b"iteration"))
    assert trainer.returncode == 143
