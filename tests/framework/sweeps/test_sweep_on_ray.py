"""A sweep on a real Ray instance, on loopback."""

import importlib.util
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import ROOT, command, outcome, run, train

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is an optional extra")

CONF = """
include 'ppo_cartpole.gin'
TrainerConfig.num_iterations = 20
TrainerConfig.num_updates_per_train_iter = 2
Sweep.grid = {'GAMMA': [0.9, 0.99]}
Sweep.seeds = 1
"""


@pytest.fixture(autouse=True)
def on_loopback_alone(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


@pytest.fixture
def head():
    line = [sys.executable, "-m", "tests.ray_head"]
    with psutil.Popen(line, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def descendant_of(head, words_in_command):
    """Ray's helpers come and go. `process_iter` passes over those that end as it looks."""
    family = {each.pid for each in head.children(recursive=True)}
    return next(
        each
        for each in psutil.process_iter(["cmdline"])
        if each.pid in family and words_in_command in str(each.info["cmdline"])
    )


def test_a_sweep_survives_a_killed_trial_and_a_killed_ray_worker(tmp_path, head):
    address = head.stdout.readline().strip()
    assert address.startswith("127.0.0.1:")
    (tmp_path / "sweep.gin").write_text(CONF)
    line = command("sweep", "--conf", "sweep.gin", "--root_dir", "runs", "--ray_address", address)
    with subprocess.Popen(
        line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as sweep:
        victims = {"GAMMA=0.9,": lambda trial: trial, "GAMMA=0.99,": psutil.Process.parent}
        while victims:
            assert sweep.poll() is None, sweep.communicate()
            for name in [name for name in victims if list(tmp_path.glob(f"runs/{name}*/checkpoints/*.pt"))]:
                victims.pop(name)(descendant_of(head, name)).kill()
            time.sleep(0.01)
        output, errors = sweep.communicate(timeout=300)
    assert sweep.returncode == 0 and errors.count("lost its process") == 2 and "best.gin" in output
    for number, folder in enumerate(tmp_path.glob("runs/GAMMA*")):
        train(tmp_path / f"straight-{number}", folder / "config")
        assert "Going on from" in (folder / "train.log").read_text()
        assert outcome(folder) == outcome(tmp_path / f"straight-{number}")


def test_a_stopped_sweep_lets_its_trials_save(tmp_path, head):
    endless = "TrainerConfig.num_env_steps = 1e9", "TrainerConfig.num_iterations = 0", "Sweep.grid = {}"
    (tmp_path / "sweep.gin").write_text(CONF)
    address = head.stdout.readline().strip()
    line = command("sweep", "--conf", "sweep.gin", "--ray_address", address, gin_params=endless)
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL) as sweep:
        while not list(tmp_path.glob("runs/*/*/metrics.jsonl")):
            assert sweep.poll() is None
            time.sleep(0.05)
        sweep.terminate()
    assert sweep.returncode == 143 and list(tmp_path.glob("runs/*/*/checkpoints/recent-*.pt"))


def test_it_never_starts_an_instance_of_its_own(tmp_path):
    result = run("sweep", "--conf", "confs/sweep_cartpole.gin", "--ray_address", "local", cwd=tmp_path)
    assert result.returncode == 2 and "there is no Ray cluster at 'local'" in result.stderr
