"""MetaDrive's 'State' observation in the twin: 19 numbers on the car and its route, and 240 lidar rays."""

import math

import numpy as np

from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import (
    car_corner,
    clip,
    is_within,
    lane_coordinates,
    lane_heading,
    lane_point,
    norm,
    open_map,
    ray_to_segment,
    to_frame,
)
from envs.metadrive.twin.navigation import route_road
from envs.metadrive.twin.records import Atlas, Record, Records, RoadMap

_NUM_RAYS, _RANGE_M = 240, 50.0
_RAYS = np.exp(1j * math.tau * np.arange(_NUM_RAYS) / _NUM_RAYS)
# What MetaDrive divides by.
_ROAD_UNIT_M, _LANE_UNIT_M, _STEERING_UNIT, _RADIUS_UNIT_M, _ARC_UNIT = (
    18.0,
    4.5,
    60.0,
    60.0,
    math.radians(135),
)


@entry_point
def observe_state(atlas: Atlas, worlds: Records, cars: Records, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the observation of each of `rows` into `out`, [len(rows), 259]."""
    for place, row in enumerate(rows):
        _observe(atlas, worlds[row], cars[row], out[place])


@kernel
def _observe(atlas: Atlas, world: Record, cars: Records, out: np.ndarray) -> None:
    road_map, ego = open_map(atlas, world.scenario), cars[0]
    road = route_road(road_map, ego)
    following = road if road_map.legs[ego.leg].is_last else road_map.roads[road_map.legs[ego.leg + 1].road]
    _describe_ego(road_map, world, ego, out[:9])
    _describe_checkpoint(road_map.lanes[road.first_lane], road.num_lanes, ego, out[9:14])
    _describe_checkpoint(road_map.lanes[following.first_lane], road.num_lanes, ego, out[14:19])
    for place in range(19):
        out[place] = clip(out[place], 0.0, 1.0)
    out[19:] = 1.0
    for car in cars[1 : world.num_cars]:
        if is_within(ego.position, car.position, _RANGE_M + car.half_length + car.half_width):
            _scan_car(ego, car, out[19:])


@kernel
def _describe_ego(road_map: RoadMap, world: Record, ego: Record, out: np.ndarray) -> None:
    road = route_road(road_map, ego)
    leftmost, rightmost = (
        road_map.lanes[road.first_lane],
        road_map.lanes[road.first_lane + road.num_lanes - 1],
    )
    along_m, aside_m = lane_coordinates(leftmost, ego.position)
    width_m = (
        _width_to_solid_line_m(road_map, leftmost, along_m)
        if road.is_bottleneck
        else road.num_lanes * leftmost.width
    )
    from_left_m = aside_m + leftmost.width / 2
    out[0], out[1] = from_left_m / _ROAD_UNIT_M, (width_m - from_left_m) / _ROAD_UNIT_M
    out[2] = (
        0.5
        + math.sin(lane_heading(rightmost, lane_coordinates(rightmost, ego.position)[0]) - ego.heading) / 2
    )
    out[3] = (ego.speed * 3.6 + 1) / 81
    out[4] = (world.steering / _STEERING_UNIT + 1) / 2
    out[5], out[6] = (world.steering + 1) / 2, (world.throttle + 1) / 2
    out[7] = abs(world.headings[4] - world.headings[3]) / 0.1
    out[8] = ego.aside_m / _LANE_UNIT_M + 0.5


@kernel
def _width_to_solid_line_m(road_map: RoadMap, lane: Record, along_m: float) -> float:
    """Return the distance from a straight lane's left edge to the next solid line on its right."""
    edge, rightwards, width_m = lane_point(lane, along_m, 0.05 - lane.width / 2), -1j * lane.axis, _RANGE_M
    for line in road_map.lines:
        for point in range(
            line.first_point + 1, line.first_point + (line.num_points if line.is_solid else 0)
        ):
            width_m = min(
                width_m,
                ray_to_segment(rightwards, road_map.points[point - 1] - edge, road_map.points[point] - edge),
            )
    return width_m


@kernel
def _describe_checkpoint(leftmost: Record, num_lanes: int, ego: Record, out: np.ndarray) -> None:
    """Give the direction of the middle of a road's end, and the road's bend."""
    end = to_frame(
        lane_point(leftmost, leftmost.length, (num_lanes - 1) * leftmost.width / 2),
        ego.position,
        ego.direction,
    )
    end /= max(norm(end), _RANGE_M)
    out[0], out[1] = (end.real + 1) / 2, (end.imag + 1) / 2
    out[2] = leftmost.radius / (_RADIUS_UNIT_M + num_lanes * leftmost.width)
    out[3] = (1 - leftmost.turn) / 2
    out[4] = 0.5 + (leftmost.length / leftmost.radius / _ARC_UNIT / 2 if leftmost.turn else 0.0)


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
            rays[ray] = min(rays[ray], ray_to_segment(_RAYS[ray], start, end) / _RANGE_M)
