"""IDM along a route (Treiber, Hennecke and Helbing, 2000), steered by pure pursuit.

It heeds speed limits, bends, lights and whatever is on its route. It gives way to nobody.
"""

import math

from envs.scenarios.signs import distance_to_light, speed_limit
from envs.sim.compiling import kernel
from envs.sim.dynamics import DYNAMICS, SUBSTEP_SECONDS, set_controls
from envs.sim.geometry import FAR_M, dot, half_extent, is_within, norm, to_frame, wrap
from envs.sim.lanes import lane_coordinates, lane_heading, lane_point, lane_pose
from envs.sim.scenario import RED, YELLOW, Record, Records, Scenario

_ACCELERATION, _BRAKING, _HARD_BRAKING, _LATERAL_ACCELERATION = 2.0, 3.0, 5.0, 3.0  # m/s²
_JAM_GAP_M, _HEADWAY_S = 2.0, 1.0
_SIGHT_M, _SIDE_GAP_M, _BEND_M = 60.0, 0.2, 6.0


@kernel
def drive(scenario: Scenario, step: int, agents: Records, slot: int) -> None:
    """Set a car's controls. Its `eagerness` scales the speed limit, and its `gap_factor` the headway."""
    car = agents[slot]
    wanted = min(speed_limit(scenario, car, 0.0) * car.eagerness, speed_for_bends(scenario, car))
    crowding = _crowding(car, distance_to_stop(scenario, car, step), 0.0)
    for other in range(len(agents)):
        if (
            other != slot
            and agents[other].is_present
            and is_within(car.position, agents[other].position, _SIGHT_M)
        ):
            crowding = max(crowding, _crowding_by(scenario, car, agents[other]))
    acceleration = _ACCELERATION * (1 - (car.speed / max(wanted, 0.1)) ** 4 - crowding)
    model = DYNAMICS[car.model]
    wheel_force = car.engine_force if acceleration > 0 else car.brake_impulse / SUBSTEP_SECONDS
    # More braking than it takes to stop would make the car judder.
    throttle = max(acceleration, -1 - 10 * car.speed) / (4 * wheel_force * model.per_mass)

    target = lane_point(scenario.pieces, scenario.lanes[car.lane], car.along_m + 2.4 + 0.4 * car.speed, 0.0)
    local = to_frame(target, car.position - model.rear_m / 2 * car.direction, car.direction)
    angle = math.atan(2 * (model.front_m + model.rear_m) * local.imag / max(dot(local, local), 1.0))
    set_controls(car, angle / model.max_steering, throttle)


@kernel
def speed_for_bends(scenario: Scenario, car: Record) -> float:
    """Return the highest speed from which a car can slow gently for each bend in sight."""
    lane, least = scenario.lanes[car.lane], FAR_M
    heading = lane_heading(scenario.pieces, lane, car.along_m + 0.0)
    for number in range(int(_SIGHT_M / _BEND_M)):
        last, heading = heading, lane_heading(scenario.pieces, lane, car.along_m + (number + 1) * _BEND_M)
        radius_m = _BEND_M / max(abs(wrap(heading - last)), 1e-4)
        least = min(least, _LATERAL_ACCELERATION * radius_m + _BRAKING * number * _BEND_M)
    return math.sqrt(least)


@kernel
def distance_to_stop(scenario: Scenario, car: Record, step: int) -> float:
    """Return the metres to the next red light, or to a yellow one that it can stop at."""
    yellow_m = distance_to_light(scenario, car, step, YELLOW)
    can_stop = car.speed**2 < 2 * _HARD_BRAKING * yellow_m
    return min(distance_to_light(scenario, car, step, RED), yellow_m if can_stop else FAR_M)


@kernel
def _crowding_by(scenario: Scenario, car: Record, other: Record) -> float:
    lane, offset = scenario.lanes[car.lane], other.position - car.position
    if dot(offset, car.direction) <= 0:
        return 0.0
    along_m, aside_m = lane_coordinates(scenario.pieces, lane, other.position, car.along_m + norm(offset))
    direction = lane_pose(scenario.pieces, lane, along_m, 0.0)[1]
    if (
        along_m <= car.along_m
        or abs(aside_m) > car.half_width + half_extent(other, 1j * direction) + _SIDE_GAP_M
    ):
        return 0.0
    gap_m = along_m - car.along_m - car.half_length - half_extent(other, direction)
    return _crowding(car, gap_m, dot(other.velocity, direction))


@kernel
def _crowding(car: Record, gap_m: float, its_speed: float) -> float:
    """Return IDM's braking term: the square of the gap that it wants over the one that it has."""
    closing_s = (car.speed - its_speed) / (2 * math.sqrt(_ACCELERATION * _BRAKING))
    wanted_m = _JAM_GAP_M + car.speed * max(0.0, _HEADWAY_S * car.gap_factor + closing_s)
    return (wanted_m / max(gap_m, 0.01)) ** 2
