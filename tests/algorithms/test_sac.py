"""SAC's losses against literal answers, and what it learns on probes."""

import copy
import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from algorithms.sac import SACLoss, soft_value, squashed_normal
from framework import load_policy
from framework.core.errors import UserError
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from framework.training.logger import Logger
from tests.support import BRIEFLY, collect, load, metrics, probe, train

SMALL = (
    "ActorTwinCriticNetwork.hidden_sizes = (32, 32)",
    "TrainerConfig.mini_batch_size = 32",
    "SACAlgorithm.initial_collect_env_steps = 0",
    "Adam.lr = 5e-3",
)


def iterations(count):
    return f"TrainerConfig.num_iterations = {count}"


def test_the_density_is_that_of_a_squashed_normal():
    policy, noise = torch.rand(9, 2, 3, dtype=torch.float64) + 0.1, torch.randn(9, 3, dtype=torch.float64)
    action, log_prob = squashed_normal(policy, noise)
    reference = TransformedDistribution(Normal(*policy.unbind(1)), TanhTransform())
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(1))


def test_the_density_at_the_mean_and_where_tanh_saturates():
    action, log_prob = squashed_normal(tensor([[[0.0], [2]], [[50.0], [1]]]), torch.zeros(2, 1))
    assert action.tolist() == [[0], [1]]
    peak = -0.5 * math.log(math.tau)
    assert log_prob.tolist() == approx([peak - math.log(2), peak + 100 - math.log(4)])


def test_the_losses_literal():
    q, log_prob, log_temperature = tensor([[1.0, 5], [3, 2]]), tensor([-2.0, 4]), tensor(0.5).log()
    assert soft_value(q, log_prob, 0.5).tolist() == [2, 0]
    assert SACLoss().critic(q, tensor([1.0, 2]), tensor([1.0, 0.5])) == (0 + 4.5 + 4 + 0) / 4
    assert SACLoss().actor(q, log_prob, log_temperature) == approx(-1)
    # An entropy of −1, where −3 would do.
    assert SACLoss().temperature(log_temperature, log_prob, 3) == approx(2 * math.log(0.5))
    assert SACLoss(entropy_per_dimension=None).temperature(log_temperature, log_prob, 3) == 0
    with pytest.raises(ValueError, match="shape"):
        soft_value(q, log_prob[:, None], 0.5)


@pytest.mark.parametrize("is_sharing", [False, True])
def test_each_term_trains_only_its_own_weights(is_sharing):
    network = "MlpEncoder.hidden_sizes = (4,)", f"ActorTwinCriticNetwork.is_sharing_encoder = {is_sharing}"
    experiment = load("sac_pendulum", *SMALL, *network)
    algorithm = experiment.algorithm
    algorithm.replay.add(collect(experiment))
    blanks = {"target": torch.ones(32), "error": torch.ones(32), "noise": torch.randn(32, 1)}
    terms = algorithm._joint_loss(algorithm.replay.sample(32, 1, 0).first.with_columns(**blanks))
    names, weights = zip(*algorithm.named_parameters(), strict=True)
    owners = [
        "critic" if "critic" in each else "actor" if "network" in each else "temperature" for each in names
    ]
    for term in ("critic", "actor", "temperature"):
        gradients = torch.autograd.grad(terms[term], weights, retain_graph=True, allow_unused=True)
        assert [each is not None for each in gradients] == [owner == term for owner in owners]


def test_micro_batches_change_no_gradient_and_the_target_follows_softly():
    settings = *SMALL, *probe("AnySpaces", observation="nested", action="float64"), *BRIEFLY
    settings += "ImpalaEncoder.cnn_channel_list = [2]", "Replay.prioritized = True"
    whole, split = (load("sac_pendulum", *settings, f"TrainerConfig.micro_batch_size = {n}") for n in (32, 5))
    rollout, before, gradients = collect(whole), copy.deepcopy(whole.algorithm.network.critic), []
    for algorithm in (whole.algorithm, split.algorithm):
        torch.manual_seed(1)
        algorithm.update(rollout, 0, Logger())
        gradients.append(torch.cat([each.grad.flatten() for each in algorithm.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()
    after = whole.algorithm.network.critic.state_dict()
    expected = {name: 0.99 * each + 0.01 * after[name] for name, each in before.state_dict().items()}
    torch.testing.assert_close(whole.algorithm.training_state()["target"], expected)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_values_hold_the_entropy_bonus_and_a_time_limit_is_not_terminal(tmp_path, n_steps):
    fixed = "SACLoss.entropy_per_dimension = None", "SACAlgorithm.initial_temperature = 1"
    quick = "SACAlgorithm.target_update_tau = 0.2", "GAMMA = 0.5", f"SACLoss.n_steps = {n_steps}"
    train(tmp_path, "sac_pendulum", *probe("Steady"), *SMALL, *fixed, *quick, iterations(12))
    # The best squashed normal has an entropy of 0.68. Of 5 steps in turn, each sums up to n rewards.
    discount = np.mean([0.5 ** min(n_steps, left) for left in range(1, 6)])
    assert load_policy(tmp_path).value(np.ones(1)) == approx(2 + 0.68 * discount / (1 - discount), abs=0.1)


def test_it_learns_from_a_picture_and_the_temperature_finds_the_entropy(tmp_path):
    network = "ImpalaEncoder.cnn_channel_list = [2]", "ImpalaEncoder.num_blocks_per_stack = 0"
    network += "ActorTwinCriticNetwork.is_sharing_encoder = True", "ImpalaEncoder.flatten_output_size = 8"
    task = *probe("Match", action="box", picture=True), "TrainerConfig.data_transformer_ctor = None"
    train(
        tmp_path,
        "sac_pendulum",
        *task,
        *SMALL,
        *network,
        "SACLoss.entropy_per_dimension = -0.5",
        iterations(20),
    )
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] > 0.9
    entropy = np.mean([line["health/entropy"] for line in metrics(tmp_path)[-4:]])
    assert entropy == approx(-0.5 + math.log(5), abs=0.25)  # the action spans 10, not 2


@pytest.mark.parametrize(("entropy", "expected"), [(None, 0.01), (-1, 0.2)])
def test_a_warm_start_takes_the_temperature_unless_it_is_fixed(entropy, expected):
    source = load("sac_pendulum").algorithm.state_dict()
    settings = "SACAlgorithm.initial_temperature = 0.01", f"SACLoss.entropy_per_dimension = {entropy}"
    (algorithm := load("sac_pendulum", *settings).algorithm).load_state_dict(source)
    assert algorithm.log_temperature.exp().item() == approx(expected)


@pytest.mark.parametrize(
    ("gin_params", "message"),
    [
        (probe("AnySpaces"), "SAC needs continuous actions with bounds"),
        (probe("AnySpaces", action="unbounded"), "SAC needs continuous actions with bounds"),
        (["TrainerConfig.mini_batch_length = 2"], "set SACLoss.n_steps"),
        (["SACLoss.entropy_per_dimension = 1"], "from -20 to 0.68"),
    ],
)
def test_what_it_cannot_do_is_refused(gin_params, message):
    with pytest.raises(UserError, match=message):
        load("sac_pendulum", *gin_params)
