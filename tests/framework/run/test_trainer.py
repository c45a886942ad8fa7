import json
import os
import signal
import time

import filelock
import numpy as np
import pytest
import torch

from algorithms.ppo import PPOAlgorithm
from framework import load_policy
from framework.collect.collector import Collector
from framework.core.errors import Interrupted, RunError, UserError
from framework.run import signals, trainer
from tests.support import BRIEFLY, load, metrics, outcome, probe, train


def iterations(count):
    return (*BRIEFLY, f"TrainerConfig.num_iterations = {count}")


def checkpoints(root_dir):
    return sorted(path.name for path in (root_dir / "checkpoints").iterdir())


def contents(root_dir):
    return {
        path: path.read_bytes() for path in root_dir.rglob("*") if path.is_file() and path.name != ".lock"
    }


def before_third_call(monkeypatch, owner, method, action):
    original, calls = getattr(owner, method), []

    def patched(*arguments):
        calls.append(None)
        if len(calls) == 3:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, method, patched)


@pytest.mark.parametrize(
    ("num_iterations", "num_env_steps", "expected"), [(2, 1000, 2), (9, 161, 3), (0, 160, 2)]
)
def test_a_run_ends_at_whichever_limit_comes_first(tmp_path, num_iterations, num_env_steps, expected):
    train(
        tmp_path,
        "ppo_cartpole",
        *iterations(num_iterations),
        f"TrainerConfig.num_env_steps = {num_env_steps}",
    )
    assert [(line["iteration"], line["env_steps"]) for line in metrics(tmp_path)] == [
        (i, 80 * i) for i in range(1, expected + 1)
    ]


def test_checkpoints_are_evenly_spaced_and_the_folder_says_what_ran(tmp_path):
    train(
        tmp_path,
        "ppo_cartpole",
        *iterations(10),
        "TrainerConfig.num_checkpoints = 3",
        "TrainerConfig.random_seed = 5",
    )
    assert checkpoints(tmp_path) == ["milestone-000004.pt", "milestone-000007.pt", "milestone-000010.pt"]
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["random_seed"], record["versions"]["torch"]) == (5, torch.__version__)
    assert [torch.load(path, weights_only=True)["format_version"] for path in tmp_path.rglob("*.pt")] == [
        2
    ] * 4


def test_a_seed_gives_the_same_weights(tmp_path):
    first, second, other = (
        train(
            tmp_path / str(i), "ppg_cartpole", *iterations(9), f"TrainerConfig.random_seed = {seed}"
        ).algorithm
        for i, seed in enumerate([1, 1, 2])
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert not first.network.value_head.weight.equal(other.network.value_head.weight)


def test_resuming_between_episodes_equals_never_stopping(tmp_path):
    # Episodes are all alike and end with each unroll. The stop falls between auxiliary phases.
    settings = *probe("Counter", length=4, shows_seed=False), "PPGAuxOptions.interval = 2"
    settings += ("TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @RewardNormalizer]",)
    straight = train(tmp_path / "straight", "ppg_cartpole", *iterations(6), *settings)
    train(tmp_path / "resumed", "ppg_cartpole", *iterations(3), *settings)
    resumed = train(tmp_path / "resumed", "ppg_cartpole", *iterations(6), *settings)
    torch.testing.assert_close(
        resumed.algorithm.state_dict(), straight.algorithm.state_dict(), rtol=0, atol=0
    )


def test_a_resumed_run_logs_no_iteration_twice(tmp_path):
    train(tmp_path, "ppo_cartpole", *iterations(4), "TrainerConfig.num_checkpoints = 2")
    (tmp_path / "checkpoints/milestone-000004.pt").unlink()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 5, "wal')
    train(tmp_path, "ppo_cartpole", *iterations(5))
    assert [line["iteration"] for line in metrics(tmp_path)] == [1, 2, 3, 4, 5]
    seconds = [line["wall_seconds"] for line in metrics(tmp_path)]
    assert seconds == sorted(seconds)


def test_a_shorter_length_leaves_the_record_of_a_longer_run(tmp_path, capsys):
    train(tmp_path, "ppo_cartpole", *iterations(3))
    assert "having reached TrainerConfig.num_iterations" in capsys.readouterr().out
    train(tmp_path, "ppo_cartpole", *iterations(9), "TrainerConfig.num_env_steps = 80")
    assert "Done after 240 steps, having reached TrainerConfig.num_env_steps" in capsys.readouterr().out
    assert load(tmp_path / "config").last_iteration == len(metrics(tmp_path)) == 3


def test_repeating_a_finished_run_trains_no_more_and_restores_its_policy(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    lines, value = metrics(tmp_path), load_policy(tmp_path).value([0, 1, 0, 1])
    (tmp_path / "policy.pt").unlink()
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    assert (metrics(tmp_path), load_policy(tmp_path).value([0, 1, 0, 1])) == (lines, value)


@pytest.mark.parametrize(
    ("owner", "method", "saved"), [(Collector, "collect", 2), (PPOAlgorithm, "update", 3)]
)
def test_a_signal_stops_collection_at_once_and_waits_for_an_update(
    tmp_path, monkeypatch, owner, method, saved
):
    before_third_call(monkeypatch, owner, method, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted):
        train(tmp_path, "ppo_cartpole", *iterations(1000))
    assert checkpoints(tmp_path) == [f"recent-{saved:06}.pt"]
    assert len(metrics(tmp_path)) == saved


def test_a_long_update_is_abandoned_and_not_saved_half_done(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 1)
    before_third_call(
        monkeypatch, PPOAlgorithm, "update", lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(60))
    )
    with pytest.raises(Interrupted) as interruption:
        train(tmp_path, "ppo_cartpole", *iterations(4), "TrainerConfig.num_checkpoints = 2")
    assert interruption.value.signal_number == signal.SIGINT
    assert checkpoints(tmp_path) == ["milestone-000002.pt"]


def test_a_failing_evaluation_loses_no_training(tmp_path):
    with pytest.raises(RunError, match="not a training episode"):
        train(
            tmp_path, "ppo_cartpole", *BRIEFLY, *probe("FailsInEvaluation"), "TrainerConfig.evaluate = True"
        )
    assert "recent-000002.pt" in checkpoints(tmp_path)
    assert len(metrics(tmp_path)) == 2


def test_a_finished_run_makes_up_for_its_last_evaluation(tmp_path):
    train(tmp_path / "late", "ppo_cartpole", *BRIEFLY)
    for name in ("late", "at once"):
        train(tmp_path / name, "ppo_cartpole", *BRIEFLY, "TrainerConfig.evaluate = True")
    assert outcome(tmp_path / "late") == outcome(tmp_path / "at once")


def test_a_run_saves_between_updates_that_outlast_the_grace(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "GRACE_SECONDS", 0)
    monkeypatch.setattr(trainer, "_MIN_SAVE_INTERVAL_SECONDS", 0)
    train(tmp_path, "ppo_cartpole", *iterations(4), "TrainerConfig.num_checkpoints = 1")
    assert checkpoints(tmp_path) == ["milestone-000004.pt", "recent-000002.pt", "recent-000003.pt"]


def test_a_repeated_sigterm_does_not_cost_the_checkpoint(tmp_path, monkeypatch):
    before_third_call(
        monkeypatch, PPOAlgorithm, "update", lambda: [signal.raise_signal(signal.SIGTERM) for _ in range(2)]
    )
    with pytest.raises(Interrupted):
        train(tmp_path, "ppo_cartpole", *iterations(1000))
    assert checkpoints(tmp_path) == ["recent-000003.pt"]


def test_a_second_ctrl_c_during_a_save_starts_no_other(tmp_path, monkeypatch):
    before_third_call(
        monkeypatch,
        trainer,
        "save_checkpoint",
        lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)],
    )
    with pytest.raises(Interrupted):
        train(tmp_path, "ppo_cartpole", *iterations(4))
    assert checkpoints(tmp_path) == ["milestone-000001.pt", "milestone-000002.pt"]


