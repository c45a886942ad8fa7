"""The observations of the MetaDrive task by name, and the one that MetaDrive computes itself."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from envs.metadrive.sensors import STATE_SENSORS
from envs.sim.observations import BirdEyeObservation, ObjectsObservation, Observer
from envs.sim.state import State
from framework.core.spaces import PLAIN_KEY, Arrays


@runtime_checkable
class StockObserver(Protocol):
    """One that reads MetaDrive itself there, and not its mirror."""

    def observe_stock(self, simulator: Any) -> Any: ...


class StateObservation:
    """MetaDrive's own observation: 19 numbers on the car and its route, and 240 lidar rays."""

    trail_steps = 0

    def __init__(self) -> None:
        self.space: Space = Box(0.0, 1.0, (STATE_SENSORS.size,))
        self._stock: Any = None

    def follow(self, config: Mapping[str, Any]) -> None:
        """Take the size that MetaDrive's options give it."""
        if config.keys() & {"vehicle_config", "random_agent_model"}:
            from metadrive.obs.state_obs import LidarStateObservation

            from envs.metadrive.simulator import Simulator

            stock = LidarStateObservation(Simulator.default_config().update(dict(config)))
            self.space = Box(0.0, 1.0, stock.observation_space.shape)

    def observe_stock(self, simulator: Any) -> np.ndarray:
        from metadrive.obs.state_obs import LidarStateObservation

        self._stock = self._stock or LidarStateObservation(simulator.config)
        return self._stock.observe(simulator.agent)

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        from envs.metadrive.twin.lidar import observe_state

        observe_state(state, rows, STATE_SENSORS, out[PLAIN_KEY])


OBSERVATIONS: dict[str, type[Observer]] = {
    "BirdEye": BirdEyeObservation,
    "State": StateObservation,
    "Objects": ObjectsObservation,
}
