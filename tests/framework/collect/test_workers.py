import os
import signal
import subprocess
import time

import psutil
import pytest

from framework.core.errors import RunError
from tests.support import BRIEFLY, ROOT, collect, command, load, probe, run

TWO_WORKERS = "create_environment.num_parallel_environments = 2", "create_environment.num_workers = 2"


def live_workers(trainer):
    """The forkserver's children."""
    return [worker for child in trainer.children() for worker in child.children() if is_alive(worker)]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_workers_see_the_conf_and_use_one_thread():
    option = "import tests.probes", "ANSWER = 42", "Witness.option = %ANSWER"
    scoped_suite = "create_environment.env_load_fn = @scope/suite_gym.load"
    rollout = collect(load("ppo_cartpole", *probe("Witness"), *option, scoped_suite, *TWO_WORKERS), 1)
    options, threads, pids = rollout.frames.read(rollout.frame_index)["observation"].T.tolist()
    assert (options, threads) == ([42, 42], [1, 1])
    assert len({*pids, os.getpid()}) == 3


def test_workers_know_configurables_that_no_import_of_the_conf_brings(tmp_path):
    attention = (
        "PPOAlgorithm.encoding_network_ctor = @EgoAttentionEncoder",
        "EgoAttentionEncoder.num_heads = 1",
    )
    settings = *probe("AnySpaces", observation="matrix"), *attention, *TWO_WORKERS, *BRIEFLY
    # In a process of its own, whose forkserver no other test has started.
    result = run("train", "--conf", "ppo_cartpole.gin", "--root_dir", tmp_path, gin_params=settings)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("fault", "num_workers", "message"),
    [
        ("raise", 0, r"(?s)failed at step 7 of the episode with seed \d+.*probes.py.*the wheel came off"),
        ("raise", 2, r"(?s)failed at step 7 of the episode with seed \d+.*probes.py.*the wheel came off"),
        ("shape", 2, r"has shape \(3,\), but its space has shape \(1,\)"),
        ("exit", 2, r"the worker of environment \d ended with exit code 3"),
        ("sleep", 2, r"no answer for 3 seconds.*create_environment.timeout_seconds"),
    ],
)
def test_a_fault_is_explained_and_leaves_no_worker(fault, num_workers, message):
    placement = (
        *TWO_WORKERS,
        f"create_environment.num_workers = {num_workers}",
        "create_environment.timeout_seconds = 3",
    )
    with pytest.raises(RunError, match=message):
        collect(load("ppo_cartpole", *probe("Faulty", fault=fault), *placement))
    assert live_workers(psutil.Process()) == []


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_outlives_a_trainer_whose_workers_hang(tmp_path, stop, status):
    gin_params = [*probe("Faulty", fault="sleep"), *TWO_WORKERS]
    line = command("train", "--conf", "confs/ppo_cartpole.gin", "--root_dir", tmp_path, gin_params=gin_params)
    with psutil.Popen(
        line, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as trainer:
        wait_until(lambda: len(live_workers(trainer)) == 2)
        time.sleep(1)  # they reach step 7
        family = trainer.children(recursive=True)
        trainer.send_signal(stop)
        assert "Traceback" not in trainer.communicate(timeout=30)[1]
        assert trainer.returncode == status
    wait_until(lambda: not any(map(is_alive, family)), seconds=30)
