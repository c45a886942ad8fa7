"""The 'Objects' observation. docs/metadrive.md lists its numbers."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.geometry import angle_of, clip, cross, dot, gap_between
from envs.sim.grid import cast_rays
from envs.sim.navigation import route_coordinates
from envs.sim.neighbours import Neighbours, index_of, new_index, sort_agents
from envs.sim.prefetching import prefetch_lines
from envs.sim.scenario import SOLID_SEGMENTS, Record
from envs.sim.state import STEP_SECONDS, State
from envs.sim.view import (
    BLANK_PATH,
    PATH_SPACING_M,
    View,
    nearest_agents,
    open_row,
    path_coordinates,
    path_point,
    starts_a_world,
    trace_path,
)

# What the observation's numbers are divided by.
DISTANCE_UNIT_M, _ASIDE_UNIT_M, _SPEED_UNIT = 20.0, 5.0, 10.0
RAY_RANGE_M = 30.0
RAYS = np.exp(1j * np.radians([0, 10, 22, 40, 65, 90, 145, -145, -90, -65, -40, -22, -10]))
_PADDED_RAYS = np.array(
    [np.resize(RAYS.real, 16), np.resize(RAYS.imag, 16)], np.float32
)  # whole vectors, which the processor tests at once

_SHOWN_POINTS = (1, 2, 3, 5, 7, 10, 13)  # of the path, counted from the ego's
_CAR_RANGE_M = 45.0
_FOCUS_M = 10.0  # cars count as near by their distance from a point so far ahead

SIZES = {"ego": 11, "route": 3 * len(_SHOWN_POINTS), "lines": len(RAYS), "lanes": 12}
NUM_CAR_FEATURES = 13


class Objects(NamedTuple):
    """The observation's entries, each [row, ...]."""

    ego: np.ndarray
    route: np.ndarray
    lines: np.ndarray
    lanes: np.ndarray
    cars: np.ndarray


@entry_point
def observe_objects(state: State, rows: np.ndarray, out: Objects) -> None:
    path, rays_m = BLANK_PATH.copy(), np.empty(_PADDED_RAYS.shape[1], np.float32)
    room = np.empty((2, state.agents.shape[1]), np.int64)
    _observe_rows(state, rows, out, path, rays_m, new_index(state.agents), room)


def sketch(observation: Mapping[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Return what one observation says, as polylines of points in the ego's frame."""
    ray_ends = RAYS * RAY_RANGE_M * ((observation["lines"] + 1) / 2) ** 2
    # The ego's line follows the road's directions, and on the inside of a bend it is shorter than the path.
    angles = np.append(observation["ego"][9] / 3, np.arcsin(np.clip(observation["route"][1::3], -1, 1)))
    lengths_m = (
        np.diff([0, *_SHOWN_POINTS]) * PATH_SPACING_M
        + np.diff(angles) * observation["ego"][6] * _ASIDE_UNIT_M
    )
    route = np.append(0, np.cumsum(lengths_m * np.exp(0.5j * (angles[1:] + angles[:-1]))))
    outline = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1 + 1j])
    cars = [
        complex(x, y) * DISTANCE_UNIT_M
        + complex(ahead, left) * (outline.real * (2.9 + 0.4 * size) + 1.4j * outline.imag)
        for is_present, x, y, ahead, left, size in observation["cars"][:, :6].tolist()
        if is_present
    ]
    return {
        "lines": [np.array([0, end]) for end in ray_ends],
        "route": [route],
        "cars": cars,
    }


@kernel
def _observe_rows(
    state: State,
    rows: np.ndarray,
    out: Objects,
    path: np.ndarray,
    rays_m: np.ndarray,
    index_room: Neighbours,
    room: np.ndarray,
) -> None:
    for place in range(len(rows)):
        view = open_row(state, rows[place])
        ego, width_m = view.ego, view.scenario.lanes[view.ego.first_lane].width_m
        prefetch_lines(view.scenario, SOLID_SEGMENTS, ego.position, RAY_RANGE_M)
        along_m, aside_m = route_coordinates(view.scenario, ego)
        from_edge_m = aside_m + width_m / 2
        off_centre_m = from_edge_m - width_m * (math.floor(from_edge_m / width_m) + 0.5)
        trace_path(view, along_m, path)
        _describe_ego(view.seat, ego, path, from_edge_m, off_centre_m, out.ego[place])
        out.ego[place, 10] = min(1.0, (view.scenario.legs[ego.leg].remaining_m - along_m) / 200)
        _describe_route(path, from_edge_m, out.route[place])

        index = index_of(view.agents, index_room)
        if starts_a_world(state, rows, place):
            sort_agents(index)
        near = nearest_agents(view, index, ego.position + _FOCUS_M * ego.direction, _CAR_RANGE_M, room)
        table = out.cars[place]
        table[len(near) :] = 0.0
        for number in range(min(len(near), len(table))):
            _describe_car(ego, view.agents[near[number]], path, from_edge_m, table[number])
        _describe_lanes(table[: len(near)], off_centre_m, width_m, out.lanes[place])
        _describe_lines(view, rays_m, out.lines[place])


