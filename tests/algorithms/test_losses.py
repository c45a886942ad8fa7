import functools
import math

import pytest
import torch
from pytest import approx
from torch import tensor

from algorithms.dqn import DQNLoss
from algorithms.losses import (
    clipped_surrogate_loss,
    element_wise_huber_loss,
    element_wise_squared_loss,
    standardize,
)
from algorithms.ppg import PPGAuxPhaseLoss
from algorithms.ppo import PPOLoss
from algorithms.returns import generalized_advantages, n_step_returns


def test_clipping_removes_only_the_incentive_to_move_further():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    advantage = tensor([2.0, -2, 2, -2, 2], requires_grad=True)
    loss = clipped_surrogate_loss(ratio, advantage, 0.2)
    loss.sum().backward()
    assert loss.tolist() == approx([-2.4, 3.0, -1.0, 1.6, -2.2])
    assert ratio.grad.tolist() == [0, 2, -2, 0, -2] and advantage.grad is None


def test_ppo_loss_literal():
    loss = PPOLoss(entropy_regularization=0.01)
    terms = loss(
        tensor([1.5, 1.0]).log(), tensor([2.0, -1]), tensor([1.0, 0]), tensor([3.0, 0]), tensor([4.0, 2])
    )
    assert {name: term.item() for name, term in terms.items()} == approx(
        {
            "policy": -0.7,
            "value": 2,
            "entropy": 3,
            "total": -0.7 + 1 - 0.03,
            "clip_fraction": 0.5,
            "approx_kl": (0.5 - math.log(1.5)) / 2,
        }
    )


def test_ppo_loss_equals_a_loop():
    columns, total = torch.randn(5, 50), 0
    for log_ratio, advantage, value, target, entropy in columns.T.tolist():
        ratio = math.exp(log_ratio)
        total -= min(ratio * advantage, min(max(ratio, 0.7), 1.3) * advantage)
        total += 0.25 * (value - target) ** 2 - 0.1 * entropy
    loss = PPOLoss(importance_ratio_clipping=0.3, td_loss_weight=0.25, entropy_regularization=0.1)
    assert loss(*columns)["total"].item() == approx(total / 50, rel=1e-5)


def test_aux_loss_literal():
    loss = PPGAuxPhaseLoss(policy_kl_loss_weight=10)
    terms = loss(tensor([1.0, 2]), tensor([0.0, 6]), tensor([3.0, 2]), tensor([0.1, 0.3]))
    assert [terms[name].item() for name in ("value", "head_value", "kl", "total")] == approx(
        [2, 12.5, 0.2, 16.5]
    )


def test_aux_loss_equals_a_loop():
    columns = torch.rand(4, 50)
    total = sum((v - r) ** 2 + (aux - r) ** 2 + kl for v, aux, r, kl in columns.T.tolist())
    assert PPGAuxPhaseLoss()(*columns)["total"].item() == approx(total / 50, rel=1e-5)


def test_huber_loss_is_linear_beyond_one():
    assert element_wise_huber_loss(tensor([0.5, 3.0]), torch.zeros(2)).tolist() == [0.125, 2.5]


def test_standardize_is_finite_for_a_single_row():
    assert standardize(tensor([1.0, 5.0])).tolist() == [-1, 1]
    assert standardize(tensor([7.0])).tolist() == [0]


@pytest.mark.parametrize(
    ("function", "num_tensors", "rest"),
    [
        (clipped_surrogate_loss, 2, [0.2]),
        (element_wise_squared_loss, 2, []),
        (element_wise_huber_loss, 2, []),
        (PPOLoss(), 5, []),
        (PPGAuxPhaseLoss(), 4, []),
        (DQNLoss(), 3, []),
        (generalized_advantages, 5, [0.9, 0.9]),
        (functools.partial(n_step_returns, torch.ones(2, 4)), 3, [0.9]),
    ],
)
def test_a_spare_axis_on_any_input_is_refused(function, num_tensors, rest):
    for wrong in range(num_tensors):
        tensors = [torch.ones(4, 1) if place == wrong else torch.ones(4) for place in range(num_tensors)]
        with pytest.raises(ValueError, match=r"same shape, but .*\[4, 1\]"):
            function(*tensors, *rest)
