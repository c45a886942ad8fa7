"""Obstacles, drawn by MetaDrive's rule: cones that close a lane, a barrier, or a broken-down car."""

from envs.sim.compiling import kernel
from envs.sim.placing import add_car, add_obstacle, draw_model
from envs.sim.random_numbers import uniform
from envs.sim.scenario import Record, Records, Scenario

NUM_CONES = 12
SITES = _STRAIGHT, _CURVE, _ON_RAMP, _OFF_RAMP = tuple(b"SCrR")  # the kinds of block that can have one

_CONE_M, _WARNING_M, _BARRIER_M = 0.4 + 0.4j, 1 + 1j, 0.3 + 2j  # length + i·width
_CONES_SHARE = 0.33  # of accidents
_CONES_FROM_END_M, _CONE_SPACING_M, _CONES_DEPTH_M = 15.0, 2.0, 3.0
_WARNING_AHEAD_M = 10.0


@kernel
def add_accident(scenario: Scenario, world: Record, agents: Records, block: Record) -> int:
    """Put an accident on one of a block's first two roads, and return its lane."""
    site, has_cones = scenario.roads[block.first_road].kind, uniform(world, 0.0, 1.0) < _CONES_SHARE
    is_on_second = site != _STRAIGHT and ((has_cones and site == _CURVE) or uniform(world, 0.0, 1.0) < 0.5)
    road = scenario.roads[block.second_road if is_on_second else block.first_road]
    is_on_left = (is_on_second and site != _CURVE) or uniform(world, 0.0, 1.0) < 0.5
    lane = road.first_lane + road.num_lanes - 1
    if has_cones:
        lane = road.first_lane if is_on_left else lane
        close_lane(scenario, world, agents, lane, is_on_left)
        return lane

    if is_on_left:  # any lane but the rightmost
        lane = road.first_lane + int(uniform(world, 0.0, road.num_lanes - 1.0))
    along_m = scenario.lanes[lane].length_m * uniform(world, 0.5, 1.0)
    if uniform(world, 0.0, 1.0) < 0.5:
        add_obstacle(scenario, world, agents, _BARRIER_M, lane, complex(along_m))
    else:
        add_car(scenario, world, agents, draw_model(world), lane, along_m)
        add_obstacle(scenario, world, agents, _WARNING_M, lane, complex(along_m - _WARNING_AHEAD_M))
    return lane


@kernel
def close_lane(scenario: Scenario, world: Record, agents: Records, lane: int, is_on_left: bool) -> None:
    """Set cones near a lane's end, which lead from the road's edge across the lane and back."""
    record = scenario.lanes[lane]
    for cone in range(NUM_CONES):
        along_m = record.length_m - _CONES_FROM_END_M + (cone - NUM_CONES // 2) * _CONE_SPACING_M
        aside_m = min(float(min(cone, NUM_CONES - 1 - cone)), _CONES_DEPTH_M) - record.width_m / 2
        add_obstacle(
            scenario, world, agents, _CONE_M, lane, complex(along_m, aside_m if is_on_left else -aside_m)
        )
