"""What the driver sees. Building one imports no simulator, so the trainer can learn the spaces cheaply."""

from collections import deque
from typing import Annotated, Any, Protocol

import gin
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from framework.core.annotations import Range

_SPEED_UNIT = 100.0  # m/s


class Observation(Protocol):
    space: Space

    def reset(self, simulator: Any) -> None: ...

    def advance(self) -> None:
        """Called after each step of the simulator, also when the agent does not look."""

    def observe(self) -> Any: ...


@gin.configurable
class BirdEyeObservation:
    """The bird's-eye observation, a dict of `bev` and `vel`.

    `bev` is a uint8 picture from above with the car heading up, [5, resolution, resolution]. `vel` holds the
    latest speeds in units of 100 m/s, [velocity_steps], oldest first.

    Args:
        resolution: the picture's height and width in pixels.
        range_m: how far it reaches from the car to each side.
    """

    def __init__(
        self,
        velocity_steps: Annotated[int, Range(1, 100)] = 1,
        resolution: Annotated[int, Range(16, 512)] = 84,
        range_m: Annotated[float, Range(5, 200)] = 30.0,
    ) -> None:
        from envs.metadrive.birdeye import NUM_CHANNELS, BirdEyeView

        picture = Box(0, 255, (NUM_CHANNELS, resolution, resolution), np.uint8)
        self.space: Space = Dict({"bev": picture, "vel": Box(0.0, 1.0, (velocity_steps,))})
        self._view = BirdEyeView(resolution, range_m)
        self._speeds = deque([0.0] * velocity_steps, maxlen=velocity_steps)

    def reset(self, simulator: Any) -> None:
        self._view.reset(simulator)
        self._ego = simulator.agent
        self._speeds.extend([self._speed()] * len(self._speeds))

    def advance(self) -> None:
        self._view.advance()
        self._speeds.append(self._speed())

    def observe(self) -> dict[str, np.ndarray]:
        return {"bev": self._view.draw(), "vel": np.array(self._speeds, np.float32)}

    def _speed(self) -> float:
        return min(self._ego.speed / _SPEED_UNIT, 1.0)


class StateObservation:
    """MetaDrive's own observation: 19 numbers on the car and its route, and 240 lidar rays."""

    def __init__(self) -> None:
        self.space: Space = Box(0.0, 1.0, (259,))

    def reset(self, simulator: Any) -> None:
        from metadrive.obs.state_obs import LidarStateObservation

        self._stock, self._ego = LidarStateObservation(simulator.config), simulator.agent

    def advance(self) -> None:
        """Do nothing, as this observation keeps no history."""

    def observe(self) -> np.ndarray:
        return self._stock.observe(self._ego)
