"""A run says what it needs, and one that cannot fit is refused before it allocates."""

import pytest
import torch

from algorithms.dqn import DQNAlgorithm
from framework.core.errors import RunError, UserError
from framework.run import resources
from framework.run.memory_plan import checked_plan
from tests.support import BRIEFLY, load, outcome, train

ENDLESS = "TrainerConfig.num_env_steps = 1e13"


def needs(tmp_path, conf, *settings):
    return {need.part: need.nbytes for need in checked_plan(load(conf, *settings), tmp_path).needs}


def test_the_plan_covers_the_replay_that_a_run_fills(tmp_path):
    settings = (
        "Replay.capacity_transitions = 5000",
        "TrainerConfig.num_env_steps = 6000",
        "DQNAlgorithm.initial_collect_env_steps = 6000",
    )
    planned, experiment = (
        needs(tmp_path, "dqn_cartpole", *settings),
        train(tmp_path, "dqn_cartpole", *settings),
    )
    assert 1 < planned["replay"] / experiment.algorithm.replay.nbytes < 2
    assert (
        1 < planned["checkpoints"] / sum(path.stat().st_size for path in tmp_path.glob("checkpoints/*")) < 3
    )
    assert "Memory: " in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(("aux_rows", "times"), [(20, 1), (200, 4), (None, 80)])
def test_the_activations_are_those_of_the_larger_phase(tmp_path, aux_rows, times):
    rows = "TrainerConfig.mini_batch_length = 1", "TrainerConfig.mini_batch_size = 50"
    rows += "TrainerConfig.micro_batch_size = 4096", "PPGAuxOptions.mini_batch_length = 1"
    policy = needs(tmp_path, "ppg_cartpole", *rows, "PPGAuxOptions.enabled = False")["activations"]
    planned = needs(tmp_path, "ppg_cartpole", *rows, f"PPGAuxOptions.mini_batch_size = {aux_rows}")
    assert planned["activations"] == pytest.approx(times * policy) and policy > 0


def test_a_buffer_that_is_decoded_at_once_counts(tmp_path):
    at_once = "ReplayBuffer.gather_all.convert_to_default_device = True"
    assert needs(tmp_path, "ppg_cartpole", at_once)["decoded buffer"] == 8 * 50 * 10 * 4 * 4


@pytest.mark.parametrize(
    ("conf", "settings", "remedy"),
    [
        ("dqn_cartpole", ["Replay.capacity_transitions = 1e8"], "lower Replay.capacity_transitions"),
        ("ppg_cartpole", ["PPGAuxOptions.interval = 1e6"], "lower PPGAuxOptions.interval"),
        ("ppo_cartpole", ["TrainerConfig.unroll_length = 1e11"], "lower TrainerConfig.unroll_length"),
        (
            "ppo_cartpole",
            ["create_environment.num_parallel_environments = 1000", "create_environment.num_workers = 1000"],
            "lower create_environment.num_workers",
        ),
        ("ppo_cartpole", ["MlpEncoder.hidden_sizes = (40_000, 40_000)"], "Make the encoder smaller"),
        ("ppo_cartpole", ["MlpEncoder.hidden_sizes = (1e12,)"], "Make the encoder smaller"),
        ("ppo_cartpole", ["create_environment.num_workers = 1e6"], "num_workers must be .* to 1024"),
        ("dqn_cartpole", ["Replay.capacity_transitions = 1e12"], "capacity_transitions must be"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting(tmp_path, monkeypatch, conf, settings, remedy):
    monkeypatch.setattr(resources, "free_host_bytes", lambda: 2 * 10**9)
    with pytest.raises(UserError, match=remedy):
        train(tmp_path / "run", conf, ENDLESS, *settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("gauge", "message"),
    [
        ("free_disk_bytes", r"disk: .*lower TrainerConfig\.num_checkpoints"),
        ("free_shared_bytes", r"shared memory: .*lower create_environment\.num_parallel_environments"),
    ],
)
def test_a_refusal_can_be_overridden(tmp_path, monkeypatch, gauge, message):
    monkeypatch.setattr(resources, gauge, lambda *folder: 10)
    settings = *BRIEFLY, "create_environment.num_workers = 1"
    with pytest.raises(UserError, match=message):
        train(tmp_path, "ppo_cartpole", *settings)
    train(tmp_path, "ppo_cartpole", *settings, "TrainerConfig.ignore_memory_plan = True")
    assert (tmp_path / "policy.pt").exists()


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        (
            "0::/job/step\n",
            {
                "job/step/memory.max": "max\n",
                "job/memory.max": "5000\n",
                "job/memory.stat": "anon 900\nfile 3000\nshmem 100\n",
            },
        ),
        (
            "5:cpu,cpuacct:/\n4:memory:/docker/seen-from-outside\n",
            {
                "memory/memory.limit_in_bytes": "5000\n",
                "memory/memory.stat": "total_cache 3000\ntotal_rss 1000\n",
            },
        ),
    ],
)
def test_a_containers_limit_counts_and_its_file_cache_is_free(tmp_path, monkeypatch, own_groups, files):
    for name, text in {"own": own_groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    assert resources.free_host_bytes() == 4000


def test_a_device_out_of_memory_gets_smaller_micro_batches(tmp_path, monkeypatch, capsys):
    settings = *BRIEFLY, "DQNAlgorithm.initial_collect_env_steps = 0", "Replay.prioritized = True"
    train(tmp_path / "small", "dqn_cartpole", *settings, "TrainerConfig.micro_batch_size = 16")
    stored_input, max_rows = DQNAlgorithm.stored_input, 20

    def cramped(self, batch):
        if len(batch) > max_rows:
            raise torch.OutOfMemoryError
        return stored_input(self, batch)

    monkeypatch.setattr(DQNAlgorithm, "stored_input", cramped)
    train(tmp_path / "shrunk", "dqn_cartpole", *settings, "TrainerConfig.micro_batch_size = 64")
    assert "goes on with micro-batches of 16" in capsys.readouterr().err
    assert outcome(tmp_path / "shrunk") == outcome(tmp_path / "small")
    max_rows = 0
    with pytest.raises(RunError, match="no memory for even one row"):
        train(tmp_path / "none", "dqn_cartpole", *settings)


def test_a_limit_with_no_statistics_beside_it_counts(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/\n"), (tmp_path / "memory.max").write_text("4000\n")
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    assert resources.free_host_bytes() == 4000
