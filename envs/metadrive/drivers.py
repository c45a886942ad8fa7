"""MetaDrive's own drivers. Each is built from the simulator, and then gives [steering, throttle]."""

import functools
from collections.abc import Callable
from typing import Any

Driver = Callable[[], Any]


def _idm(simulator: Any) -> Driver:
    from metadrive.policy.idm_policy import IDMPolicy

    return IDMPolicy(simulator.agent, simulator.current_seed).act


def _expert(simulator: Any) -> Driver:
    """Return the PPO policy that ships with MetaDrive. It sees through lidar."""
    from metadrive.examples.ppo_expert.numpy_expert import expert

    return functools.partial(expert, simulator.agent, deterministic=True)


DRIVERS = {"IDM": _idm, "expert": _expert}
