import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn
from torch.nn import functional

from framework.core.errors import UserError
from framework.networks.encoders import ImagePlanesEncoder, ImpalaEncoder, NatureCnnEncoder
from framework.networks.patches import PatchEncoder
from framework.networks.policy_value import DisjointPolicyValueNetwork

BIRDEYE = Dict(bev=Box(0, 255, (5, 84, 84), np.uint8), vel=Box(0, 1, (2,)))


def test_impala_equals_the_network_written_out():
    encoder = ImpalaEncoder(Box(0, 255, (6, 84, 84), np.uint8))
    image = torch.randint(256, (2, 6, 84, 84)).byte()
    layers = iter([module for module in encoder.modules() if isinstance(module, nn.Conv2d)])

    def convolve(x):
        layer = next(layers)
        nn.init.normal_(layer.bias, std=0.1)  # it starts at zero, which would hide a misplaced one
        return functional.conv2d(x, layer.weight.contiguous(), layer.bias, padding=1)

    x = image / 255
    for _ in range(3):
        x = functional.max_pool2d(convolve(x), 3, stride=2, padding=1)
        for _ in range(2):
            x = x + convolve(convolve(x.relu()).relu())
    assert x.flatten(1).shape == (2, 3872)
    expected, actual = encoder.linear(x.flatten(1).relu()).relu(), encoder(image)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(each.sum(), list(encoder.parameters())) for each in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_nature_cnn_equals_the_network_written_out():
    encoder = NatureCnnEncoder(Box(0, 255, (4, 84, 84), np.uint8))
    image = torch.randint(256, (2, 4, 84, 84)).byte()
    x = image / 255
    for layer, stride in zip(encoder.convolutions[::2], (4, 2, 1), strict=True):
        x = functional.conv2d(x, layer.weight.contiguous(), layer.bias, stride).relu()
    torch.testing.assert_close(encoder(image), encoder.linear(x.flatten(1)).relu())
    assert sum(each.numel() for each in encoder.parameters()) == 1_684_128
    assert NatureCnnEncoder(Box(0, 1, (1, 36, 36)))(torch.ones(1, 1, 36, 36)).shape == (1, 512)
    with pytest.raises(UserError, match="36 pixels a side"):
        NatureCnnEncoder(Box(0, 1, (1, 35, 84)))


@pytest.mark.parametrize("convert", [torch.Tensor.byte, lambda pixels: pixels / 255])
def test_the_patch_encoder_equals_the_network_written_out(convert):
    encoder, pixels = (
        PatchEncoder(BIRDEYE, channels=[8, 6], hidden_sizes=[7]),
        torch.randint(256, (2, 5, 84, 84)),
    )
    nn.init.normal_(encoder.embedding.bias)
    speeds, first, second = torch.rand(2, 2), encoder.embedding, encoder.convolutions[0]
    x = functional.conv2d(pixels / 255, first.weight.view(8, 5, 4, 4), first.bias, stride=4).relu()
    x = functional.conv2d(x, second.weight.contiguous(), second.bias, stride=2, padding=1).relu()
    assert x.shape == (2, 6, 11, 11)
    expected = encoder.layers[0](torch.cat([x.movedim(1, -1).flatten(1), speeds], 1)).relu()
    torch.testing.assert_close(encoder({"bev": convert(pixels), "vel": speeds}), expected)
    with pytest.raises(UserError, match="that 4 divides, not 84×30"):
        PatchEncoder(Box(0, 1, (1, 84, 30)))


def test_the_patch_encoder_squeezes_its_grid_and_gates_its_first_layer():
    encoder = PatchEncoder(Box(0, 1, (1, 8, 8)), [5], [6, 4], squeezed_channels=3, num_gated_blocks=2)
    image, (squeeze,), (first, *blocks, _, last, _) = (
        torch.rand(2, 1, 8, 8),
        encoder.convolutions,
        encoder.layers,
    )
    x = functional.conv2d(image, encoder.embedding.weight.view(5, 1, 4, 4), encoder.embedding.bias, 4).relu()
    x = first((x.movedim(1, -1) @ squeeze.weight.flatten(1).T + squeeze.bias).flatten(1))
    assert first.in_features == 12 and len(blocks) == 2
    for _, widen, _, narrow in (block.branch for block in blocks):
        both = widen((x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt())
        x = x + narrow(both[:, :6] * both[:, 6:].sigmoid())
    torch.testing.assert_close(encoder(image), last(x.relu()).relu())
    with pytest.raises(UserError, match="need a layer in hidden_sizes"):
        PatchEncoder(BIRDEYE, hidden_sizes=[], num_gated_blocks=1)


def test_each_velocity_step_becomes_a_constant_plane():
    encoder = ImagePlanesEncoder(BIRDEYE, image_encoder_ctor=nn.Identity)
    joined = encoder({"bev": torch.full((1, 5, 84, 84), 51).byte(), "vel": torch.tensor([[0.25, 0.5]])})
    assert joined.shape == (1, 7, 84, 84)
    assert [plane.unique().item() for plane in joined[0]] == pytest.approx([0.2] * 5 + [0.25, 0.5])


def test_an_encoder_that_does_not_fit_the_observation_is_refused():
    with pytest.raises(UserError, match="@DefaultEncoder"):
        ImpalaEncoder(BIRDEYE)
    with pytest.raises(UserError, match="takes one image"):
        ImagePlanesEncoder(Box(0, 1, (4,)))
    with pytest.raises(UserError, match=r"must return \[batch, features\]"):
        DisjointPolicyValueNetwork({"observation": Box(0, 1, (4, 4))}, Discrete(2), nn.Identity)


@pytest.mark.parametrize("kind", [ImpalaEncoder, PatchEncoder])
def test_bfloat16_rounds_gradient_steps_alone(kind):
    space, image = Box(0, 255, (3, 16, 16), np.uint8), torch.randint(256, (8, 3, 16, 16)).byte()
    exact, rounded = kind(space), kind(space, bfloat16=True)
    rounded.load_state_dict(exact.state_dict())
    with torch.no_grad():
        assert torch.equal(rounded(image), exact(image))

    def gradient(encoder):
        parts = torch.autograd.grad(encoder(image).square().mean(), list(encoder.parameters()))
        return torch.cat([part.flatten() for part in parts])

    assert 1e-4 < (gradient(rounded) - gradient(exact)).norm() / gradient(exact).norm() < 0.1
