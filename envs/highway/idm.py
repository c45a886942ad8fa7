"""Hands the ego's seat to the model that drives highway-env's traffic: IDM, with MOBIL for lane changes."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from highway_env.envs.common.action import DiscreteAction, DiscreteMetaAction
from highway_env.vehicle.behavior import IDMVehicle

_LOOK_AHEAD_SECONDS = 1.5  # a meta-action picks the target speed nearest to where IDM's would be by then


class _IdmEgo(IDMVehicle):  # type: ignore[misc]
    """An IDM vehicle with the attributes that rewards, masks and observations read from the ego."""

    target_speeds: np.ndarray

    @property
    def speed_index(self) -> int:
        return int(np.abs(self.target_speeds - self.speed).argmin())

    def index_to_speed(self, index: int) -> float:
        return float(self.target_speeds[index])


def seat_idm(simulator: Any, destination: str | None = None) -> Any:
    """Replace the ego with an IDM vehicle, and return a neutral action to step with.

    The vehicle aims for the fastest speed that a policy could choose. An ego that steers has no route, so
    IDM plans one to `destination`.
    """
    action_type, vehicles = simulator.action_type, simulator.road.vehicles
    place = vehicles.index(simulator.vehicle)
    simulator.vehicle = vehicles[place] = _in_place_of(simulator.vehicle, destination)

    space = simulator.action_space
    if isinstance(action_type, DiscreteMetaAction):
        return action_type.actions_indexes["IDLE"]
    return np.zeros(space.shape, space.dtype) if isinstance(space, Box) else space.n // 2


def idm_action(simulator: Any, destination: str | None = None) -> Any:
    """Return the action nearest to what IDM would do now in the ego's place. It changes nothing."""
    ego, action_type, vehicles = simulator.vehicle, simulator.action_type, simulator.road.vehicles
    idm, place = _in_place_of(ego, destination), vehicles.index(ego)
    idm.route, idm.target_lane_index = copy.copy(idm.route), getattr(ego, "target_lane_index", ego.lane_index)
    idm.timer = 2 * idm.LANE_CHANGE_DELAY  # so that it considers a change of lane
    vehicles[place] = idm
    try:
        idm.follow_road()
        lane_before = idm.target_lane_index[2]
        idm.act()
    finally:
        vehicles[place] = ego
    if isinstance(action_type, DiscreteMetaAction):
        return _meta_action(simulator, idm, idm.target_lane_index[2] - lane_before)
    ranges = {"acceleration": action_type.acceleration_range, "steering": action_type.steering_range}
    names = ["acceleration"] * action_type.longitudinal + ["steering"] * action_type.lateral
    action = np.array([np.interp(idm.action[name], ranges[name], (-1, 1)) for name in names], np.float32)
    if not isinstance(action_type, DiscreteAction):
        return action
    choices = np.rint((action + 1) / 2 * (action_type.actions_per_axis - 1)).astype(int)
    return np.ravel_multi_index(tuple(choices), [action_type.actions_per_axis] * len(names))


def _meta_action(simulator: Any, idm: _IdmEgo, lanes_to_the_right: int) -> int:
    wanted_speed = idm.speed + idm.action["acceleration"] * _LOOK_AHEAD_SECONDS
    gears_up = np.abs(idm.target_speeds - wanted_speed).argmin() - simulator.vehicle.speed_index
    by_urgency = {
        "SLOWER": gears_up < 0,
        "LANE_LEFT": lanes_to_the_right < 0,
        "LANE_RIGHT": lanes_to_the_right > 0,
        "FASTER": gears_up > 0,
        "IDLE": True,
    }
    numbers = simulator.action_type.actions_indexes
    legal = simulator.get_available_actions()
    return next(numbers[name] for name, is_due in by_urgency.items() if is_due and numbers.get(name) in legal)


def _in_place_of(ego: Any, destination: str | None) -> _IdmEgo:
    speeds = getattr(ego, "target_speeds", np.array([ego.lane.speed_limit]))
    route = getattr(ego, "route", None)
    idm = _IdmEgo(ego.road, ego.position, ego.heading, ego.speed, target_speed=speeds.max(), route=route)
    idm.target_speeds = speeds
    if destination and not route:
        idm.plan_route_to(destination)
    return idm
