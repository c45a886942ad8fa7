import numpy as np
import pytest
import torch

from framework.collect.collector import Collector, Decision
from framework.collect.seeding import SEED_RANGES, evaluation_seeds, split_of, training_seed
from framework.collect.unroll import Unroll
from tests.support import BRIEFLY, collect, load, outcome, probe, train


def stand_still(frames):
    return Decision(torch.zeros(5, dtype=torch.int64))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("stack_size", [1, 3])
def test_every_transition_really_occurred(num_workers, truncates, stack_size):
    placement = (
        "create_environment.num_parallel_environments = 5",
        f"create_environment.num_workers = {num_workers}",
    )
    environments = load("ppo_cartpole", *probe("Counter", truncates=truncates), *placement).environments
    with environments.for_training() as envs:
        collector = Collector(envs, stack_size, 7, [0] * 5)
        results = [collector.collect(stand_still, 4) for _ in range(3)]

    def stack(env, episode, step):
        seed = training_seed(7, env, episode) % 1000
        return [[seed, max(0, step - age)] for age in reversed(range(stack_size))]

    for time in range(12):
        rollout, (episode, step) = results[time // 4][0], divmod(time, 3)
        for env in range(5):
            at = time % 4, env
            assert rollout.frames.read(rollout.frame_index[at])["observation"].tolist() == stack(
                env, episode, step
            )
            assert rollout.frames.read(rollout.next_frame_index[at])["observation"].tolist() == stack(
                env, episode, step + 1
            )
            assert rollout.terminated[at] == (step == 2 and not truncates)
            assert rollout.truncated[at] == (step == 2 and truncates)
    assert [(each.length, each.total_reward) for _, episodes in results for each in episodes] == [(3, 3)] * 20


def test_the_number_of_workers_changes_nothing():
    first, second = (collect(load("ppo_cartpole", f"create_environment.num_workers = {n}")) for n in (0, 3))
    assert first.terminated.any()
    torch.testing.assert_close(
        first.frames.read(first.frame_index), second.frames.read(second.frame_index), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("conf", "env_name"),
    [("dqn_cartpole", "CartPole-v1"), ("ppo_cartpole", "CartPole-v1"), ("ppo_pendulum", "Pendulum-v1")],
)
def test_environments_run_ahead_of_a_stalled_one_and_the_run_is_the_same(
    tmp_path, monkeypatch, conf, env_name
):
    settings = (
        *BRIEFLY,
        "TrainerConfig.unroll_length = 20",
        "create_environment.num_parallel_environments = 6",
    )
    settings += ("TrainerConfig.data_transformer_ctor = [@FrameStacker, @ObservationNormalizer]",)
    settings += ("DQNAlgorithm.initial_collect_env_steps = 0",) if "dqn" in conf else ()
    train(tmp_path / "in step", conf, *settings, *probe("Stalling", env_name=env_name))
    decide, leads = Unroll.decide, []

    def watched(self, *arguments):
        leads.append(np.ptp(self.steps_taken))
        decide(self, *arguments)

    monkeypatch.setattr(Unroll, "decide", watched)
    for count in (1, 2):
        ahead = "create_environment.num_workers = 4", f"TrainerConfig.num_iterations = {count}"
        train(tmp_path / "ahead", conf, *settings, *probe("Stalling", env_name=env_name), *ahead)
    assert max(leads) > 2 and outcome(tmp_path / "ahead") == outcome(tmp_path / "in step")


def test_neighbouring_runs_share_no_episodes():
    seeds = [
        training_seed(run, env, episode) for run in range(4) for env in range(8) for episode in range(20)
    ]
    assert len(set(seeds)) == len(seeds)
    assert {split_of(seed) for seed in seeds} == {"train"}


@pytest.mark.parametrize("split", ["validation", "test"])
def test_evaluation_seeds_stay_in_their_split(split):
    seeds = evaluation_seeds(split, 10, first=len(SEED_RANGES[split]) - 5)
    assert len(set(seeds)) == 10
    assert {split_of(seed) for seed in seeds} == {split}
