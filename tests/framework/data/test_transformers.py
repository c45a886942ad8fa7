from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from framework.core.errors import UserError
from framework.core.spaces import Spaces
from framework.data.chain import create_data_transformer
from framework.data.moments import RunningMoments
from framework.data.transformers import (
    FrameStacker,
    ImageScaleTransformer,
    ObservationDifferences,
    ObservationNormalizer,
    ObservationScaling,
    RewardClipping,
    RewardNormalizer,
    RewardScaling,
    RewardShifting,
)
from framework.networks.encoders import as_float
from tests.support import CPU

BOXES = {"picture": Box(0, 255, (1, 1, 2), np.uint8), "speed": Box(0, 100, (1,))}
ALL = [
    partial(FrameStacker, stack_size=2),
    ImageScaleTransformer,
    ObservationNormalizer,
    RewardNormalizer,
    RewardClipping,
    partial(RewardScaling, scale=0.1),
    partial(RewardShifting, bias=-1),
    partial(ObservationScaling, scale=2),
    ObservationDifferences,
]


def frames(device=CPU):
    picture = tensor([[0, 255], [51, 102], [1, 2], [3, 4]], dtype=torch.uint8).view(4, 1, 1, 2)
    return {"picture": picture.to(device), "speed": tensor([[10.0], [30], [10], [30]], device=device)}


def encode(space, raw, layout=None):
    chain = create_data_transformer(None, Spaces(space, Discrete(2), layout), CPU)
    encoded = chain.transform_observation({"observation": raw})["observation"]
    assert encoded.shape[1:] == chain.output_spaces["observation"].shape
    return encoded


def test_frame_stacker_joins_chosen_fields_oldest_first():
    stacker = FrameStacker(BOXES, stack_size=2, fields=["picture"])
    stacked = stacker.transform_observation(frames())
    assert stacked["picture"].tolist() == [[[[0, 255]], [[51, 102]]], [[[1, 2]], [[3, 4]]]]
    assert stacked["speed"].tolist() == [[30], [30]]
    assert stacker.output_spaces == {"picture": Box(0, 255, (2, 1, 2), np.uint8), "speed": BOXES["speed"]}


def test_scaling_multiplies_each_column_and_its_bounds():
    table = {"cars": Box(-1, 1, (2, 3))}
    scaling = ObservationScaling(table, scale=(1, 5, 10))
    assert scaling.transform_observation({"cars": torch.ones(1, 2, 3)})["cars"].tolist() == [[[1, 5, 10]] * 2]
    assert scaling.output_spaces["cars"].low.tolist() == [[-1, -5, -10]] * 2
    with pytest.raises(UserError, match="has 2 factors"):
        ObservationScaling(table, scale=(1, 2))


def test_differences_give_each_change_and_the_newest_reading():
    differences = ObservationDifferences({"speeds": Box(0, 9, (3,))}, scale=10)
    changed = differences.transform_observation({"speeds": tensor([[1.0, 3.0, 2.5]])})
    assert changed["speeds"].tolist() == [[20, -5, 2.5]]


def test_pixels_are_scaled_exactly_once():
    scaled = ImageScaleTransformer(BOXES).transform_observation(frames())
    assert as_float(scaled["picture"])[:2].flatten().tolist() == pytest.approx([-1, 1, -0.6, -0.2])
    assert as_float(frames()["picture"])[:2].flatten().tolist() == pytest.approx([0, 1, 0.2, 0.4])
    assert scaled["speed"].equal(frames()["speed"])


def test_observation_normalizer_learns_only_when_told_and_clips():
    normalizer = ObservationNormalizer(BOXES, clipping=3)
    normalizer.observe_observations(frames())
    for _ in range(2):
        output = normalizer.transform_observation(frames() | {"speed": tensor([[0.0], [25], [1000]])})
        assert output["speed"].flatten().tolist() == pytest.approx([-2, 0.5, 3])
    assert output["picture"].equal(frames()["picture"])


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_running_moments_equal_those_of_all_the_data(sizes):
    data, moments = 1e6 + torch.randn(sum(sizes), 3, dtype=torch.float64), RunningMoments((3,))
    for batch in data.split(sizes):
        moments.update(batch)
    torch.testing.assert_close((moments.variance, moments.mean), torch.var_mean(data, 0, correction=0))


