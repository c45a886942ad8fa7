"""MetaDrive's lidar observation in the twin."""

import math

import numpy as np

from envs.metadrive.sensors import NUM_MOTION_NUMBERS, NUM_ROUTE_NUMBERS, Rays, Sensors
from envs.sim.compiling import entry_point, float32, kernel
from envs.sim.geometry import angle_of, clip, dot, norm, to_frame, unit
from envs.sim.grid import cast_rays
from envs.sim.lanes import lane_coordinates, lane_heading, lane_point, lane_pose
from envs.sim.navigation import route_coordinates
from envs.sim.neighbours import Neighbours, find_agents, index_of, new_index, sort_agents
from envs.sim.scenario import BROKEN_SEGMENTS, SOLID_SEGMENTS, Record
from envs.sim.state import NONE, STEP_SECONDS, State
from envs.sim.view import View, open_row, starts_a_world

_ROUTE_RANGE_M, _REACH_M = 50.0, 5.0  # the second is about the most from a body's centre to its outline
_HALF_LINE_WIDTH_M = 0.0375
_RIGHTWARDS = np.array([[0], [-1]], np.float32)
_BOTTLENECKS = tuple(b"yY")  # the kinds of road whose width varies
# What MetaDrive divides by.
_ROAD_UNIT_M, _LANE_UNIT_M, _STEERING_UNIT, _RADIUS_UNIT_M = 18.0, 4.5, 60.0, 60.0
_ARC_UNIT = math.radians(135)
_TINY = float32(1e-9)


@entry_point
def observe_state(state: State, rows: np.ndarray, sensors: Sensors, out: np.ndarray) -> None:
    """Write the observation of each of `rows` to the start of its row in `out`. An empty seat's is zeros."""
    _observe_rows(
        state, rows, sensors, out, new_index(state.agents), np.empty(state.agents.shape[1], np.int64)
    )


@kernel
def _observe_rows(
    state: State, rows: np.ndarray, sensors: Sensors, batch: np.ndarray, room: Neighbours, found: np.ndarray
) -> None:
    for place in range(len(rows)):
        view, out = open_row(state, rows[place]), batch[place]
        index = index_of(view.agents, room)
        if starts_a_world(state, rows, place):
            sort_agents(index)
        if view.seat.agent == NONE:
            out[:] = 0
            continue
        first_ray = _describe_ego(view, sensors, out)
        rays = out[first_ray : first_ray + sensors.lidar.directions.shape[1]]
        rays[:] = 1
        for slot in found[: find_agents(index, view.ego.position, sensors.lidar.range_m + _REACH_M, found)]:
            if slot != view.seat.agent:
                _scan_body(view.ego, view.agents[slot], sensors.lidar, rays)


