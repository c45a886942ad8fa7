"""Losing the screen never stops or harms a run."""

import errno
import importlib
import io
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

import framework
from framework.core.console import guarded_screen
from framework.core.errors import Interrupted
from framework.run.signals import StopSignals
from tests.support import BRIEFLY, ROOT, command, metrics, train


class Gone(io.StringIO):
    def write(self, text):
        raise OSError(errno.EIO, "Input/output error")


def test_a_program_trains_with_no_screen_and_gets_its_streams_back(tmp_path, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, Gone())
    framework.train_policy("ppo_cartpole.gin", dry_run=True)
    framework.train_policy("ppo_cartpole.gin", tmp_path, BRIEFLY)
    assert framework.load_policy(tmp_path).env_steps == metrics(tmp_path)[1]["env_steps"]
    assert isinstance(sys.stdout, Gone)


def test_a_screen_that_lacks_a_character_shows_the_rest(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    with guarded_screen():
        print("8 × CartPole", flush=True)
    assert shown.getvalue() == b"8 ? CartPole\n"


def test_a_closed_pipe_stops_no_training(tmp_path):
    line = command("train", "--conf", "ppo_cartpole.gin", "--root_dir", tmp_path, gin_params=BRIEFLY)
    trainer = subprocess.Popen(line, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    trainer.stdout.close()
    assert (trainer.stderr.read(), trainer.wait(), len(metrics(tmp_path))) == (b"", 0, 2)


def test_a_closed_terminal_takes_a_checkpoint(tmp_path):
    endless = *BRIEFLY, "TrainerConfig.num_iterations = 1e5", "TrainerConfig.num_env_steps = None"
    line = command("train", "--conf", "ppo_cartpole.gin", "--root_dir", tmp_path, gin_params=endless)
    ours, theirs = pty.openpty()
    trainer = subprocess.Popen(
        line,
        cwd=ROOT,
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    while not (tmp_path / "metrics.jsonl").exists():
        assert trainer.poll() is None
        time.sleep(0.01)
    os.close(ours), os.close(theirs)
    for _ in range(2):  # from the kernel and from the shell
        trainer.send_signal(signal.SIGHUP)
    assert trainer.wait(60) == 128 + signal.SIGHUP
    assert framework.load_policy(tmp_path).env_steps == metrics(tmp_path)[-1]["env_steps"]


def test_under_nohup_a_hangup_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with StopSignals():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("name", "flags", "slow_part"),
    [
        ("export", [], "framework.evaluation.exporting._convert"),
        ("play", ["--record_file", "drive.gif"], "framework.run.saved_run.play_policy"),
    ],
)
def test_sigterm_leaves_no_partial_file(tmp_path, monkeypatch, name, flags, slow_part):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--root_dir", ".", *flags])
    monkeypatch.setattr(slow_part, lambda *arguments: signal.raise_signal(signal.SIGTERM))
    module = importlib.import_module(f"framework.{name}")
    monkeypatch.setattr(module, "only_output", io.StringIO, raising=False)
    with pytest.raises(Interrupted):
        module.main()
    assert not list(tmp_path.glob(".partial*"))
