import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

from framework.core.errors import UserError
from framework.networks.lidar import LidarEncoder

SMALL = {"num_others": 2, "num_rays": 16, "num_sectors": 2, "sector_size": 3, "hidden_sizes": [5]}


def ray_features(number, distance, change):
    if distance == 1:
        return [0.0] * 5
    angle = number * math.tau / 16
    aside = np.clip(distance * math.sin(angle) / 0.1, -2, 2)
    return [1, 0.2 / (distance + 0.03), distance * math.cos(angle) / 0.4, aside, change * (abs(change) < 3)]


@pytest.mark.parametrize("num_frames", [1, 3])
def test_it_equals_plain_loops(num_frames):
    encoder = LidarEncoder(Box(0, 1, (18 * num_frames,)), **SMALL)
    frames = (torch.rand(18) * 1.3 + 0.1 * torch.randn(num_frames, 18)).clamp(0, 1)
    newest, change = frames[-1].tolist(), ((frames[-1] - frames[0]) / 0.04).tolist()
    assert 1 in newest[2:]
    rays = torch.tensor([ray_features(i, newest[2 + i], change[2 + i]) for i in range(16)]).float()
    patches = [encoder.embedding(rays[first : first + 4].T.flatten()) for first in range(0, 16, 4)]
    sectors = [torch.maximum(*patches[first : first + 2]).relu() for first in (0, 2)]
    others = [4 * each - 2 for each in newest[:2]] + [min(2, max(-2, each)) for each in change[:2]]
    expected = encoder.layers(torch.cat([*sectors, torch.tensor(others)]))
    torch.testing.assert_close(encoder(frames.view(1, -1))[0], expected)


@pytest.mark.parametrize(
    ("space", "settings", "words"),
    [
        (Box(0, 1, (260,)), {}, "frames of 259 numbers"),
        (Dict(state=Box(0, 1, (259,))), {}, "one vector"),
        (Box(-5, 5, (259,)), {}, "runs from -5 to 5. Remove any transformer"),
        (Box(0, 1, (259,)), {"num_sectors": 8}, "240 rays do not make 8 equal sectors"),
    ],
)
def test_what_it_would_misread_is_refused(space, settings, words):
    with pytest.raises(UserError, match=words):
        LidarEncoder(space, **settings)


def test_numbers_after_the_rays_count_as_those_before_them():
    space, sizes = Box(0, 1, (22,)), {"num_rays": 8, "num_sectors": 2}
    trailing, plain = LidarEncoder(space, 1, num_trailing=2, **sizes), LidarEncoder(space, 3, **sizes)
    plain.load_state_dict(trailing.state_dict())
    frames = torch.rand(5, 2, 11)
    moved = torch.cat([frames[..., -2:], frames[..., :-2]], 2)
    assert torch.equal(trailing(frames.flatten(1)), plain(moved.flatten(1)))
