"""One run in two real processes under torchrun, on loopback."""

import os
import pickle
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

from framework.core.errors import UserError
from tests import given_update
from tests.support import BRIEFLY, ROOT, collect, command, examples_on, load, metrics, outcome, probe, train
from tests.worlds import world

LEARNING = (
    "TrainerConfig.num_env_steps = 15_000",
    "TrainerConfig.num_updates_per_train_iter = 5",
    "TrainerConfig.evaluate = True",
    "TrainerConfig.num_eval_episodes = 5",
)


def torchrun(*arguments, cwd=ROOT):
    line = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    line += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1", *map(str, arguments)]
    environ = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return psutil.Popen(
        line, cwd=cwd, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def start(root_dir, conf, *gin_params):
    return torchrun(
        *command("train", "--conf", f"{conf}.gin", "--root_dir", root_dir, gin_params=gin_params)[1:]
    )


def finish(job):
    output = job.communicate(timeout=300)[0]
    return job.returncode, output


def wait_for_iteration(job, root_dir, iteration):
    while not (root_dir / f"checkpoints/milestone-{iteration:06}.pt").exists():
        assert job.poll() is None, finish(job)
        time.sleep(0.01)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root_dir = tmp_path_factory.mktemp("unbroken")
    status, output = finish(start(root_dir, "ppo_cartpole", *LEARNING))
    assert status == 0, output
    return root_dir, output


def test_the_manuals_off_policy_algorithm_learns_on_two_ranks(tmp_path):
    for file in ("qlearning.py", "qlearning.gin"):
        (tmp_path / file).write_text(examples_on(ROOT / "docs/extending.md")[file])
    arguments = command("train", "--conf", "qlearning.gin", "--root_dir", "run")[1:]
    status, output = finish(torchrun(*arguments, cwd=tmp_path))
    assert status == 0, output
    assert metrics(tmp_path / "run")[-1]["average_return"] > 60


def test_an_update_equals_that_of_a_single_process(tmp_path):
    expected = {}
    for conf, settings in given_update.CASES.items():
        rollout = collect(load(conf, *given_update.COMMON, *settings))
        (tmp_path / conf).write_bytes(pickle.dumps(rollout))
        expected[conf] = given_update.update(conf, rollout)
    status, output = finish(torchrun("-m", "tests.given_update", tmp_path))
    assert status == 0, output
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    for conf in expected:
        torch.testing.assert_close(first[conf], second[conf], rtol=0, atol=0)
        torch.testing.assert_close(first[conf], expected[conf], rtol=1e-4, atol=2e-5)
    # One replay would draw them 1 : 3 with weights 1 and 1/3, so each counts for a quarter.
    assert [first["importance_weight"], second["importance_weight"]] == pytest.approx([0.5, 0.5], 1e-4)


def test_cartpole_is_learnt_and_one_rank_logs(unbroken):
    root_dir, output = unbroken
    assert [line["env_steps"] for line in metrics(root_dir)] == list(range(500, 15_001, 500))
    assert metrics(root_dir)[-1]["eval_average_return"] > 150
    assert output.count("Checking") == output.count("5 × CartPole-v1") == output.count("Done after") == 1
    first, second = (
        torch.load(root_dir / f"checkpoints/{each}milestone-000030.pt") for each in ("", "rank-1/")
    )
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
    assert not first["in_flight"]["journal"]["actions"].equal(second["in_flight"]["journal"]["actions"])


def test_a_lost_rank_ends_the_job_and_it_resumes_exactly(tmp_path, unbroken):
    job = start(tmp_path, "ppo_cartpole", *LEARNING)
    wait_for_iteration(job, tmp_path, 6)
    job.children()[-1].kill()
    assert finish(job)[0] == 1
    max(tmp_path.glob("checkpoints/rank-1/*000006.pt")).write_bytes(b"")

    job = start(tmp_path, "ppo_cartpole", *LEARNING)
    wait_for_iteration(job, tmp_path, 15)
    job.send_signal(signal.SIGTERM)
    assert "Stopped. The same command goes on" in finish(job)[1]

    assert finish(start(tmp_path, "ppo_cartpole", *LEARNING))[0] == 0
    assert outcome(tmp_path) == outcome(unbroken[0])


def test_another_world_size_is_refused(unbroken):
    with pytest.raises(UserError, match="world size of 2, and now it is 1"):
        train(unbroken[0], "ppo_cartpole", *LEARNING)


def test_a_failing_environment_stops_all_ranks_after_a_checkpoint(tmp_path):
    (tmp_path / "fuse").touch()
    settings = *probe("Flaky", fuse=str(tmp_path / "fuse"), fault="raise", at=20), "Replay.prioritized = True"
    settings += "create_environment.max_failures = 0", "DQNAlgorithm.initial_collect_env_steps = 0"
    status, output = finish(
        start(tmp_path, "dqn_cartpole", *BRIEFLY, *settings, "TrainerConfig.num_iterations = 99")
    )
    assert status == 1 and output.count("error: rank ") == output.count("ZeroDivisionError") == 1
    assert [path.name for path in tmp_path.glob("checkpoints/**/*.pt")] == ["recent-000002.pt"] * 2


RESTARTED = """
import os, time
from framework.core import ranks

attempt, rank = os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"]
time.sleep(5 if (attempt, rank) == ("1", "1") else 0)
with ranks.joined():
    ranks.set_timeout(20)
    assert ranks.gather(attempt) == [attempt] * 2
    if attempt == "0":
        os._exit(1)
"""


def test_a_restart_waits_for_a_late_rank(tmp_path):
    (tmp_path / "job.py").write_text(RESTARTED)
    status, output = finish(torchrun("--max_restarts=1", tmp_path / "job.py"))
    assert status == 0, output


def test_ranks_with_unequal_numbers_of_agents_stay_alike_and_count_them_all(tmp_path):
    lines = (
        *BRIEFLY,
        *world("Comers"),
        "TrainerConfig.mini_batch_size = 3",
        "TrainerConfig.num_iterations = 3",
    )
    lines += ("TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @RewardNormalizer]",)
    status, output = finish(start(tmp_path / "two", "ppo_cartpole", *lines))
    assert status == 0, output
    train(tmp_path / "one", "ppo_cartpole", *lines)
    one, two = (outcome(tmp_path / name)[1] for name in ("one", "two"))
    assert [it["env_steps"] for it in one] == [it["env_steps"] for it in two]
    weights = [torch.load(tmp_path / name / "policy.pt")["state_dict"] for name in ("one", "two")]
    statistics = [key for key in weights[0] if "moments" in key]
    assert len(statistics) == 6
    for key in statistics:
        torch.testing.assert_close(weights[0][key], weights[1][key])
