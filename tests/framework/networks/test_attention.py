import math

import pytest
import torch
from gymnasium.spaces import Box

from framework.core.errors import UserError
from framework.networks.attention import EgoAttentionEncoder


@pytest.fixture
def vehicles():
    return torch.cat([torch.ones(4, 6, 1), torch.randn(4, 6, 4)], dim=2)


@pytest.fixture
def encoder():
    return EgoAttentionEncoder(Box(-1, 1, (6, 5)))


def test_the_order_of_the_others_does_not_matter(encoder, vehicles):
    torch.testing.assert_close(encoder(vehicles[:, [0, 4, 2, 5, 1, 3]]), encoder(vehicles))
    assert not torch.allclose(encoder(vehicles[:, [1, 0, 2, 3, 4, 5]]), encoder(vehicles), atol=0.01)


@pytest.mark.parametrize("content", [0, 1e6, math.nan])
@pytest.mark.parametrize("absent", [[2, 5], [1, 2, 3, 4, 5]])
def test_an_absent_row_is_as_no_row(encoder, vehicles, absent, content):
    with_all, without = encoder(vehicles), encoder(vehicles[:, [r for r in range(6) if r not in absent]])
    vehicles[:, absent] = torch.tensor([0.0, *[content] * 4])
    torch.testing.assert_close(encoder(vehicles), without)
    assert not torch.allclose(without, with_all, atol=0.01)
    encoder(vehicles).sum().backward()
    assert all(each.grad.isfinite().all() for each in encoder.parameters())


def test_it_takes_only_a_table():
    with pytest.raises(UserError, match=r"of shape \(4,\)"):
        EgoAttentionEncoder(Box(-1, 1, (4,)))
