"""DQN's parts against literal answers. test_learning.py trains it."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from algorithms.dqn import DQNLoss, TargetNetwork
from algorithms.exploration import Boltzmann, EpsilonGreedy
from algorithms.losses import element_wise_squared_loss
from algorithms.returns import n_step_returns
from framework.core.errors import UserError
from framework.core.schedules import LinearSchedule
from framework.core.spaces import Spaces
from framework.data.chain import create_data_transformer
from framework.data.replay import Replay
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore
from framework.networks.encoders import as_float
from framework.training.logger import Logger
from tests.probes import OBSERVATION_SPACES
from tests.support import CPU, collect, load, metrics, probe, train

AT_ONCE = "DQNAlgorithm.initial_collect_env_steps = 0"


def set_q(network, values):
    network.action_head.weight.data.zero_()
    network.action_head.bias.data = torch.tensor(values)


def test_n_step_returns_of_a_literal_case():
    reward = torch.tensor([[1.0, 1, 1], [2, 2, math.nan], [4, 4, math.nan]])
    next_value, terminated = torch.tensor([80, -math.inf, 80]), torch.tensor([False, True, False])
    assert n_step_returns(reward, torch.tensor([3, 3, 1]), next_value, terminated, 0.5).tolist() == [
        13,
        3,
        41,
    ]


@given(st.integers(1, 6), st.sampled_from([0.0, 0.8, 1.0, 0, 1]))
def test_n_step_returns_against_a_loop(n, gamma):
    reward, next_value = torch.randn(n, 9), torch.randn(9)
    num_steps, terminated = torch.randint(1, n + 1, (9,)), torch.rand(9) < 0.5
    for row, result in enumerate(n_step_returns(reward, num_steps, next_value, terminated, gamma)):
        expected = 0 if terminated[row] else next_value[row].item()
        for step in reversed(range(num_steps[row])):
            expected = reward[step, row].item() + gamma * expected
        assert result.item() == pytest.approx(expected, abs=1e-5)


def test_the_loss_is_weighted():
    q, target, weight = torch.tensor([0.5, 3]), torch.zeros(2), torch.tensor([1, 0.5])
    assert DQNLoss()(q, target, weight)["total"] == (0.125 + 0.5 * 2.5) / 2
    assert DQNLoss(td_error_loss_fn=element_wise_squared_loss)(q, target, weight)["total"] == (0.25 + 4.5) / 2


@pytest.mark.parametrize(("double_q", "expected"), [(True, 0.5 * 4), (False, 0.5 * 6)])
def test_an_illegal_action_reaches_no_target_action_or_value(double_q, expected):
    experiment = load(
        "dqn_cartpole",
        *probe("Masked", masks=[[1, 1, 0], [1, 1, 0]], truncates=True),
        "GAMMA = 0.5",
        "QNetwork.dueling = False",
        "EpsilonGreedy.epsilon = 1",
        f"DQNLoss.double_q = {double_q}",
    )
    dqn = experiment.algorithm
    set_q(dqn.network, [1.0, 2, 100])
    set_q(dqn.target.network, [6.0, 4, 100])
    rollout = collect(experiment)
    assert set(rollout.action.flatten().tolist()) == {0, 1}
    dqn.replay.add(rollout)
    sample = dqn.replay.sample(50, 1, 0)
    assert set((dqn.targets(sample) - sample.reward[0]).tolist()) == {expected}
    observation = dqn.stored_input(sample.first)
    assert (set(dqn.greedy_action(observation).tolist()), set(dqn.value(observation).tolist())) == ({1}, {2})


def test_dueling_centres_the_advantages_on_the_value():
    network = load("dqn_cartpole", "QNetwork.dueling = True").algorithm.network
    set_q(network, [1.0, 5])
    network.value_head.weight.data.zero_()
    network.value_head.bias.data.fill_(10)
    assert network({"observation": torch.ones(1, 4)}).tolist() == [[8, 12]]


def test_exploration_probabilities():
    q = torch.tensor([[0, math.log(9), -math.inf]])
    falling = EpsilonGreedy(LinearSchedule(100, start=1, end=0.2))
    for exploration, env_steps, expected in [
        (falling, 0, [0.5, 0.5, 0]),
        (falling, 50, [0.3, 0.7, 0]),
        (falling, 999, [0.1, 0.9, 0]),
        (Boltzmann(1), 0, [0.1, 0.9, 0]),
        (Boltzmann(LinearSchedule(10, start=2)), 0, [0.25, 0.75, 0]),
        (Boltzmann(LinearSchedule(10, start=2)), 10, [0, 1, 0]),
    ]:
        assert exploration.probabilities(q, env_steps)[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("tau", "expected"), [(1, [0, 8, 8, 8]), (0.5, [0, 4, 4, 7])])
def test_the_target_moves_once_for_each_interval(tau, expected):
    source = nn.Linear(1, 1)
    source.weight.data.zero_()
    target, seen = TargetNetwork(source, interval_env_steps=10, tau=tau), []
    source.weight.data.fill_(8)
    for before, after in [(0, 9), (9, 12), (12, 19), (19, 30)]:
        target.follow(before, after)
        seen.append(target.network.weight.item())
    assert seen == expected


def test_the_target_keeps_its_interval_through_three_resumes(tmp_path, monkeypatch):
    copied_at, follow = [], TargetNetwork.follow

    def watch(self, before, after):
        old = self.network.action_head.bias.clone()
        follow(self, before, after)
        if not old.equal(self.network.action_head.bias):
            copied_at.append(after)

    monkeypatch.setattr(TargetNetwork, "follow", watch)
    settings = (
        AT_ONCE,
        "create_environment.num_parallel_environments = 4",
        "TrainerConfig.unroll_length = 10",
        "TrainerConfig.num_updates_per_train_iter = 4",  # one for every 10 steps
        "TargetNetwork.interval_env_steps = 501",
    )
    for steps in (480, 1000, 1520, 2600):
        dqn = train(tmp_path, "dqn_cartpole", *settings, f"TrainerConfig.num_env_steps = {steps}").algorithm
    assert copied_at == [510, 1010, 1510, 2010, 2510]
    assert len(dqn.replay) == 2600
    epsilons = [line["exploration/epsilon"] for line in metrics(tmp_path)]
    assert epsilons == pytest.approx([1 - 0.95 * steps / 1e4 for steps in range(0, 2600, 40)])


def test_a_checkpoint_holds_the_target_and_the_policy_file_does_not(tmp_path):
    settings = AT_ONCE, "TrainerConfig.num_iterations = 4"
    first, resumed = (train(tmp_path, "dqn_cartpole", *settings).algorithm for _ in range(2))
    torch.testing.assert_close(resumed.target.network.state_dict(), first.target.network.state_dict())
    assert not first.target.network.action_head.bias.equal(first.network.action_head.bias)
    parts = {key.split(".")[0] for key in torch.load(tmp_path / "policy.pt")["state_dict"]}
    assert parts == {"network", "transformer"}


@pytest.mark.parametrize(
    ("space", "layout", "raw", "channels"),
    [(Box(0, 255, (4, 128, 64), np.uint8), "CHW", 51, 4), (Box(0, 1, (84, 84, 5)), "HWC", 0.2, 5)],
)
def test_an_image_leaves_the_replay_channels_first_and_scaled_once(space, layout, raw, channels):
    image = np.zeros(space.shape, space.dtype)
    np.moveaxis(image, layout.index("C"), 0)[1, 2, 3] = raw
    frames, replay, flag = ObservationStore(), Replay(1), torch.tensor([[False]])
    index = torch.from_numpy(frames.append({"observation": image[None]})).view(1, 1, 1)
    replay.add(Rollout(frames, index, index, flag.long(), flag.float(), flag, flag, {}, flag[0].numpy()))
    chain = create_data_transformer(None, Spaces(space, Discrete(2), layout), CPU)
    seen = as_float(chain.transform_observation(replay.sample(1, 1, 0).first.read_frames())["observation"])
    assert seen.shape[1] == channels and seen.nonzero().tolist() == [[0, 1, 2, 3]]
    assert seen.sum().item() == pytest.approx(0.2)


def test_learning_waits_for_the_initial_steps(tmp_path):
    train(
        tmp_path,
        "dqn_cartpole",
        "DQNAlgorithm.initial_collect_env_steps = 250",
        "TrainerConfig.num_iterations = 4",
    )
    assert ["loss/total" in line for line in metrics(tmp_path)] == [False, False, True, True]


def test_updates_that_share_their_targets_work_equal_single_ones(tmp_path, monkeypatch):
    settings = (
        AT_ONCE,
        "DQNLoss.double_q = False",
        "TrainerConfig.num_iterations = 2",
        "TrainerConfig.num_updates_per_train_iter = 40",
        "TargetNetwork.interval_env_steps = 25",
    )
    together = train(tmp_path / "together", "dqn_cartpole", *settings).algorithm
    monkeypatch.setattr("algorithms.dqn._ROWS_AHEAD", 1)
    singly = train(tmp_path / "singly", "dqn_cartpole", *settings).algorithm
    torch.testing.assert_close(together.state_dict(), singly.state_dict(), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        together.target.network.state_dict(), singly.target.network.state_dict(), atol=1e-4, rtol=0
    )


def test_micro_batches_change_neither_the_weights_nor_the_priorities():
    states = []
    for size in (5, 128):
        settings = AT_ONCE, "Replay.prioritized = True", "DQNAlgorithm.optimizer = @SGD"
        experiment = load("dqn_cartpole", *settings, f"TrainerConfig.micro_batch_size = {size}")
        experiment.algorithm.update(collect(experiment), 0, Logger())
        states.append(
            (
                experiment.algorithm.state_dict(),
                experiment.algorithm.replay.state_dict()["priorities"]["values"],
            )
        )
    torch.testing.assert_close(*states, atol=1e-5, rtol=0)
    assert len(states[0][1].unique()) > 50


@pytest.mark.parametrize(
    ("gin_param", "message"),
    [
        ("create_environment.env_name = 'Pendulum-v1'", "DQN needs one Discrete action"),
        ("TrainerConfig.mini_batch_length = 2", "set DQNLoss.n_steps"),
        ("TrainerConfig.mini_batch_size = None", "DQN needs TrainerConfig.mini_batch_size"),
        ("Replay.capacity_transitions = 99", "Raise it to 100 or more"),
        ("Replay.capacity_transitions = 1e12", "from 1 to 100000000"),
        ("epsilon/LinearSchedule.start = 2", "goes from 2 to 0.05"),
        ("TargetNetwork.tau = 0", "from 1e-06 to 1"),
        ("TargetNetwork.interval = 5", "Did you mean 'interval_env_steps'"),
        ("Boltzmann.temperature = 2", "nothing in this run builds Boltzmann"),
    ],
)
def test_a_mistake_is_refused_before_training(gin_param, message):
    with pytest.raises(UserError, match=message):
        load("dqn_cartpole", gin_param)


def test_settings_that_would_do_nothing_are_pointed_out():
    experiment = load(
        "dqn_cartpole", "Priorities.exponent = 1", "DQNAlgorithm.initial_collect_env_steps = 1e6"
    )
    assert [binding.key for binding in experiment.inactive] == ["Priorities.exponent"]
    assert ["will learn nothing" in warning for warning in experiment.warnings] == [True]


@pytest.mark.parametrize("observation", OBSERVATION_SPACES)
def test_the_cartpole_conf_is_a_template_for_any_observation(observation):
    brief = AT_ONCE, "TrainerConfig.num_updates_per_train_iter = 1", "TrainerConfig.mini_batch_size = 4"
    experiment, logger = load("dqn_cartpole", *probe("AnySpaces", observation=observation), *brief), Logger()
    experiment.algorithm.update(collect(experiment, 4), 0, logger)
    assert logger.scalars["loss/total"] > 0
    assert bool(experiment.warnings) == (observation in ("chw_pixels", "grayscale"))


def test_its_options_are_refused_in_a_ppo_run():
    with pytest.raises(UserError, match="nothing in this run builds Replay"):
        load("ppo_cartpole", "Replay.prioritized = True")