@kernel
def _describe_ego(view: View, sensors: Sensors, out: np.ndarray) -> int:
    """Write all that comes before the lidar, and return its size."""
    scenario, ego, legs = view.scenario, view.ego, view.scenario.legs
    num_sides, num_lines = sensors.sides.directions.shape[1], sensors.lines.directions.shape[1]
    if num_sides:
        _scan_lines(view, sensors.sides, SOLID_SEGMENTS, out[:num_sides])
    else:
        _describe_edges(view, out)
    size = num_sides if num_sides else 2
    _describe_motion(view, out[size:])
    size += NUM_MOTION_NUMBERS
    if num_lines:
        _scan_lines(view, sensors.lines, BROKEN_SEGMENTS, out[size : size + num_lines])
    else:
        out[size] = 0.5 + ego.aside_m / _LANE_UNIT_M
    size += max(num_lines, 1)
    if sensors.has_route:
        following = scenario.roads[legs[min(ego.leg + 1, legs[ego.leg].last_leg)].road]
        _describe_checkpoint(view, scenario.lanes[ego.first_lane], out[size:])
        _describe_checkpoint(view, scenario.lanes[following.first_lane], out[size + NUM_ROUTE_NUMBERS // 2 :])
        size += NUM_ROUTE_NUMBERS
    for number in range(size):
        out[number] = clip(out[number], 0.0, 1.0)
    return size


@kernel
def _describe_edges(view: View, out: np.ndarray) -> None:
    scenario, ego = view.scenario, view.ego
    leftmost = scenario.lanes[ego.first_lane]
    along_m, aside_m = route_coordinates(scenario, ego)
    out[1] = ego.num_lanes * leftmost.width_m
    if scenario.roads[leftmost.road].kind in _BOTTLENECKS:  # as far as the next solid line on the right
        edge, direction = lane_pose(scenario.pieces, leftmost, along_m, 0.05 - leftmost.width_m / 2)
        out[1] = _ROUTE_RANGE_M
        cast_rays(scenario, SOLID_SEGMENTS, edge, direction, _RIGHTWARDS, out[1:2])
    from_left_m = aside_m + leftmost.width_m / 2
    out[0], out[1] = from_left_m / _ROAD_UNIT_M, (out[1] - from_left_m) / _ROAD_UNIT_M


@kernel
def _describe_motion(view: View, out: np.ndarray) -> None:
    pieces, ego, seat = view.scenario.pieces, view.ego, view.seat
    rightmost = view.scenario.lanes[ego.first_lane + ego.num_lanes - 1]
    along_m, _ = lane_coordinates(pieces, rightmost, ego.position, ego.along_m + 0.0)
    out[0] = 0.5 + unit(lane_heading(pieces, rightmost, along_m) - ego.heading).imag / 2
    out[1] = (ego.speed * 3.6 + 1) / 81
    out[2] = (seat.steering / _STEERING_UNIT + 1) / 2
    out[3], out[4] = (seat.steering + 1) / 2, (seat.throttle + 1) / 2
    out[5] = abs(seat.turns[3]) / STEP_SECONDS


@kernel
def _scan_lines(view: View, rays: Rays, last_layer: int, out: np.ndarray) -> None:
    out[:] = rays.range_m + _HALF_LINE_WIDTH_M
    for layer in range(SOLID_SEGMENTS, last_layer + 1):
        cast_rays(view.scenario, layer, view.ego.position, view.ego.direction, rays.directions, out)
    for ray in range(len(out)):
        out[ray] = (out[ray] - _HALF_LINE_WIDTH_M) / rays.range_m


@kernel
def _describe_checkpoint(view: View, leftmost: Record, out: np.ndarray) -> None:
    """Give the direction of the middle of a road's end, and the road's bend."""
    ego, pieces = view.ego, view.scenario.pieces
    end = lane_point(pieces, leftmost, leftmost.length_m + 0.0, (ego.num_lanes - 1) * leftmost.width_m / 2)
    end = to_frame(end, ego.position, ego.direction)
    end /= max(norm(end), _ROUTE_RANGE_M)
    out[0], out[1] = (end.real + 1) / 2, (end.imag + 1) / 2
    radius_m = pieces[leftmost.first_piece].radius_m
    out[2] = abs(radius_m) / (_RADIUS_UNIT_M + ego.num_lanes * leftmost.width_m)
    out[3] = (1 - np.sign(radius_m)) / 2
    out[4] = 0.5 + (leftmost.length_m / abs(radius_m) / _ARC_UNIT / 2 if radius_m else 0.0)


@kernel
def _scan_body(ego: Record, body: Record, lidar: Rays, out: np.ndarray) -> None:
    """Shorten the rays that hit a body. Only those within the angle of its circle can."""
    centre, count = to_frame(body.position, ego.position, ego.direction), len(out)
    square_radius = body.half_length * body.half_length + body.half_width * body.half_width
    square_tangent = dot(centre, centre) - square_radius
    # The tangent of that half angle is a little more than the angle.
    half_angle = min(math.sqrt(square_radius / max(square_tangent, _TINY)), math.pi)
    bearing, rays_per_radian = angle_of(centre.real, centre.imag), count / math.tau
    origin = to_frame(ego.position, body.position, body.direction)
    turn, per_range = ego.direction * body.direction.conjugate(), float32(1 / lidar.range_m)
    first = math.ceil((bearing - half_angle) * rays_per_radian)
    for number in range(first, math.floor((bearing + half_angle) * rays_per_radian) + 1):
        ray = np.uint64(number + count * ((number < 0) - (number >= count)))
        way = complex(lidar.directions[0, ray], lidar.directions[1, ray]) * turn
        enters_x, leaves_x = _slab(origin.real, way.real, body.half_length)
        enters_y, leaves_y = _slab(origin.imag, way.imag, body.half_width)
        enters_m = max(enters_x, enters_y)
        is_hit = (enters_m > 0) & (enters_m <= min(leaves_x, leaves_y))
        out[ray] = min(out[ray], enters_m * per_range if is_hit else float32(1))


@kernel
def _slab(origin_m: float, way: float, half_m: float) -> tuple[float, float]:
    """Return the lengths at which a ray enters and leaves the strip within `half_m` of an axis."""
    per_way = float32(1) / math.copysign(max(abs(way), _TINY), way)
    return -origin_m * per_way - half_m * abs(per_way), -origin_m * per_way + half_m * abs(per_way)