def test_a_second_signal_is_not_held():
    with signals.StopSignals() as stop:
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGINT)
        with stop.held(), pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGINT)


def test_a_schedule_may_use_numpy(tmp_path):
    schedule = "import tests.probes", "PPOAlgorithm.learning_rate_schedule = @numpy_schedule"
    for count in (1, 2):
        train(tmp_path, "ppo_cartpole", *iterations(count), *schedule)
    assert [line["learning_rate/policy"] for line in metrics(tmp_path)] == [1e-3, 5e-4]


def test_a_state_that_would_not_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(PPOAlgorithm, "training_state", lambda self: {"counts": np.ones(2)})
    with pytest.raises(RunError, match=r"would hold .*numpy\.ndarray"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY)
    assert checkpoints(tmp_path) == []


def test_an_episode_metric_that_is_text_is_named(tmp_path):
    with pytest.raises(UserError, match="has 'crash' as 'outcome'"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY, *probe("Reporting", metrics={"outcome": "crash"}))


def test_a_failed_write_harms_no_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(RunError, match="No space left on device"):
        train(tmp_path, "ppo_cartpole", *iterations(3))
    assert contents(tmp_path) == before


def test_a_folder_with_other_settings_is_refused_untouched(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"Adam.lr: 0.001 there, 0.5 now"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY, "Adam.lr = 0.5")
    assert contents(tmp_path) == before


def test_a_folder_with_someone_elses_files_is_refused_untouched(tmp_path):
    (tmp_path / "config.gin").write_text("mine")
    with pytest.raises(UserError, match="would overwrite its config"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY)
    assert (tmp_path / "config.gin").read_text() == "mine"


def test_two_trainers_cannot_share_a_folder(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="another trainer"):
        train(tmp_path, "ppo_cartpole", *BRIEFLY)


def test_a_damaged_checkpoint_with_none_before_it_is_named(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, "TrainerConfig.num_checkpoints = 1")
    os.truncate(tmp_path / "checkpoints/milestone-000002.pt", 1000)
    with pytest.raises(UserError, match=r"milestone-000002.pt is damaged"):
        train(tmp_path, "ppo_cartpole", *iterations(3))


def test_small_networks_use_one_thread():
    assert load("ppo_cartpole").num_threads == 1
    assert load("ppo_cartpole", "TrainerConfig.num_threads = 3").num_threads == 3
