import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from pytest import approx
from torch import tensor
from torch.distributions import AffineTransform, Normal, TanhTransform, TransformedDistribution

from framework.core.errors import UserError
from framework.networks.beta_head import BetaProjectionNetwork
from framework.networks.heads import (
    CategoricalProjectionNetwork,
    NormalProjectionNetwork,
    StableNormalProjectionNetwork,
)
from tests.probes import ACTION_SPACES

BOUNDED = Box(0, 10, (1,))


def stable(**options):
    return StableNormalProjectionNetwork(64, BOUNDED, state_dependent_std=True, **options)


def test_the_stable_head_starts_as_a_standard_normal():
    mean, std = stable()(torch.randn(100, 64)).unbind(1)
    assert mean.abs().max() < 0.05
    assert (std - 1).abs().max() < 0.05


def test_the_stable_deviation_stays_within_its_limits_and_scales_the_mean():
    mean, std = stable(min_std=0.1, max_std=4).mean_and_std(tensor([3.0, 3, 3]), tensor([-1e6, 0, 1e6]))
    assert std.tolist() == approx([4, 1, 0.1], rel=1e-4)
    assert mean.tolist() == approx([12, 3, 0.3], rel=1e-4)


def test_samples_are_scaled_by_tanh_or_clipped():
    samples = tensor([[-100.0], [0], [0.5]])
    assert stable(scale_distribution=True).action(samples).flatten().tolist() == approx(
        [0, 5, 5 + 5 * math.tanh(0.5)]
    )
    assert stable().action(samples).flatten().tolist() == [0, 5, 7.5]


@pytest.mark.parametrize(("scaled", "expected"), [(False, math.tanh(3)), (True, 3)])
def test_squash_mean_has_no_effect_on_a_scaled_distribution(scaled, expected):
    head = stable(squash_mean=True, scale_distribution=scaled)
    head.mean_layer.bias.data.fill_(3)
    assert head(torch.zeros(1, 64))[0, 0].item() == approx(expected, rel=1e-5)


def test_scaled_entropy_includes_the_jacobian():
    head, count = stable(scale_distribution=True), 200_000
    estimate = head.entropy(tensor([[[0.5], [0.8]]]).expand(count, 2, 1), head.draw_noise(count)).mean()
    reference = TransformedDistribution(
        Normal(0.5, 0.8), [TanhTransform(cache_size=1), AffineTransform(5, 5, cache_size=1)]
    )
    assert estimate.item() == approx(-reference.log_prob(reference.rsample((count,))).mean().item(), abs=0.01)
    assert head.entropy(tensor([[[500.0], [1]]]), torch.zeros(1, 1)).isfinite()


def test_normal_kl_literal():
    kl = stable(scale_distribution=True).kl(tensor([[[0.0], [1]]]), tensor([[[1.0], [2]]]))
    assert kl.item() == approx(math.log(2) + (1 + 1) / 8 - 0.5)


def test_multi_categorical_ignores_its_padding():
    head = CategoricalProjectionNetwork(4, MultiDiscrete([2, 5]))
    uniform = head(torch.zeros(1000, 4))
    samples = head.distribution(uniform).sample()
    assert samples.amax(0).tolist() == [1, 4]
    assert head.entropy(uniform, head.draw_noise(1000))[0].item() == approx(math.log(10))
    assert head.distribution(uniform).log_prob(samples)[0].item() == approx(-math.log(10))


def test_categorical_kl_is_finite_at_extreme_logits():
    head = CategoricalProjectionNetwork(1, Discrete(2))
    head.logits.weight.data = tensor([[1.0], [-1]])
    old, new = head(tensor([[0.0]])), head(tensor([[1e4]]))
    loss = head.kl(old.detach(), new) + head.entropy(new, head.draw_noise(1))
    loss.backward()
    assert loss.item() == approx(1e4 - math.log(2))
    assert head.logits.weight.grad.isfinite().all()


def test_tanh_scaling_of_unbounded_actions_is_refused():
    with pytest.raises(UserError, match="scale_distribution needs bounded actions"):
        NormalProjectionNetwork(4, Box(-np.inf, np.inf, (2,)), scale_distribution=True)


@pytest.mark.parametrize("space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_heads_follow_their_device(space, accelerator):
    kind = NormalProjectionNetwork if isinstance(space, Box) else CategoricalProjectionNetwork
    head = kind(4, space).to(accelerator)
    parameters = head(torch.zeros(3, 4, device=accelerator))
    action = head.action(head.distribution(parameters).mode)
    assert (action.device, action.shape) == (accelerator, (3, *space.shape))


def test_the_beta_head_literal():
    head, parameters = BetaProjectionNetwork(4, BOUNDED), tensor([[[2.0], [2]], [[4.0], [2]]])
    assert head.greedy_action(parameters).flatten().tolist() == approx([5, 20 / 3])
    assert head.action(head.sample_for(tensor([[2.5]]))) == 2.5
    assert head.distribution(parameters).log_prob(head.sample_for(tensor([[0.0], [10]]))).isfinite().all()
    # 6x(1 − x) is 1.5 in the middle, and its entropy is 5/3 − log 6.
    assert head.distribution(parameters).log_prob(tensor([[0.5]]))[0] == approx(math.log(1.5))
    assert head.entropy(parameters, head.draw_noise(2))[0] == approx(5 / 3 - math.log(6) + math.log(10))
    assert head.kl(parameters[:1], parameters[1:]) == approx(math.log(6 / 20) + 5 / 3)
    with pytest.raises(UserError, match="needs bounded actions"):
        BetaProjectionNetwork(4, ACTION_SPACES["unbounded"])
