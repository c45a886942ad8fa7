"""Environments and parts with the slips that users make. Name one as 'tests.awkward:OldStep-v0'."""

import gin
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, NormalizeReward

from framework.networks.encoders import MlpEncoder
from tests.probes import Probe, register

gin.constant("awkward.LAYERS", (24, 24))


def awkward(name, **kwargs):
    return f"create_environment.env_name = 'tests.awkward:{name}-v0'", f"suite_gym.load.env_kwargs = {kwargs}"


@register
class WithMetrics(Probe):
    """Ends after one step, with the given metrics."""

    def __init__(self, metrics=()):
        self.metrics = metrics

    def step(self, action):
        return self.observe(), 1.0, True, False, {"episode_metrics": self.metrics or {}}


@register
class OldStep(WithMetrics):
    def step(self, action):
        return self.observe(), 1.0, True, {}


@register
class SixValues(WithMetrics):
    def step(self, action):
        return self.observe(), 1.0, 3.0, True, False, {"is_success": np.float32(1)}


@register
class OldReset(WithMetrics):
    def reset(self):
        return self.observe()


@register
class BareReset(WithMetrics):
    def reset(self, *, seed=None, options=None):
        return self.observe()


@register
class NoOptions(WithMetrics):
    def reset(self, seed=None):
        return super().reset(seed=seed)


@register
class Category(WithMetrics):
    def __init__(self, value=0, size=3, num_actions=2):
        self.value, self.metrics = value, {}
        self.observation_space, self.action_space = Discrete(size, start=-1), Discrete(num_actions)

    def observe(self):
        return self.value


class Camera(WithMetrics):
    def __init__(self, shape):
        self.observation_space, self.metrics = Box(0, 255, shape, np.uint8), {}

    def observe(self):
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


gymnasium.register("Normalised-v0", lambda: NormalizeReward(NormalizeObservation(WithMetrics())))
gymnasium.register("Stacked-v0", lambda shape: FrameStackObservation(Camera(shape), 2))


@gin.configurable(denylist=["space"])
class KeywordEncoder(MlpEncoder):
    def __init__(self, space, **kwargs):
        super().__init__(space, [kwargs.pop("width", 3)], **kwargs)


@gin.configurable(denylist=["space"])
class GrowingEncoder(MlpEncoder):
    """Is wider each time that it is built."""

    width = 2

    def __init__(self, space):
        GrowingEncoder.width += 1
        super().__init__(space, [self.width])