def test_reward_normalizer_scales_by_the_discounted_return_and_subtracts_nothing():
    normalizer = RewardNormalizer(BOXES, gamma=0.5)
    normalizer.observe_rewards(tensor([[4.0], [4]]), tensor([[False], [False]]))
    normalizer.observe_rewards(tensor([[4.0], [4]]), tensor([[True], [False]]))
    deviation = np.std([4, 6, 7, 4])
    assert normalizer.transform_reward(tensor([0.0, 4, 1e6])).tolist() == pytest.approx(
        [0, 4 / deviation, 10]
    )
    assert normalizer.restore_value(tensor(1.0)).item() == pytest.approx(deviation)


def test_reward_transformers_apply_in_order():
    ctors = [partial(RewardScaling, scale=0.1), partial(RewardClipping, minmax=(-1, 2))]
    chain = create_data_transformer(ctors, Spaces(Discrete(2), Discrete(2)), CPU)
    assert chain.transform_reward(tensor([-50.0, 5, 200])).tolist() == [-1, 0.5, 2]
    assert chain.restore_value(tensor(3.0)) == 30


def test_categories_become_one_hot():
    assert encode(Discrete(3, start=-1), tensor([-1, 1])).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert encode(MultiDiscrete([2, 3], start=[0, 5]), tensor([[1, 6]])).tolist() == [[0, 1, 0, 1, 0]]


def test_image_layout_and_scale_follow_the_space_and_the_suite():
    pixels, floats = torch.full((1, 4, 128, 64), 255, dtype=torch.uint8), torch.rand(1, 84, 84, 5)
    assert as_float(encode(Box(0, 255, (4, 128, 64), np.uint8), pixels)).equal(torch.ones(1, 4, 128, 64))
    assert as_float(encode(Box(0, 1, (84, 84, 5)), floats)).equal(floats.permute(0, 3, 1, 2))
    assert encode(Box(0, 1, (84, 84, 5)), floats, layout="CHW").equal(floats)
    assert as_float(encode(Box(0, 9, (1,), np.uint8), tensor([[9]], dtype=torch.uint8))).item() == 9


def test_an_unknown_field_is_refused():
    with pytest.raises(UserError, match="Did you mean 'speed'"):
        ObservationNormalizer(BOXES, fields=["sped"])


@pytest.mark.parametrize("ctor", ALL)
def test_a_transformer_works_where_its_input_lies_and_keeps_its_state_in_place(ctor, accelerator):
    transformer, reward = ctor(BOXES), torch.ones(3, device=accelerator)
    outputs = [*transformer.transform_observation(frames(accelerator)).values()]
    outputs += [transformer.transform_reward(reward), transformer.restore_value(reward)]
    assert {each.device for each in outputs} == {accelerator}
    assert {each.device for each in transformer.state_dict().values()} <= {CPU}


@pytest.mark.parametrize("ctor", ALL)
def test_statistics_are_updated_on_the_device(ctor, accelerator):
    transformer, reward = ctor(BOXES).to(accelerator), torch.ones(3, 2, device=accelerator)
    transformer.observe_observations(frames(accelerator))
    transformer.observe_rewards(reward, reward > 0)
    assert {each.device for each in transformer.state_dict().values()} <= {accelerator}


def test_the_chain_keeps_its_state_on_the_device_that_it_is_given(accelerator):
    spaces = Spaces(Dict(BOXES | {"gear": Discrete(3)}), Discrete(2), "CHW")
    for option, device in [(None, accelerator), ("cpu", CPU)]:
        chain = create_data_transformer(ALL, spaces, accelerator, device=option)
        assert {each.device for each in chain.state_dict().values()} == {device}
        live = chain.transform_observation(frames(accelerator) | {"gear": torch.zeros(4, device=accelerator)})
        assert {each.device for each in live.values()} == {accelerator}
