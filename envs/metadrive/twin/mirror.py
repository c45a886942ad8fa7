"""Copies a scene of MetaDrive into the twin's records, so that one kernel can observe both simulators."""

import math
from typing import Any

import numpy as np

from envs.metadrive.road_users import extent_m, is_obstacle, other_bodies
from envs.metadrive.twin.map_reader import join_maps, read_map
from envs.metadrive.twin.records import CAR, POSE, WORLD


class Mirror:
    """One episode of MetaDrive as a batch of one: `atlas`, `worlds` and `cars`. Build it after the reset.

    Args:
        trail_steps: for how many steps `trails` keeps the cars' poses.
    """

    def __init__(self, simulator: Any, trail_steps: int = 0) -> None:
        self._ego, self._simulator = simulator.agent, simulator
        graph = simulator.current_map.road_network.graph
        self.atlas = join_maps([read_map(graph, self._ego.navigation.checkpoints)])
        self.worlds, self.cars = np.zeros(1, WORLD), np.zeros((1, 1), CAR)
        self.worlds["speeds"], self.worlds["headings"] = self._ego.speed, self._ego.heading_theta
        self.trails = np.zeros((1, trail_steps, self.cars.shape[1]), POSE)
        self.copy_cars()

    @property
    def episodes(self) -> tuple[Any, Any, Any, np.ndarray]:
        """The first arguments of a kernel that observes."""
        return self.atlas, self.worlds, self.cars, np.zeros(1, np.int64)

    def advance(self) -> None:
        """Extend the history. Call it after each step of the simulator."""
        world, ego = self.worlds[0], self._ego
        if len(trail := self.trails[0]):
            poses = trail[world["num_steps"] % len(trail)]
            for name in POSE.names or ():
                poses[name] = self.cars[0][name]
            poses["half_length"][world["num_cars"] :] = 0.0  # which marks a pose as absent
            self.copy_cars()
        speeds, headings = world["speeds"], world["headings"]
        speeds[:] = *speeds[1:], ego.speed
        headings[:] = *headings[1:], headings[-1] + math.remainder(ego.heading_theta - headings[-1], math.tau)
        world["steering"], world["throttle"] = ego.steering, ego.throttle_brake
        world["num_steps"] += 1

    def copy_cars(self) -> list[Any]:
        """Copy what the ego can see of every car, and return MetaDrive's own in the same order."""
        vehicles = [self._ego, *other_bodies(self._simulator)]
        if len(vehicles) > (room := self.cars.shape[1]):  # at the start, and when traffic respawns
            trails = np.zeros((*self.trails.shape[:2], len(vehicles)), POSE)
            trails[..., :room] = self.trails
            self.cars, self.trails = np.zeros((1, len(vehicles)), CAR), trails
        self.worlds["num_cars"], cars = len(vehicles), self.cars[0, : len(vehicles)]
        cars["position"] = [complex(each.origin.getX(), each.origin.getY()) for each in vehicles]
        cars["heading"] = [
            math.radians(each.origin.getH() + 90 * (not is_obstacle(each))) for each in vehicles
        ]
        cars["velocity"] = [complex(*each.body.getLinearVelocity().xy) for each in vehicles]
        cars["direction"], cars["speed"] = np.exp(1j * cars["heading"]), abs(cars["velocity"])
        cars["half_length"], cars["half_width"] = np.transpose([extent_m(each) for each in vehicles]) / 2
        cars["leg"][0] = self._ego.navigation._target_checkpoints_index[0]
        return vehicles
