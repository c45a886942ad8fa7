"""MetaDrive's rule-based driver: IDM for the throttle, PID steering, and lane changes. It works in km/h."""

import math

from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.geometry import dot, lane_coordinates, lane_heading, wrap
from envs.metadrive.twin.navigation import is_on_route, route_road
from envs.metadrive.twin.random_numbers import uniform
from envs.metadrive.twin.records import NUM_CHAINS, Record, Records, RoadMap

CRUISE_KM_H, _CREEP_KM_H = 30.0, 5.0
STEPS_BETWEEN_LANE_CHANGES = 50
NOBODY = -1

_KM_H = 3.6
_SIGHT_M = 30.0
_SAFE_GAP_M, _MIN_GAP_AHEAD_M = 15.0, 5.0
_WORTHWHILE_GAIN_KM_H, _CRUISE_TOLERANCE_KM_H, _FREE_LANE_KM_H = 10.0, 3.0, 100.0
_JAM_DISTANCE_M, _HEADWAY, _BRAKING = 10.0, 1.5, 2 * math.sqrt(5.0)
_HEADING_GAINS, _ASIDE_GAINS = (1.7, 0.01, 3.5), (0.3, 0.002, 0.05)  # proportional, integral, derivative


@kernel
def chain_cars(world: Record, cars: Records) -> None:
    """Link the cars into chains by the joint at which their lane starts, and by that at which it ends.

    A driver then finds its neighbours without a look at every car. Several joints may share a chain.
    """
    world.first_from_joint[:] = world.first_to_joint[:] = NOBODY
    for number in range(len(cars) - 1, -1, -1):
        car = cars[number]
        start, end = car.start_joint % NUM_CHAINS, car.end_joint % NUM_CHAINS
        car.next_from_joint, world.first_from_joint[start] = world.first_from_joint[start], number
        car.next_to_joint, world.first_to_joint[end] = world.first_to_joint[end], number


@kernel
def drive(road_map: RoadMap, world: Record, cars: Records, number: int) -> tuple[float, float]:
    """Return the steering and the throttle that the driver of car `number` chooses, after `chain_cars`."""
    lane, leader, gap_m = choose_lane(road_map, world, cars, number)
    car = cars[number]
    throttle = 1 - (car.speed * _KM_H / car.target_speed_km_h) ** 10
    if leader != NOBODY:
        throttle -= (_wanted_gap_m(car, cars[leader]) / max(gap_m, 0.01)) ** 2
    return _steer(road_map, car, lane), throttle


@kernel
def choose_lane(road_map: RoadMap, world: Record, cars: Records, number: int) -> tuple[int, int, float]:
    """Return the lane to steer for, the car to follow on it or `NOBODY`, and the distance to that car."""
    car = cars[number]
    has_route = _retarget(road_map, world, car)
    lane = int(car.target_lane)
    leader, gap_m = car_ahead(road_map, world, cars, number, lane)
    if not has_route:
        return lane, leader, gap_m

    first, last = _lanes_that_go_on(road_map, car)
    if not first <= lane <= last:  # its lane ends, so it merges or waits for a gap
        beside = lane - 1 if lane > last else lane + 1
        other, other_gap_m = car_ahead(road_map, world, cars, number, beside)
        if (
            other_gap_m < _MIN_GAP_AHEAD_M
            or _gap_behind_m(road_map, world, cars, number, beside) < _SAFE_GAP_M
        ):
            car.target_speed_km_h = _CREEP_KM_H
            return lane, leader, gap_m
        car.target_speed_km_h = CRUISE_KM_H
        return beside, other, other_gap_m

    if leader != NOBODY and _wants_to_overtake(car, cars[leader]):
        for beside in (lane - 1, lane + 1):
            if first <= beside <= last:
                other, other_gap_m = car_ahead(road_map, world, cars, number, beside)
                if other != NOBODY:  # with a car ahead on that lane, MetaDrive does not look behind
                    pace_km_h = cars[other].speed * _KM_H
                else:
                    is_free = _gap_behind_m(road_map, world, cars, number, beside) > _SAFE_GAP_M
                    pace_km_h = _FREE_LANE_KM_H if is_free else 0.0
                if pace_km_h - cars[leader].speed * _KM_H > _WORTHWHILE_GAIN_KM_H:
                    return beside, other, other_gap_m
    car.target_speed_km_h = CRUISE_KM_H
    car.steps_in_lane = min(car.steps_in_lane + 1, STEPS_BETWEEN_LANE_CHANGES + 1)
    return lane, leader, gap_m


@kernel
def car_ahead(road_map: RoadMap, world: Record, cars: Records, number: int, lane: int) -> tuple[int, float]:
    """Return the nearest car ahead on a lane or on one that follows it, and the distance to that car."""
    record, (along_m, _) = road_map.lanes[lane], _coordinates_on(road_map, cars[number], lane)
    nearest, nearest_m = NOBODY, _SIGHT_M
    for joint in (record.start_joint, record.end_joint):
        candidate = world.first_from_joint[joint % NUM_CHAINS]
        while candidate != NOBODY:
            other = cars[candidate]
            # With | and &, as a branch for each car would be mispredicted too often.
            is_beyond = other.start_joint == record.end_joint
            gap_m = other.along_m - along_m + is_beyond * record.length
            if ((other.lane == lane) | is_beyond) & (gap_m > 0) & (gap_m < nearest_m) & (candidate != number):
                nearest, nearest_m = candidate, gap_m
            candidate = other.next_from_joint
    return nearest, nearest_m


