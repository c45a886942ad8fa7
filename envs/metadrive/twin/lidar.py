"""MetaDrive's 'State' observation in the twin: 19 numbers on the car and its route, and 240 lidar rays."""

import math

import numpy as np

from envs.sim.compiling import entry_point, kernel
from envs.sim.geometry import car_corner, clip, norm, ray_nearness, to_frame
from envs.sim.grid import cast_rays
from envs.sim.lanes import lane_coordinates, lane_heading, lane_point, lane_pose
from envs.sim.navigation import route_coordinates
from envs.sim.neighbours import Neighbours, find_agents, index_of, new_index, sort_agents
from envs.sim.scenario import SOLID_SEGMENTS, Record
from envs.sim.state import STEP_SECONDS, State
from envs.sim.view import View, open_row, starts_a_world

_NUM_RAYS, _RANGE_M, _CAR_REACH_M = 240, 50.0, 3.2
_RAYS = np.exp(1j * math.tau * np.arange(_NUM_RAYS) / _NUM_RAYS)
_RIGHTWARDS = np.array([[0.0], [-1.0]])
_BOTTLENECKS = tuple(b"yY")  # the kinds of road whose width varies
# What MetaDrive divides by.
_ROAD_UNIT_M, _LANE_UNIT_M, _STEERING_UNIT, _RADIUS_UNIT_M = 18.0, 4.5, 60.0, 60.0
_ARC_UNIT = math.radians(135)


@entry_point
def observe_state(state: State, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the observation of each of `rows` into `out`, [len(rows), 259]."""
    _observe_rows(state, rows, out, new_index(state.agents), np.empty(state.agents.shape[1], np.int64))


@kernel
def _observe_rows(
    state: State, rows: np.ndarray, batch: np.ndarray, index_room: Neighbours, found: np.ndarray
) -> None:
    for place in range(len(rows)):
        view, out = open_row(state, rows[place]), batch[place]
        ego, legs = view.ego, view.scenario.legs
        following = view.scenario.roads[legs[min(ego.leg + 1, legs[ego.leg].last_leg)].road]
        _describe_ego(view, out[:9])
        _describe_checkpoint(view, view.scenario.lanes[ego.first_lane], out[9:14])
        _describe_checkpoint(view, view.scenario.lanes[following.first_lane], out[14:19])
        for number in range(19):
            out[number] = clip(out[number], 0.0, 1.0)
        out[19:] = 1.0
        index = index_of(view.agents, index_room)
        if starts_a_world(state, rows, place):
            sort_agents(index)
        for slot in found[: find_agents(index, ego.position, _RANGE_M + _CAR_REACH_M, found)]:
            if slot != view.seat.agent:
                _scan_car(ego, view.agents[slot], out[19:])


@kernel
def _describe_ego(view: View, out: np.ndarray) -> None:
    scenario, ego, seat = view.scenario, view.ego, view.seat
    leftmost, rightmost = scenario.lanes[ego.first_lane], scenario.lanes[ego.first_lane + ego.num_lanes - 1]
    along_m, aside_m = route_coordinates(scenario, ego)
    out[1] = ego.num_lanes * leftmost.width_m
    if scenario.roads[leftmost.road].kind in _BOTTLENECKS:  # as far as the next solid line on the right
        edge, direction = lane_pose(scenario.pieces, leftmost, along_m, 0.05 - leftmost.width_m / 2)
        out[1] = _RANGE_M
        cast_rays(scenario, SOLID_SEGMENTS, edge, direction, _RIGHTWARDS, out[1:2])
    from_left_m = aside_m + leftmost.width_m / 2
    out[0], out[1] = from_left_m / _ROAD_UNIT_M, (out[1] - from_left_m) / _ROAD_UNIT_M
    along_m, _ = lane_coordinates(scenario.pieces, rightmost, ego.position, along_m)
    out[2] = 0.5 + math.sin(lane_heading(scenario.pieces, rightmost, along_m) - ego.heading) / 2
    out[3] = (ego.speed * 3.6 + 1) / 81
    out[4] = (seat.steering / _STEERING_UNIT + 1) / 2
    out[5], out[6] = (seat.steering + 1) / 2, (seat.throttle + 1) / 2
    out[7] = abs(seat.turns[3]) / STEP_SECONDS
    out[8] = 0.5 + ego.aside_m / _LANE_UNIT_M


@kernel
def _describe_checkpoint(view: View, leftmost: Record, out: np.ndarray) -> None:
    """Give the direction of the middle of a road's end, and the road's bend."""
    ego, pieces = view.ego, view.scenario.pieces
    end = lane_point(pieces, leftmost, leftmost.length_m + 0.0, (ego.num_lanes - 1) * leftmost.width_m / 2)
    end = to_frame(end, ego.position, ego.direction)
    end /= max(norm(end), _RANGE_M)
    out[0], out[1] = (end.real + 1) / 2, (end.imag + 1) / 2
    radius_m = pieces[leftmost.first_piece].radius_m
    out[2] = abs(radius_m) / (_RADIUS_UNIT_M + ego.num_lanes * leftmost.width_m)
    out[3] = (1 - np.sign(radius_m)) / 2
    out[4] = 0.5 + (leftmost.length_m / abs(radius_m) / _ARC_UNIT / 2 if radius_m else 0.0)


@kernel
def _scan_car(ego: Record, car: Record, rays: np.ndarray) -> None:
    """Shorten the rays that hit a car. Only those within the angle of its circle can."""
    centre, back = to_frame(car.position, ego.position, ego.direction), ego.direction.conjugate()
    sine = math.hypot(car.half_length, car.half_width) / max(norm(centre), 1e-6)
    bearing, half_angle = math.atan2(centre.imag, centre.real), math.asin(sine) if sine < 1 else math.pi
    first, last = (bearing - half_angle) * _NUM_RAYS / math.tau, (bearing + half_angle) * _NUM_RAYS / math.tau
    for side in range(4):
        start, end = centre + car_corner(car, side) * back, centre + car_corner(car, side + 1) * back
        for number in range(math.ceil(first), math.floor(last) + 1):
            ray = number % _NUM_RAYS
            nearness = ray_nearness(_RAYS[ray], start, end) * _RANGE_M
            if nearness * rays[ray] > 1:
                rays[ray] = 1 / nearness
