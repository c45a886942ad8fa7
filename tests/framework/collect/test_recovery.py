"""Environments that die, hang or raise in the middle of a run."""

from unittest.mock import Mock

import gymnasium
import pytest
import torch

from framework.collect.collector import Collector, Decision
from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.collect.failures import FailureLimit
from framework.collect.seeding import training_seed
from framework.core.errors import RunError
from tests.probes import Counter
from tests.support import BRIEFLY, load, metrics, outcome, probe, train

WORKERS = "create_environment.num_workers = 2", "create_environment.timeout_seconds = 3"
LONGER = *BRIEFLY, "TrainerConfig.num_iterations = 8"


@pytest.mark.parametrize(
    ("fault", "at", "event"),
    [
        ("exit", 1, "ended with exit code 3"),
        ("exit", 41, "ended with exit code 3"),
        ("sleep", 30, "gave no answer"),
    ],
)
def test_a_lost_worker_is_replaced_and_the_run_is_the_same(tmp_path, fault, at, event):
    settings = *LONGER, *WORKERS, *probe("Flaky", fuse=str(tmp_path / "fuse"), fault=fault, at=at)
    train(tmp_path / "healthy", "dqn_cartpole", *settings, "DQNAlgorithm.initial_collect_env_steps = 0")
    (tmp_path / "fuse").touch()
    train(tmp_path / "hit", "dqn_cartpole", *settings, "DQNAlgorithm.initial_collect_env_steps = 0")
    assert event in (tmp_path / "hit/train.log").read_text()
    assert outcome(tmp_path / "hit") == outcome(tmp_path / "healthy")


@pytest.mark.parametrize(
    ("fault", "num_workers", "may_run_ahead", "num_decisions"),
    [("raise", 1, True, 11), ("raise", 1, False, 7), ("exit", 2, False, 6)],
)
def test_a_failed_step_is_made_up_for(tmp_path, fault, num_workers, may_run_ahead, num_decisions):
    (tmp_path / "fuse").touch()
    flaky = probe("Flaky", fuse=str(tmp_path / "fuse"), fault=fault, at=2, step_seconds=0.02)
    two = (
        "create_environment.num_parallel_environments = 2",
        f"create_environment.num_workers = {num_workers}",
    )
    explore = Mock(return_value=Decision(torch.zeros(2).long()))
    with load("ppo_cartpole", *flaky, *two).environments.for_training() as envs:
        collector = Collector(
            envs, 1, 0, [0, 0], failures=FailureLimit(1, print), may_run_ahead=may_run_ahead
        )
        rollout, _ = collector.collect(explore, 6)
    assert rollout.reward.tolist() == [[1, 1]] * 6 and rollout.truncated.sum() == (fault == "raise")
    assert explore.call_count == num_decisions


def test_an_evaluation_that_loses_a_worker_is_repeated(tmp_path, capsys):
    (tmp_path / "fuse").touch()  # training ends before step 20
    flaky = probe("Flaky", fuse=str(tmp_path / "fuse"), at=20)
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *WORKERS, *flaky, "TrainerConfig.evaluate = True")
    assert "exit code 3" in capsys.readouterr().err and "eval_average_return" in metrics(tmp_path)[-1]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_exception_is_shown_and_costs_one_episode(tmp_path, capsys, num_workers):
    (tmp_path / "fuse").touch()
    flaky = probe("Flaky", fuse=str(tmp_path / "fuse"), fault="raise", at=5)
    train(tmp_path, "ppo_cartpole", *LONGER, *flaky, f"create_environment.num_workers = {num_workers}")
    errors = capsys.readouterr().err
    assert all(
        part in errors
        for part in ("failed at step 5 of the episode with seed", "ZeroDivisionError", "1 of 10")
    )
    assert len(metrics(tmp_path)) == 8


@pytest.mark.parametrize(("fault", "num_workers"), [("raise", 0), ("exit", 2)])
def test_repeated_failures_stop_the_run_after_a_checkpoint(tmp_path, fault, num_workers):
    settings = *LONGER, *probe("Faulty", fault=fault), f"create_environment.num_workers = {num_workers}"
    with pytest.raises(RunError, match="That makes 6 failures"):
        train(tmp_path, "ppo_cartpole", *settings, "TrainerConfig.num_checkpoints = 1")
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [
        f"recent-{len(metrics(tmp_path)):06}.pt"
    ]


class Unreliable(gymnasium.Wrapper):
    """One call in five raises. A reward repeats its action."""

    def reset(self, **arguments):
        assert torch.rand(()) > 0.2
        return self.env.reset(**arguments)

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        assert torch.rand(()) > 0.2
        return observation, action, *rest


def test_no_false_transition_is_stored():
    def explore(frames):
        return Decision(torch.randint(2, (3,)), {"seen": frames["observation"]})

    buffers = StepBuffers.allocate(Counter.observation_space, 3)
    envs = LocalBatch(lambda: Unreliable(Counter(length=4)), range(3), buffers)
    collector, last = Collector(envs, 1, 0, [0] * 3, failures=FailureLimit(10**6, lambda text: None)), None
    for _ in range(60):
        rollout, episodes = collector.collect(explore, 5)
        before, after = (
            rollout.frames.read(index)["observation"].view(5, 3, 2)
            for index in (rollout.frame_index, rollout.next_frame_index)
        )
        assert after.equal(before + torch.tensor([0, 1])) and rollout.extras["seen"].equal(before)
        assert rollout.reward.equal(rollout.action.float()) and rollout.terminated.equal(after[..., 1] == 4)
        assert rollout.ended[:-1].equal(before[1:, :, 1] == 0)
        if last is not None:
            assert (last | torch.from_numpy(rollout.follows_cut)).equal(before[0, :, 1] == 0)
        assert [episode.length for episode in episodes] == [4] * rollout.terminated.sum()
        last = rollout.ended[-1]


def test_a_reset_that_raises_costs_one_failure_and_no_step():
    class BadMap(gymnasium.Wrapper):
        def reset(self, *, seed, options):
            assert seed != training_seed(0, 0, 1)
            return self.env.reset(seed=seed)

    envs, warnings = (
        LocalBatch(
            lambda: BadMap(Counter(length=2)), range(1), StepBuffers.allocate(Counter.observation_space, 1)
        ),
        [],
    )
    collector = Collector(envs, 1, 0, [0], failures=FailureLimit(1, warnings.append))
    rollout, episodes = collector.collect(lambda frames: Decision(torch.zeros(1).long()), 4)
    assert [episode.seed for episode in episodes] == [training_seed(0, 0, 0), training_seed(0, 0, 2)]
    assert rollout.terminated.flatten().tolist() == [False, True] * 2 and not rollout.truncated.any()
    assert len(warnings) == 1