@kernel
def _gap_behind_m(road_map: RoadMap, world: Record, cars: Records, number: int, lane: int) -> float:
    """Return the distance to the nearest car behind, on a lane or on one that leads to it."""
    record, (along_m, _) = road_map.lanes[lane], _coordinates_on(road_map, cars[number], lane)
    nearest_m = _SIGHT_M
    for joint in (record.end_joint, record.start_joint):
        candidate = world.first_to_joint[joint % NUM_CHAINS]
        while candidate != NOBODY:
            other = cars[candidate]
            if candidate != number and other.lane == lane and other.along_m < along_m:
                nearest_m = min(nearest_m, along_m - other.along_m)
            elif candidate != number and other.end_joint == record.start_joint:
                nearest_m = min(nearest_m, along_m + road_map.lanes[other.lane].length - other.along_m)
            candidate = other.next_to_joint
    return nearest_m


@kernel
def _coordinates_on(road_map: RoadMap, car: Record, lane: int) -> tuple[float, float]:
    if lane == car.lane:
        return float(car.along_m), float(car.aside_m)
    return lane_coordinates(road_map.lanes[lane], car.position)


@kernel
def _retarget(road_map: RoadMap, world: Record, car: Record) -> bool:
    """Keep the car's target lane on the road of its leg, and return whether that is possible."""
    if is_on_route(road_map, car, car.target_lane):
        if car.lane != car.target_lane and is_on_route(road_map, car, car.lane):  # it has changed lanes
            car.target_lane = car.lane
            car.steps_in_lane = int(uniform(world, 0.0, STEPS_BETWEEN_LANE_CHANGES / 2))
        return True
    road, target = route_road(road_map, car), road_map.lanes[car.target_lane]
    # Where the two roads join, MetaDrive takes the leftmost lane for one step, whichever the car is on.
    is_joined = _has_road(road_map, road_map.roads[target.road].end_node, road.end_node)
    for lane in range(road.first_lane, road.first_lane + road.num_lanes):
        if is_joined or road_map.lanes[lane].start_joint == target.end_joint:
            car.target_lane = lane
            return True
    return False


@kernel
def _has_road(road_map: RoadMap, start_node: int, end_node: int) -> bool:
    for road in road_map.roads:  # noqa: SIM110  (numba has no `any` over a generator)
        if road.start_node == start_node and road.end_node == end_node:
            return True
    return False


@kernel
def _lanes_that_go_on(road_map: RoadMap, car: Record) -> tuple[int, int]:
    """Return the first and the last lane of the car's road from which it can enter the next."""
    road = route_road(road_map, car)
    first, last = int(road.first_lane), road.first_lane + road.num_lanes - 1
    if road_map.legs[car.leg].is_last:
        return first, last
    following = road_map.roads[road_map.legs[car.leg + 1].road]
    num_ending = max(0, road.num_lanes - following.num_lanes)
    if road_map.lanes[first].end_joint == road_map.lanes[following.first_lane].start_joint:
        return first, last - num_ending
    return first + num_ending, last


@kernel
def _wants_to_overtake(car: Record, leader: Record) -> bool:
    return (
        car.steps_in_lane > STEPS_BETWEEN_LANE_CHANGES
        and abs(car.speed * _KM_H - CRUISE_KM_H) > _CRUISE_TOLERANCE_KM_H
        and abs(leader.speed * _KM_H - CRUISE_KM_H) > _CRUISE_TOLERANCE_KM_H
    )


@kernel
def _wanted_gap_m(car: Record, leader: Record) -> float:
    closing_km_h = dot(car.velocity - leader.velocity, car.direction) * _KM_H
    return _JAM_DISTANCE_M + car.speed * _KM_H * (_HEADWAY + closing_km_h / _BRAKING)


@kernel
def _steer(road_map: RoadMap, car: Record, lane: int) -> float:
    along_m, aside_m = _coordinates_on(road_map, car, lane)
    heading_error = wrap(lane_heading(road_map.lanes[lane], along_m + 1) - car.heading)
    car.heading_error_sum += heading_error
    car.aside_error_sum += aside_m
    steering = _pid(_HEADING_GAINS, heading_error, car.heading_error_sum, car.heading_error)
    steering += _pid(_ASIDE_GAINS, aside_m, car.aside_error_sum, car.aside_error)
    car.heading_error, car.aside_error = heading_error, aside_m
    return steering


@kernel
def _pid(gains: tuple[float, float, float], error: float, error_sum: float, last_error: float) -> float:
    return gains[0] * error + gains[1] * error_sum + gains[2] * (error - last_error)
