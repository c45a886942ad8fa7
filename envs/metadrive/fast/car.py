"""A vehicle as IDM sees it. MetaDrive's own works out its position and speed anew at every use."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from metadrive.component.road_network import Road
from metadrive.utils.math import wrap_to_pi

# So far inside its lane, a car is on no other lane of that road.
_LANE_MARGIN_M = 0.3
_IDLE_BRAKE = 2.0


class Car:
    policy: Any

    def __init__(self, vehicle: Any, find_neighbours: Callable[["Car"], list["Car"]]) -> None:
        self.vehicle, self.navigation = vehicle, vehicle.navigation
        self.lidar, self.get_surrounding_objects = self, find_neighbours  # where IDM asks for them
        self._body, self._system, self._config = vehicle.body, vehicle.system, vehicle.config
        self._max_speed_km_h = vehicle.max_speed_km_h
        self.observe()

    def observe(self) -> None:
        origin, (self._vx, self._vy, _) = self.vehicle.origin, self._body.getLinearVelocity()
        self.position = origin.getX(), origin.getY()
        self.heading_theta = wrap_to_pi(wrap_to_pi(origin.getH() / 180 * math.pi) + math.pi / 2)
        self.speed_km_h = math.sqrt(self._vx**2 + self._vy**2) * 3.6
        self.lane = self.navigation.current_lane

    @property
    def heading(self) -> tuple[float, float]:
        return math.cos(self.heading_theta), math.sin(self.heading_theta)

    @property
    def velocity_km_h(self) -> np.ndarray:
        return np.array([self._vx * 3.6, self._vy * 3.6])

    def drive(self, steering: float, throttle: float) -> None:
        steering, throttle = min(max(steering, -1), 1), min(max(float(throttle), -1), 1)
        force = (
            self._config["max_engine_force"] * throttle
            if throttle >= 0 and self.speed_km_h <= self._max_speed_km_h
            else 0.0
        )
        brake = _IDLE_BRAKE if throttle >= 0 else -throttle * self._config["max_brake_force"]
        for wheel in (0, 1):
            self._system.setSteeringValue(steering * self.vehicle.max_steering, wheel)
        for wheel in range(4):
            self._system.applyEngineForce(force, wheel)
            self._system.setBrake(brake, wheel)

    def locate(self) -> bool:
        """Find its lane and its place on its route after a step. Returns whether it is on any lane."""
        self.observe()
        along_m, aside_m = self.lane.local_coordinates(self.position)
        if not self._keeps_its_lane(along_m, aside_m):
            self.lane, _ = self.navigation._update_current_lane(self.vehicle)
            if not self.vehicle.on_lane:
                return False
            along_m, _ = self.lane.local_coordinates(self.position)
        if self.navigation._update_target_checkpoints(self.lane.index, along_m):
            self._follow_route()
        return True

    def _keeps_its_lane(self, along_m: float, aside_m: float) -> bool:
        """Return whether the car is well inside its lane, so that no ray has to be cast to find it."""
        lane = self.lane
        return (
            _LANE_MARGIN_M < along_m < lane.length - _LANE_MARGIN_M
            and abs(aside_m) < lane.width / 2 - _LANE_MARGIN_M
            and lane in self.navigation.current_ref_lanes
            and math.cos(lane.heading_theta_at(along_m) - self.heading_theta) > 0.1
        )

    def _follow_route(self) -> None:
        navigation, graph = self.navigation, self.navigation.map.road_network.graph
        now, following = (navigation.checkpoints[i : i + 2] for i in navigation._target_checkpoints_index)
        navigation.current_road, navigation.current_ref_lanes = Road(*now), graph[now[0]][now[1]]
        is_last = now[0] == following[0]
        navigation.next_road = None if is_last else Road(*following)
        navigation.next_ref_lanes = None if is_last else graph[following[0]][following[1]]
