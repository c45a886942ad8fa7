"""highway-env's observations without pandas and Python's loops, which take most of their time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from highway_env.envs.common.observation import (
    KinematicObservation,
    KinematicsGoalObservation,
    OccupancyGridObservation,
)
from highway_env.utils import lmap
from highway_env.vehicle.kinematics import Vehicle

from envs.highway.fast.compiling import entry_point
from envs.highway.fast.lanes import locate, middle_at, unit

_FEATURES: dict[str, Callable[[Any], float]] = {
    "presence": lambda car: 1.0,
    "x": lambda car: car.position[0],
    "y": lambda car: car.position[1],
    "vx": lambda car: car.speed * math.cos(car.heading),
    "vy": lambda car: car.speed * math.sin(car.heading),
    "heading": lambda car: car.heading,
    "cos_h": lambda car: math.cos(car.heading),
    "sin_h": lambda car: math.sin(car.heading),
    "cos_d": lambda car: _towards_destination(car).real,
    "sin_d": lambda car: _towards_destination(car).imag,
    "long_off": lambda car: car.lane.local_coordinates(car.position)[0],
    "lat_off": lambda car: car.lane.local_coordinates(car.position)[1],
    "ang_off": lambda car: car.lane_offset[2],
}
_RELATIVE, _INTENTIONS = ("x", "y", "vx", "vy"), ("cos_d", "sin_d")
_LANES_SEEN_M = 100.0  # by an occupancy grid, ahead and behind


def _towards_destination(car: Any) -> complex:
    if not getattr(car, "route", None):
        return 0j
    lanes, (start, end, lane_id) = car.road.network.table, car.route[-1]
    way = lanes.ends[lanes.row_of[start, end, lane_id or 0]] - complex(*car.position.tolist())
    return way and way / abs(way)


def _describe(thing: Any, features: Sequence[str]) -> list[float]:
    if type(thing).to_dict is Vehicle.to_dict:
        return [_FEATURES[name](thing) for name in features]
    known = thing.to_dict()
    return [known.get(name, math.nan) for name in features]


class _Kinematics(KinematicObservation):  # type: ignore[misc]
    """A row of features for the ego, and one for each of the nearest others."""

    def observe(self) -> np.ndarray:
        table = np.array(
            [_describe(each, self.features) for each in (self.observer_vehicle, *self._nearest())]
        )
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

    def _nearest(self) -> list[Any]:
        """Return the others in sight, by their distance along the ego's lane unless the order is shuffled."""
        ego, road = self.observer_vehicle, self.env.road
        things = road.vehicles + road.objects * self.include_obstacles
        points = np.array([each.position for each in (ego, *things)]).view(complex)[:, 0]
        lanes = road.network.table
        ahead_m = _ahead_m(lanes.rows, lanes.row_of[ego.lane_index], points)[1:]
        is_seen = ahead_m > -2 * ego.LENGTH
        is_seen[: len(road.vehicles)] |= self.see_behind
        is_seen &= abs(points[1:] - points[0]) < self.env.PERCEPTION_DISTANCE
        order = abs(ahead_m).argsort(kind="stable") if self.order == "sorted" else np.arange(len(things))
        seen = [things[row] for row in order[is_seen[order]].tolist() if things[row] is not ego]
        return seen[: self.vehicles_count - 1]


@entry_point
def _ahead_m(lanes: np.ndarray, row: int, points: np.ndarray) -> np.ndarray:
    """Return how far along a lane each point is ahead of the first."""
    along_m = np.empty(len(points))
    for index, point in enumerate(points):
        along_m[index], _ = locate(lanes[row], point)
    return along_m - along_m[0]


class _Goal(KinematicsGoalObservation):  # type: ignore[misc]
    """The features of the ego and of its goal."""

    def observe(self) -> dict[str, np.ndarray]:
        ego = self.observer_vehicle
        state, goal = (_describe(each, self.features) / self.scales for each in (ego, ego.goal))
        return {"observation": state, "achieved_goal": state.copy(), "desired_goal": goal}


class _Grid(OccupancyGridObservation):  # type: ignore[misc]
    """A layer of cells round the ego for each feature of the cars, and one for the lanes."""

    def observe(self) -> np.ndarray:
        ego, road = self.observer_vehicle, self.env.road
        self.grid.fill(0)
        # Of several cars in one cell, the road's first is seen.
        for car in reversed(road.vehicles):
            known = self.normalize(_as_seen_from(ego, car, ["x", "y", *self.features]))
            # As highway-env scales a place back, its rounding decides the cell of a car on an edge.
            ranges = self.features_range
            place = [
                lmap(known[axis], [-1, 1], ranges[axis]) if axis in ranges else known[axis] for axis in "xy"
            ]
            row, column = self.pos_to_index(place, relative=True)
            if 0 <= row < self.grid.shape[1] and 0 <= column < self.grid.shape[2]:
                self.grid[:, row, column] = [known.get(name, 0) for name in self.features]
        if "on_road" in self.features:
            _draw_lanes(
                self.grid[self.features.index("on_road")],
                road.network.table.rows,
                complex(*ego.position),
                float(ego.heading * self.align_to_vehicle_axes),
                complex(*self.grid_size[:, 0]),
                complex(*self.grid_step),
            )
        return (self.grid.clip(-1, 1) if self.clip else self.grid).astype(np.float32)


def _as_seen_from(ego: Any, car: Any, features: Sequence[str]) -> dict[str, float]:
    names = [name for name in features if name in _FEATURES]
    known = dict(zip(names, _describe(car, names), strict=True))
    return known | {name: known[name] - _FEATURES[name](ego) for name in _RELATIVE if name in known}


@entry_point
def _draw_lanes(
    layer: np.ndarray, lanes: np.ndarray, place: complex, heading: float, corner_m: complex, cell_m: complex
) -> None:
    """Set the cells of a grid round `place` that hold one of the points along each lane's middle.

    The grid's rows follow `heading`, and its first cell begins at `corner_m`.
    """
    for lane in lanes:
        along_m, _ = locate(lane, place)
        first_m, spacing_m = along_m - _LANES_SEEN_M, min(cell_m.real, cell_m.imag)
        stride_m = (first_m + spacing_m) - first_m  # numpy's arange rounds so, and numba's does not
        for index in range(math.ceil((along_m + _LANES_SEEN_M - first_m) / spacing_m)):
            point = middle_at(lane, min(max(first_m + index * stride_m, 0.0), lane["length_m"]))
            local = (point - place) * unit(-heading) - corner_m
            row, column = math.floor(local.real / cell_m.real), math.floor(local.imag / cell_m.imag)
            if 0 <= row < layer.shape[0] and 0 <= column < layer.shape[1]:
                layer[row, column] = 1


def speed_up(observer: Any) -> None:
    """Give an observation type the faster `observe`, if there is one for its very class and features."""
    if set(getattr(observer, "features", ())) - {*_FEATURES, "on_road"}:
        return
    faster = {KinematicObservation: _Kinematics, KinematicsGoalObservation: _Goal}
    if type(observer) is OccupancyGridObservation and not (observer.as_image or observer.absolute):
        faster[OccupancyGridObservation] = _Grid
    observer.__class__ = faster.get(type(observer), type(observer))