@kernel
def _describe_ego(
    seat: Record, ego: Record, path: np.ndarray, from_edge_m: float, off_centre_m: float, out: np.ndarray
) -> None:
    _, direction, width_m = path_point(path, 0)
    out[0] = ego.speed / _SPEED_UNIT
    out[1] = (seat.speeds[2] - seat.speeds[1]) / STEP_SECONDS / 3
    out[2] = seat.turns[3] / STEP_SECONDS * 2
    out[3] = cross(ego.direction, ego.velocity)
    out[4], out[5] = 3 * seat.steering, seat.throttle
    out[6], out[7] = from_edge_m / _ASIDE_UNIT_M, (width_m - from_edge_m) / _ASIDE_UNIT_M
    out[8] = off_centre_m / 2
    out[9] = 3 * angle_of(direction.real, direction.imag)


@kernel
def _describe_route(path: np.ndarray, from_edge_m: float, out: np.ndarray) -> None:
    """For each point shown: the bearing of the ego's line there, the road's direction, and its width."""
    for place, number in enumerate(_SHOWN_POINTS):
        edge, direction, width_m = path_point(path, number)
        point = edge - 1j * direction * from_edge_m
        out[3 * place] = 2 * point.imag / (number * PATH_SPACING_M)
        out[3 * place + 1] = direction.imag
        out[3 * place + 2] = (width_m - from_edge_m) / _ASIDE_UNIT_M


@kernel
def _describe_lines(view: View, rays_m: np.ndarray, out: np.ndarray) -> None:
    """Give each ray's distance to a solid line as a square root, which tells near distances apart better."""
    rays_m[:] = RAY_RANGE_M
    cast_rays(view.scenario, SOLID_SEGMENTS, view.ego.position, view.ego.direction, _PADDED_RAYS, rays_m)
    for ray in range(len(RAYS)):
        out[ray] = 2 * math.sqrt(rays_m[ray] / RAY_RANGE_M) - 1


@kernel
def _describe_car(ego: Record, car: Record, path: np.ndarray, from_edge_m: float, out: np.ndarray) -> None:
    back = ego.direction.conjugate()
    position, direction = (car.position - ego.position) * back, car.direction * back
    relative_velocity = (car.velocity - ego.velocity) * back
    along_m, aside_m, route_direction = path_coordinates(path, position)
    out[0] = 1.0
    out[1], out[2] = position.real / DISTANCE_UNIT_M, position.imag / DISTANCE_UNIT_M
    out[3], out[4] = direction.real, direction.imag
    out[5] = (car.half_length - 2.4) / 0.4
    out[6], out[7] = relative_velocity.real / _SPEED_UNIT, relative_velocity.imag / _SPEED_UNIT
    out[8], out[9] = along_m / DISTANCE_UNIT_M, clip((aside_m - from_edge_m) / _ASIDE_UNIT_M, -3.0, 3.0)
    out[10] = dot(car.velocity * back, route_direction) / _SPEED_UNIT
    out[11] = clip(cross(car.velocity * back, route_direction) / 2, -2.0, 2.0)
    out[12] = 3 / (1 + max(0.0, gap_between(ego, car, car.position - ego.position)))


@kernel
def _describe_lanes(table: np.ndarray, off_centre_m: float, lane_width_m: float, out: np.ndarray) -> None:
    """For the left, own and right lane: the nearness and speed of the table's next car ahead, and behind."""
    out[:] = 0.0
    for row in table:
        along_m, aside_m = row[8] * DISTANCE_UNIT_M, row[9] * _ASIDE_UNIT_M + off_centre_m
        nearness = 2 / (1 + abs(along_m) / 5)
        for lane in range(3):
            first = 4 * lane + (0 if along_m > 0 else 2)
            if abs(aside_m - (lane - 1) * lane_width_m) < 0.7 * lane_width_m and nearness > out[first]:
                out[first], out[first + 1] = nearness, row[10]
