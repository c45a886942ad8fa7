import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from framework import load_policy
from framework.core.errors import RunError, UserError
from framework.core.spaces import Spaces
from framework.networks.heads import CategoricalProjectionNetwork
from framework.run.compatibility import find_warnings
from tests.support import BRIEFLY, collect, load, probe, train

every_algorithm = pytest.mark.parametrize("conf", ["dqn_cartpole", "ppo_cartpole", "ppg_cartpole"])


@pytest.mark.parametrize(
    ("mask", "probabilities", "entropy"),
    [([0, 1, 1, 0], [0, 0.5, 0.5, 0], math.log(2)), ([0, 0, 1, 0], [0, 0, 1, 0], 0)],
)
def test_huge_illegal_logits_leave_everything_finite(mask, probabilities, entropy):
    head = CategoricalProjectionNetwork(1, Discrete(4))
    head.logits.bias.data = torch.tensor([10_000.0, -10_000, -10_000, 10_000])
    masks = torch.tensor([mask] * 100).bool()
    policy = head(torch.zeros(100, 1), masks)
    distribution = head.distribution(policy)
    sample = distribution.sample()
    assert policy[0, 0].exp().tolist() == pytest.approx(probabilities)
    assert masks.gather(1, sample).all() and masks.gather(1, distribution.mode).all()
    assert head.entropy(policy, None)[0].item() == pytest.approx(entropy)
    kl = head.kl(head(torch.ones(100, 1), masks).detach(), policy)
    assert 0 <= kl[0] < 0.1
    (kl + head.entropy(policy, None) + distribution.log_prob(sample)).sum().backward()
    assert head.logits.bias.grad.isfinite().all() and not head.logits.bias.grad[~masks[0]].any()


def test_each_variable_has_its_own_part_of_the_mask():
    head = CategoricalProjectionNetwork(1, MultiDiscrete([2, 4, 1]))
    policy = head(torch.zeros(1, 1), torch.tensor([[0, 1, 1, 0, 0, 1, 1]]).bool())
    assert policy[0].exp().tolist() == [[0, 1, 0, 0], [0.5, 0, 0, 0.5], [1, 0, 0, 0]]


@every_algorithm
def test_transformers_leave_the_newest_mask_alone(conf):
    chain = "TrainerConfig.data_transformer_ctor = [@FrameStacker, @ObservationNormalizer]"
    experiment = load(conf, *probe("Masked", masks=[[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]]), chain)
    assert collect(experiment, 6).action.T.tolist() == [[2, 0, 1, 2, 0, 1]] * 10


@every_algorithm
@pytest.mark.parametrize(
    ("masks", "steps"),
    [([[0, 0, 0], [1, 1, 1]], 0), ([[1, 0, 0], [0, 0, 0], [1, 0, 0]], 1), ([[1, 0, 0], [0, 0, 0]], 1)],
)
def test_an_empty_mask_names_the_environment(conf, masks, steps):
    with pytest.raises(RunError, match=rf"environment 0 \(Masked-v0\) allows no action after {steps} steps"):
        collect(load(conf, *probe("Masked", masks=masks, truncates=True)))


def test_one_empty_variable_is_an_empty_mask():
    with pytest.raises(RunError, match="allows no action"):
        collect(load("ppo_cartpole", *probe("Masked", masks=[[1, 1, 0, 0, 1, 1]] * 2, action="multi_binary")))


@every_algorithm
def test_a_loaded_policy_obeys_the_mask(conf, tmp_path):
    train(tmp_path, conf, *BRIEFLY, *probe("Masked", masks=[[1, 1, 1]] * 2, action="discrete"))
    policy = load_policy(tmp_path)
    assert [policy.act({"step": 0, "action_mask": mask}) for mask in np.eye(3)] == [5, 6, 7]
    with pytest.raises(ValueError, match="allows no action"):
        policy.act({"step": 0, "action_mask": np.zeros(3)})


def test_a_mask_under_another_name_earns_a_warning():
    experiment = load("ppo_cartpole", *probe("Beacon"))
    assert "with an action mask" in experiment.outline("here")[1] and not experiment.warnings
    spaces = Spaces(Dict(state=Box(0, 1, (3,)), action_masks=MultiBinary(3)), Discrete(3))
    assert [
        "'action_masks' is an ordinary" in each for each in find_warnings(experiment.algorithm, spaces)
    ] == [True]


@pytest.mark.parametrize(
    ("entries", "actions", "message"),
    [
        ({"action_mask": MultiBinary(2)}, Discrete(3), r"MultiBinary\(3\)"),
        (
            {"action_mask": Tuple([MultiBinary(2), MultiBinary(3)])},
            MultiDiscrete([2, 3]),
            r"MultiBinary\(5\)",
        ),
        ({"inner": Dict(action_mask=MultiBinary(3))}, Discrete(3), "top-level"),
        ({"action_mask": MultiBinary([4, 3])}, Discrete(3), "as if a wrapper had stacked it"),
        ({"action_mask": MultiBinary(1)}, Box(0, 1), "continuous actions"),
    ],
)
def test_a_mask_that_could_not_be_applied_is_refused(entries, actions, message):
    with pytest.raises(UserError, match=message):
        Spaces(Dict(state=Box(0, 1), **entries), actions).check("Mine-v0")
