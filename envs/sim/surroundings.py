"""Computes the parts of a `Scene` that need the map or the other agents."""

import math

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.geometry import clip, cross, dot, gap_between, half_extent
from envs.sim.navigation import route_coordinates
from envs.sim.neighbours import Neighbours, index_of, new_index, sort_agents
from envs.sim.scenario import Record, Records
from envs.sim.scene import LONGEST_SECONDS, NEAR_CAR, SIGHT_M, Surroundings
from envs.sim.state import CAR, STEP_SECONDS, State
from envs.sim.view import (
    BLANK_PATH,
    View,
    nearest_agents,
    open_row,
    path_coordinates,
    path_point,
    starts_a_world,
    trace_path,
)

_NO_CAR = np.zeros(1, NEAR_CAR)
_NO_CAR[["gap_m", "time_to_collision_s"]] = SIGHT_M, LONGEST_SECONDS


@entry_point
def describe_surroundings(state: State, rows: np.ndarray, out: Surroundings) -> None:
    room = np.empty((2, state.agents.shape[1]), np.int64)
    _describe_rows(state, rows, out, BLANK_PATH.copy(), new_index(state.agents), room)


@kernel
def _describe_rows(
    state: State,
    rows: np.ndarray,
    out: Surroundings,
    path: np.ndarray,
    index_room: Neighbours,
    room: np.ndarray,
) -> None:
    for place in range(len(rows)):
        view, own, table = open_row(state, rows[place]), out.ego[place], out.cars[place]
        ego = view.ego
        along_m, aside_m = route_coordinates(view.scenario, ego)
        trace_path(view, along_m, path)
        _describe_lane(view, aside_m, path, out.lane[place])
        _describe_route(path, out.route[place])
        own.remaining_m = view.scenario.legs[ego.leg].remaining_m - along_m
        own.yaw_rate, own.lateral_speed = (
            view.seat.turns[3] / STEP_SECONDS,
            cross(ego.direction, ego.velocity),
        )
        own.length_m, own.width_m = 2 * ego.half_length, 2 * ego.half_width
        own.headway_m, own.time_to_collision_s = SIGHT_M, LONGEST_SECONDS

        index = index_of(view.agents, index_room)
        if starts_a_world(state, rows, place):
            sort_agents(index)
        near = nearest_agents(view, index, ego.position + 0j, SIGHT_M, room)
        for number in range(len(near) - 1, -1, -1):  # those beyond the table count too, and are overwritten
            row = table[min(number, len(table) - 1)]
            headway_m = _describe_car(ego, view.agents[near[number]], path, out.lane[place].left_edge_m, row)
            own.headway_m = min(own.headway_m, headway_m)
            own.time_to_collision_s = min(own.time_to_collision_s, row.time_to_collision_s)
        for number in range(len(near), len(table)):
            table[number] = _NO_CAR[0]
        is_following = own.headway_m < min(SIGHT_M, ego.speed * LONGEST_SECONDS)
        own.headway_s = own.headway_m / ego.speed if is_following else LONGEST_SECONDS


@kernel
def _describe_lane(view: View, aside_m: float, path: np.ndarray, out: Record) -> None:
    out.width_m, out.count = view.scenario.lanes[view.ego.first_lane].width_m, view.ego.num_lanes
    _, direction, width_m = path_point(path, 0)
    out.left_edge_m = aside_m + out.width_m / 2
    out.right_edge_m = width_m - out.left_edge_m
    out.index = clip(math.floor(out.left_edge_m / out.width_m), 0, out.count - 1)
    out.offset_m = out.index * out.width_m - aside_m
    out.heading = math.atan2(direction.imag, direction.real)


@kernel
def _describe_route(path: np.ndarray, out: Records) -> None:
    for number in range(len(out)):
        (edge, direction, width_m), point = path_point(path, number), out[number]
        middle = edge - 0.5j * direction * width_m
        point.x_m, point.y_m, point.width_m = middle.real, middle.imag, width_m
        point.heading = math.atan2(direction.imag, direction.real)


@kernel
def _describe_car(ego: Record, car: Record, path: np.ndarray, from_edge_m: float, out: Record) -> float:
    """Fill in a row of the table. Return the gap along the route if the car is in the ego's way."""
    back = ego.direction.conjugate()
    position, direction, velocity = (
        (car.position - ego.position) * back,
        car.direction * back,
        car.velocity * back,
    )
    out.is_present, out.is_vehicle = True, car.kind == CAR
    out.x_m, out.y_m, out.heading = position.real, position.imag, math.atan2(direction.imag, direction.real)
    out.velocity_x, out.velocity_y = velocity.real, velocity.imag
    out.length_m, out.width_m = 2 * car.half_length, 2 * car.half_width
    out.gap_m = max(0.0, gap_between(ego, car, car.position - ego.position))
    out.time_to_collision_s = time_to_collision(ego, car)
    along_m, aside_m, route_direction = path_coordinates(path, position)
    out.along_m, out.aside_m = along_m, from_edge_m - aside_m
    along = route_direction * ego.direction
    if along_m > 0 and abs(out.aside_m) < ego.half_width + half_extent(car, 1j * along):
        return max(0.0, along_m - ego.half_length - half_extent(car, along))
    return SIGHT_M


@kernel
def time_to_collision(one: Record, other: Record) -> float:
    """Return when two boxes first touch if both keep their velocity and heading, or `LONGEST_SECONDS`.

    They touch while their shadows overlap on all four of their axes.
    """
    first, last = 0.0, LONGEST_SECONDS
    for axis in (one.direction + 0j, 1j * one.direction, other.direction + 0j, 1j * other.direction):
        offset_m, speed = dot(other.position - one.position, axis), dot(other.velocity - one.velocity, axis)
        reach_m = math.copysign(half_extent(one, axis) + half_extent(other, axis), speed)
        speed = math.copysign(max(abs(speed), 1e-6), speed)
        first, last = max(first, (-reach_m - offset_m) / speed), min(last, (reach_m - offset_m) / speed)
    return first if first <= last else LONGEST_SECONDS
