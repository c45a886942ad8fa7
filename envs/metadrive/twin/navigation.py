"""Which lane a car is on, and how far it has come along its route."""

import math

from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.geometry import FAR_M, is_within, lane_coordinates, lane_covers, lane_heading, wrap
from envs.metadrive.twin.records import Record, RoadMap

_ENTRY_M = 5.0  # a car goes on to a later leg only within so much of that road's start


@kernel
def route_road(road_map: RoadMap, car: Record) -> Record:
    """Return the road of the car's current leg. The car itself may have strayed from it."""
    return road_map.roads[road_map.legs[car.leg].road]


@kernel
def is_on_route(road_map: RoadMap, car: Record, lane: int) -> bool:
    return road_map.lanes[lane].road == road_map.legs[car.leg].road


@kernel
def put_on_lane(road_map: RoadMap, car: Record, lane: int) -> None:
    record = road_map.lanes[lane]
    car.lane, car.start_joint, car.end_joint = lane, record.start_joint, record.end_joint
    car.along_m, car.aside_m = lane_coordinates(record, car.position)


@kernel
def locate(road_map: RoadMap, car: Record) -> bool:
    """Update a car's lane and leg after a step. Return whether it is on any lane at all."""
    lane, is_on_a_lane = road_map.lanes[car.lane], True
    car.along_m, car.aside_m = lane_coordinates(lane, car.position)
    is_inside = 0 <= car.along_m <= lane.length and abs(car.aside_m) < lane.width / 2
    if not (is_inside and is_on_route(road_map, car, car.lane) and _faces_along(car, lane, car.along_m)):
        found, is_on_a_lane = _find_lane(road_map, car)
        if found >= 0:
            put_on_lane(road_map, car, found)
    if car.along_m < _ENTRY_M and not is_on_route(road_map, car, car.lane):
        _follow_route(road_map, car)
    return is_on_a_lane


@kernel
def remaining_m(road_map: RoadMap, car: Record) -> float:
    """Return the length of the rest of a car's route, along its leftmost lanes."""
    along_m, _ = lane_coordinates(road_map.lanes[route_road(road_map, car).first_lane], car.position)
    return road_map.legs[car.leg].remaining_m - along_m


@kernel
def _faces_along(car: Record, lane: Record, along_m: float) -> bool:
    return abs(wrap(lane_heading(lane, along_m) - car.heading)) < math.pi / 2


@kernel
def _find_lane(road_map: RoadMap, car: Record) -> tuple[int, bool]:
    """Return the lane under a car, or −1, and whether any is. Its own road goes first, and then the next."""
    for leg in range(car.leg, car.leg + (1 if road_map.legs[car.leg].is_last else 2)):
        road = road_map.roads[road_map.legs[leg].road]
        found, _ = _nearest_lane(road_map, car, road.first_lane, road.first_lane + road.num_lanes)
        if found >= 0:
            return found, True
    return _nearest_lane(road_map, car, 0, len(road_map.lanes))


@kernel
def _nearest_lane(road_map: RoadMap, car: Record, first: int, end: int) -> tuple[int, bool]:
    """Return the nearest lane under a car that runs its way, or −1, and whether any lane is under it.

    Only the lanes from `first` up to `end` count.
    """
    nearest, nearest_m, is_covered = -1, FAR_M, False
    for number in range(first, end):
        lane = road_map.lanes[number]
        if is_within(car.position, lane.middle, lane.reach):
            along_m, aside_m = lane_coordinates(lane, car.position)
            if lane_covers(lane, along_m, aside_m):
                is_covered = True
                distance_m = abs(aside_m) + max(0.0, -along_m, along_m - lane.length)
                if distance_m < nearest_m and _faces_along(car, lane, along_m):
                    nearest, nearest_m = number, distance_m
    return nearest, is_covered


@kernel
def _follow_route(road_map: RoadMap, car: Record) -> None:
    """Go on to the later leg that starts at the same node as the car's lane, if there is one."""
    node, leg = road_map.roads[road_map.lanes[car.lane].road].start_node, int(car.leg)
    while not road_map.legs[leg].is_last:
        leg += 1
        if road_map.roads[road_map.legs[leg].road].start_node == node:
            car.leg = leg
            return
