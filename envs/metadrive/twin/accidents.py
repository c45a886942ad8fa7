"""Obstacles, drawn by MetaDrive's rule: cones that close a lane, a barrier, or a broken-down car."""

from envs.metadrive.twin.car import BARRIER_MODEL, CONE_MODEL, WARNING_MODEL
from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.placing import add_car, draw_model
from envs.metadrive.twin.random_numbers import uniform
from envs.metadrive.twin.records import CURVE_SITE, RAMP_SITE, STRAIGHT_SITE, Record, Records, RoadMap

NUM_CONES = 12

_CONES_SHARE = 0.33  # of accidents
_CONES_FROM_END_M, _CONE_SPACING_M, _CONES_DEPTH_M = 15.0, 2.0, 3.0
_WARNING_AHEAD_M = 10.0


@kernel
def add_accident(road_map: RoadMap, world: Record, cars: Records, block: Record) -> int:
    """Put an accident on one of a block's first two roads, and return its lane."""
    has_cones = uniform(world, 0.0, 1.0) < _CONES_SHARE
    is_on_second = block.site != STRAIGHT_SITE and (
        (has_cones and block.site == CURVE_SITE) or uniform(world, 0.0, 1.0) < 0.5
    )
    road = road_map.roads[block.second_road if is_on_second else block.first_road]
    is_on_left = (is_on_second and block.site == RAMP_SITE) or uniform(world, 0.0, 1.0) < 0.5
    lane = road.first_lane + road.num_lanes - 1
    if has_cones:
        lane = road.first_lane if is_on_left else lane
        close_lane(road_map, world, cars, lane, is_on_left)
        return lane

    if is_on_left:  # any lane but the rightmost
        lane = road.first_lane + int(uniform(world, 0.0, road.num_lanes - 1.0))
    along_m = road_map.lanes[lane].length * uniform(world, 0.5, 1.0)
    if uniform(world, 0.0, 1.0) < 0.5:
        add_car(road_map, world, cars, BARRIER_MODEL, lane, along_m, 0.0)
    else:
        add_car(road_map, world, cars, draw_model(world), lane, along_m, 0.0)
        add_car(road_map, world, cars, WARNING_MODEL, lane, along_m - _WARNING_AHEAD_M, 0.0)
    return lane


@kernel
def close_lane(road_map: RoadMap, world: Record, cars: Records, lane: int, is_on_left: bool) -> None:
    """Set cones near a lane's end, which lead from the road's edge across the lane and back."""
    record = road_map.lanes[lane]
    for cone in range(NUM_CONES):
        along_m = record.length - _CONES_FROM_END_M + (cone - NUM_CONES // 2) * _CONE_SPACING_M
        aside_m = min(float(min(cone, NUM_CONES - 1 - cone)), _CONES_DEPTH_M) - record.width / 2
        add_car(road_map, world, cars, CONE_MODEL, lane, along_m, aside_m if is_on_left else -aside_m)
