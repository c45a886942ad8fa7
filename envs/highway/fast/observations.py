"""highway-env's kinematic observations without pandas, which takes most of their time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from highway_env.envs.common.observation import KinematicObservation, KinematicsGoalObservation
from highway_env.vehicle.kinematics import Vehicle

_FEATURES: dict[str, Callable[[Any], float]] = {
    "presence": lambda car: 1.0,
    "x": lambda car: car.position[0],
    "y": lambda car: car.position[1],
    "vx": lambda car: car.speed * math.cos(car.heading),
    "vy": lambda car: car.speed * math.sin(car.heading),
    "heading": lambda car: car.heading,
    "cos_h": lambda car: math.cos(car.heading),
    "sin_h": lambda car: math.sin(car.heading),
    "cos_d": lambda car: car.destination_direction[0],
    "sin_d": lambda car: car.destination_direction[1],
    "long_off": lambda car: car.lane.local_coordinates(car.position)[0],
    "lat_off": lambda car: car.lane.local_coordinates(car.position)[1],
    "ang_off": lambda car: car.lane_offset[2],
}
_RELATIVE, _INTENTIONS = ("x", "y", "vx", "vy"), ("cos_d", "sin_d")


def _describe(thing: Any, features: Sequence[str]) -> list[float]:
    if type(thing).to_dict is Vehicle.to_dict:
        return [_FEATURES[name](thing) for name in features]
    known = thing.to_dict()
    return [known.get(name, math.nan) for name in features]


class _Kinematics(KinematicObservation):  # type: ignore[misc]
    def observe(self) -> np.ndarray:
        ego = self.observer_vehicle
        others = self.env.road.close_objects_to(
            ego,
            self.env.PERCEPTION_DISTANCE,
            count=self.vehicles_count - 1,
            see_behind=self.see_behind,
            sort=self.order == "sorted",
            vehicles_only=not self.include_obstacles,
        )
        table = np.array([_describe(each, self.features) for each in (ego, *others)])
        columns = dict(zip(self.features, table.T, strict=True))
        for name, column in columns.items():
            if name in _RELATIVE and not self.absolute:
                column[1:] -= column[0]
            elif name in _INTENTIONS and not self.observe_intentions:
                column[1:] = 0
        if self.normalize:
            columns = self.normalize_obs(columns)
        observation = np.zeros((self.vehicles_count, len(self.features)), np.float32)
        observation.T[:, : len(table)] = [columns[name] for name in self.features]
        if self.order == "shuffled":
            self.env.np_random.shuffle(observation[1:])
        return observation


class _Goal(KinematicsGoalObservation):  # type: ignore[misc]
    def observe(self) -> dict[str, np.ndarray]:
        ego = self.observer_vehicle
        state, goal = (_describe(each, self.features) / self.scales for each in (ego, ego.goal))
        return {"observation": state, "achieved_goal": state.copy(), "desired_goal": goal}


def speed_up(observer: Any) -> None:
    """Give an observation type the faster `observe`, if there is one for its very class."""
    faster = {KinematicObservation: _Kinematics, KinematicsGoalObservation: _Goal}
    observer.__class__ = faster.get(type(observer), type(observer))
