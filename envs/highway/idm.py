"""Hands the ego's seat to the model that drives highway-env's traffic: IDM, with MOBIL for lane changes."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from highway_env.envs.common.action import DiscreteMetaAction
from highway_env.vehicle.behavior import IDMVehicle


class _IdmEgo(IDMVehicle):  # type: ignore[misc]
    """An IDM vehicle with the attributes that rewards, masks and observations read from the ego."""

    target_speeds: np.ndarray

    @property
    def speed_index(self) -> int:
        return int(np.abs(self.target_speeds - self.speed).argmin())

    def index_to_speed(self, index: int) -> float:
        return float(self.target_speeds[index])


def seat_idm(simulator: Any) -> Any:
    """Replace the ego with an IDM vehicle, and return a neutral action to step with.

    The vehicle aims for the fastest speed that a policy could choose.
    """
    ego, action_type = simulator.vehicle, simulator.action_type
    speeds = getattr(ego, "target_speeds", np.array([ego.lane.speed_limit]))
    route = getattr(ego, "route", None)
    idm = _IdmEgo(ego.road, ego.position, ego.heading, ego.speed, target_speed=speeds.max(), route=route)
    idm.target_speeds = speeds
    vehicles = simulator.road.vehicles
    simulator.vehicle = vehicles[vehicles.index(ego)] = idm

    space = simulator.action_space
    if isinstance(action_type, DiscreteMetaAction):
        return action_type.actions_indexes["IDLE"]
    return np.zeros(space.shape, space.dtype) if isinstance(space, Box) else space.n // 2
