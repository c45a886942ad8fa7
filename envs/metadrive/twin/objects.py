"""The 'Objects' observation, for both simulators. docs/metadrive.md lists its numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from envs.metadrive.rewards import STEP_SECONDS
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import (
    FAR_M,
    clip,
    cross,
    dot,
    gap_between,
    is_within,
    lane_coordinates,
    lane_pose,
    open_map,
    ray_to_segment,
    to_frame,
)
from envs.metadrive.twin.navigation import route_road
from envs.metadrive.twin.records import Atlas, Record, Records, RoadMap

# What the observation's numbers are divided by.
DISTANCE_UNIT_M, _ASIDE_UNIT_M, _SPEED_UNIT = 20.0, 5.0, 10.0
RAY_RANGE_M = 30.0
RAYS = np.exp(1j * np.radians([0, 10, 22, 40, 65, 90, 145, -145, -90, -65, -40, -22, -10]))
_PADDED_RAYS = np.resize(RAYS, 16).astype(np.complex64)  # whole vectors, which the processor tests at once

# The path is the route's left edge, as points at equal distances from a little behind the ego.
_PATH_SPACING_M, _PATH_POINTS, _POINTS_BEHIND = 4.0, 18, 4
_SHOWN_POINTS = (1, 2, 3, 5, 7, 10, 13)  # counted from the ego's
_CAR_RANGE_M = 45.0
_RANKS_PER_M2 = 1000  # a car's rank holds its squared distance to this resolution, and then its number
_FOCUS_M = 10.0  # cars count as near by their distance from a point so far ahead

SIZES = {"ego": 11, "route": 3 * len(_SHOWN_POINTS), "lines": len(RAYS), "lanes": 12}
NUM_CAR_FEATURES = 13
_PATH_POINT = np.dtype([("point", "c16"), ("direction", "c16"), ("width", "f8")], align=True)


@entry_point
def observe_objects(
    atlas: Atlas,
    worlds: Records,
    cars: Records,
    rows: np.ndarray,
    ego: np.ndarray,
    route: np.ndarray,
    lines: np.ndarray,
    lanes: np.ndarray,
    table: np.ndarray,
) -> None:
    """Write the observation of each of `rows` into the last five arrays, which are [len(rows), ...]."""
    path = np.empty(_PATH_POINTS, _PATH_POINT)
    ranking, rays_m = np.empty(cars.shape[1], np.int64), np.empty(len(_PADDED_RAYS), np.float32)
    for place, row in enumerate(rows):
        _observe(
            atlas,
            worlds[row],
            cars[row],
            path,
            ranking,
            rays_m,
            ego[place],
            route[place],
            lines[place],
            lanes[place],
            table[place],
        )


def sketch(observation: Mapping[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Return what one observation says, as polylines of points in the ego's frame."""
    ray_ends = RAYS * RAY_RANGE_M * ((observation["lines"] + 1) / 2) ** 2
    # The ego's line follows the road's directions, and on the inside of a bend it is shorter than the path.
    angles = np.append(observation["ego"][9] / 3, np.arcsin(np.clip(observation["route"][1::3], -1, 1)))
    lengths_m = (
        np.diff([0, *_SHOWN_POINTS]) * _PATH_SPACING_M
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
def _observe(
    atlas: Atlas,
    world: Record,
    cars: Records,
    path: Records,
    ranking: np.ndarray,
    rays_m: np.ndarray,
    ego: np.ndarray,
    route: np.ndarray,
    lines: np.ndarray,
    lanes: np.ndarray,
    table: np.ndarray,
) -> None:
    road_map, car = open_map(atlas, world.scenario), cars[0]
    leftmost = road_map.lanes[route_road(road_map, car).first_lane]
    along_m, aside_m = lane_coordinates(leftmost, car.position)
    from_edge_m = aside_m + leftmost.width / 2
    off_centre_m = from_edge_m % leftmost.width - leftmost.width / 2
    _trace_path(road_map, car, along_m, path)
    _describe_ego(world, car, path[_POINTS_BEHIND], from_edge_m, off_centre_m, ego)
    ego[10] = min(1.0, (road_map.legs[car.leg].remaining_m - along_m) / 200)
    _describe_route(path, from_edge_m, route)
    _cast_rays(road_map, car, rays_m, lines)
    _describe_cars(cars[: world.num_cars], path, from_edge_m, ranking, table)
    _describe_lanes(table, off_centre_m, leftmost.width, lanes)


@kernel
def _trace_path(road_map: RoadMap, ego: Record, along_m: float, path: Records) -> None:
    """Fill in the path, in the ego's frame. Beyond its ends it follows the first or the last lane's shape."""
    leg, along_m = int(ego.leg), along_m - _POINTS_BEHIND * _PATH_SPACING_M
    road = route_road(road_map, ego)
    while along_m < 0 and leg > 0:
        leg -= 1
        road = road_map.roads[road_map.legs[leg].road]
        along_m += road_map.lanes[road.first_lane].length
    for point in path:
        while along_m > road_map.lanes[road.first_lane].length and not road_map.legs[leg].is_last:
            along_m -= road_map.lanes[road.first_lane].length
            leg += 1
            road = road_map.roads[road_map.legs[leg].road]
        lane = road_map.lanes[road.first_lane]
        position, direction = lane_pose(lane, along_m, -lane.width / 2)
        point.point = to_frame(position, ego.position, ego.direction)
        point.direction, point.width = direction * ego.direction.conjugate(), road.num_lanes * lane.width
        along_m += _PATH_SPACING_M


@kernel
def _describe_ego(
    world: Record, ego: Record, here: Record, from_edge_m: float, off_centre_m: float, out: np.ndarray
) -> None:
    out[0] = ego.speed / _SPEED_UNIT
    out[1] = (world.speeds[2] - world.speeds[1]) / STEP_SECONDS / 3
    out[2] = (world.headings[4] - world.headings[3]) / STEP_SECONDS * 2
    out[3] = cross(ego.direction, ego.velocity)
    out[4], out[5] = 3 * world.steering, world.throttle
    out[6], out[7] = from_edge_m / _ASIDE_UNIT_M, (here.width - from_edge_m) / _ASIDE_UNIT_M
    out[8] = off_centre_m / 2
    out[9] = 3 * math.atan2(here.direction.imag, here.direction.real)


@kernel
def _describe_route(path: Records, from_edge_m: float, out: np.ndarray) -> None:
    """For each point shown: the bearing of the ego's line there, the road's direction, and its width."""
    for place, number in enumerate(_SHOWN_POINTS):
        ahead = path[_POINTS_BEHIND + number]
        point = ahead.point - 1j * ahead.direction * from_edge_m
        out[3 * place] = 2 * point.imag / (number * _PATH_SPACING_M)
        out[3 * place + 1] = ahead.direction.imag
        out[3 * place + 2] = (ahead.width - from_edge_m) / _ASIDE_UNIT_M


@kernel
def _cast_rays(road_map: RoadMap, ego: Record, rays_m: np.ndarray, out: np.ndarray) -> None:
    """Give each ray's distance to a solid line as a square root, which tells near distances apart better."""
    rays_m[:] = RAY_RANGE_M
    position: Any = np.complex64(ego.position)
    direction: Any = np.complex64(ego.direction)
    for line in road_map.lines:
        if line.is_solid & is_within(position, line.middle, line.reach + RAY_RANGE_M):
            start = to_frame(road_map.points[line.first_point], position, direction)
            for point in range(line.first_point + 1, line.first_point + line.num_points):
                end = to_frame(road_map.points[point], position, direction)
                for ray in range(len(rays_m)):
                    rays_m[ray] = min(rays_m[ray], ray_to_segment(_PADDED_RAYS[ray], start, end))
                start = end
    for ray in range(len(RAYS)):
        out[ray] = 2 * math.sqrt(rays_m[ray] / RAY_RANGE_M) - 1


@kernel
def _describe_cars(
    cars: Records, path: Records, from_edge_m: float, ranking: np.ndarray, table: np.ndarray
) -> None:
    """Fill the table with the nearest cars, nearest first. The remaining rows are zero."""
    focus = cars[0].position + _FOCUS_M * cars[0].direction
    count = 0
    for number in range(1, len(cars)):
        offset = cars[number].position - focus
        ranking[count] = int(dot(offset, offset) * _RANKS_PER_M2) * len(cars) + number
        count += dot(offset, offset) < _CAR_RANGE_M**2
    table[:] = 0.0
    for place in range(count):
        row = 0  # counting those ahead of it takes no branch, as sorting would
        for other in range(count):
            row += ranking[other] < ranking[place]
        if row < len(table):
            _describe_car(cars[0], cars[ranking[place] % len(cars)], path, from_edge_m, table[row])


@kernel
def _describe_car(ego: Record, car: Record, path: Records, from_edge_m: float, out: np.ndarray) -> None:
    back = ego.direction.conjugate()
    position, direction = (car.position - ego.position) * back, car.direction * back
    relative_velocity = (car.velocity - ego.velocity) * back
    along_m, aside_m, route_direction = _path_coordinates(path, position)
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
def _path_coordinates(path: Records, position: complex) -> tuple[float, float, complex]:
    """Return how far a position lies ahead of the ego and right of the path, and the path's direction."""
    nearest, least = 0, FAR_M
    for number in range(len(path)):
        offset = position - path[number].point
        if dot(offset, offset) < least:
            nearest, least = number, dot(offset, offset)
    local = to_frame(position, path[nearest].point, path[nearest].direction)
    return (nearest - _POINTS_BEHIND) * _PATH_SPACING_M + local.real, -local.imag, path[nearest].direction


@kernel
def _describe_lanes(table: np.ndarray, off_centre_m: float, lane_width_m: float, out: np.ndarray) -> None:
    """For the left, own and right lane: the nearness and speed of the table's next car ahead, and behind."""
    out[:] = 0.0
    for row in table:
        along_m, aside_m = row[8] * DISTANCE_UNIT_M, row[9] * _ASIDE_UNIT_M + off_centre_m
        nearness = row[0] * 2 / (1 + abs(along_m) / 5)
        for lane in range(3):
            first = 4 * lane + (0 if along_m > 0 else 2)
            if abs(aside_m - (lane - 1) * lane_width_m) < 0.7 * lane_width_m and nearness > out[first]:
                out[first], out[first + 1] = nearness, row[10]
