import pytest
import torch
from gymnasium.spaces import Box, Dict

from framework.core.errors import UserError
from framework.networks.sets import SetEncoder
from tests.support import load

SPACE = Dict(cars=Box(-1, 1, (5, 3)), ego=Box(-1, 1, (2,)))


def test_it_pools_rows_as_a_plain_loop_does_whatever_their_order_and_the_absent_ones_hold():
    encoder, cars, ego = SetEncoder(SPACE), torch.randn(4, 5, 3), torch.randn(4, 2)
    cars[..., 0] = torch.tensor([1, 0, 1, 1, 0])
    rows = [encoder.embeddings[0](row * row[:, :1]).relu() for row in cars.unbind(1)]
    expected = encoder.layers(torch.cat([torch.stack(rows).amax(0), ego], dim=1))
    cars[:, 1, 1:] = 99
    torch.testing.assert_close(encoder({"cars": cars[:, [4, 2, 0, 1, 3]], "ego": ego}), expected)


@pytest.mark.parametrize(
    "space", [Box(-1, 1, (4,)), Dict(cars=Box(-1, 1, (5, 3)), picture=Box(0, 1, (3, 8, 8)))]
)
def test_an_observation_without_a_table_or_with_a_picture_is_refused(space):
    with pytest.raises(UserError, match="Use @DefaultEncoder"):
        SetEncoder(space)


def test_a_normaliser_that_would_hide_presence_is_refused():
    sets = "PPOAlgorithm.encoding_network_ctor = @SetEncoder", "suite_highway.load.mask_actions = False"
    with pytest.raises(UserError, match="SetEncoder needs presence in the first column"):
        load("ppo_highway", *sets, "TrainerConfig.data_transformer_ctor = @ObservationNormalizer")
