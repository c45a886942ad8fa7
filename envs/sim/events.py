"""What a step has brought a seated agent: progress, lines touched, and the end of its episode."""

from envs.sim.compiling import kernel
from envs.sim.geometry import is_within, wrap
from envs.sim.grid import touches_line
from envs.sim.lanes import lane_coordinates
from envs.sim.navigation import is_on_route, locate
from envs.sim.rates import acceleration_of, lateral_jerk_of, longitudinal_jerk_of
from envs.sim.scenario import BROKEN_SEGMENTS, SOLID_SEGMENTS, Record, Scenario
from envs.sim.state import CRASH, OFF_ROAD, SUCCESS, TIMEOUT

_GOAL_M = 5.0  # to either side of the route's end
_NEAR_GOAL_M = 60.0  # more than any road is wide
_HALF_LINE_WIDTH_M = 0.0375
_acceleration, _longitudinal_jerk, _lateral_jerk = map(
    kernel, (acceleration_of, longitudinal_jerk_of, lateral_jerk_of)
)


@kernel
def judge(scenario: Scenario, rules: Record, seat: Record, car: Record) -> None:
    """Describe the step in the seat, after its car has moved."""
    is_on_a_lane = locate(scenario, car)
    on_solid_line = touches_line(scenario, SOLID_SEGMENTS, car, _HALF_LINE_WIDTH_M + rules.line_margin_m)
    seat.on_broken_line = touches_line(scenario, BROKEN_SEGMENTS, car, _HALF_LINE_WIDTH_M)
    seat.is_off_road = on_solid_line or not is_on_a_lane
    seat.progress_m = _progress_m(scenario, car, seat.last_position)
    note_motion(seat, car)

    seat.num_steps += 1
    if is_within(car.position, seat.goal, _NEAR_GOAL_M) and _has_arrived(scenario, car):
        seat.outcome = SUCCESS
    elif (seat.crashed_vehicle & rules.crash_vehicle_done) | (seat.crashed_object & rules.crash_object_done):
        seat.outcome = CRASH
    elif seat.is_off_road:
        seat.outcome = OFF_ROAD
    elif seat.num_steps >= rules.horizon:
        seat.outcome = TIMEOUT


@kernel
def _progress_m(scenario: Scenario, car: Record, last_position: complex) -> float:
    """Return the metres gained along the car's lane, or where it has strayed, along the road of its leg."""
    is_on_its_road, near_m = is_on_route(car, car.lane), car.along_m + 0.0
    lane = scenario.lanes[car.lane if is_on_its_road else car.first_lane]
    now_m = near_m if is_on_its_road else lane_coordinates(scenario.pieces, lane, car.position, near_m)[0]
    gained_m = now_m - lane_coordinates(scenario.pieces, lane, last_position, near_m)[0]
    return -gained_m if not is_on_its_road and scenario.roads[lane.road].is_oncoming else gained_m


@kernel
def _has_arrived(scenario: Scenario, car: Record) -> bool:
    road = scenario.roads[scenario.legs[scenario.legs[car.leg].last_leg].road]
    lane = scenario.lanes[road.first_lane + road.num_lanes - 1]
    along_m, aside_m = lane_coordinates(scenario.pieces, lane, car.position, lane.length_m + 0.0)
    leftmost_m = (0.5 - car.num_lanes) * lane.width_m
    return abs(along_m - lane.length_m) < _GOAL_M and leftmost_m <= aside_m <= lane.width_m / 2


@kernel
def note_motion(seat: Record, car: Record) -> None:
    v, t = seat.speeds, seat.turns
    v[0], v[1], v[2] = v[1], v[2], car.speed
    t[0], t[1], t[2], t[3] = t[1], t[2], t[3], wrap(car.heading - seat.last_heading)
    seat.speed, seat.acceleration = car.speed, _acceleration(v)
    seat.longitudinal_jerk, seat.lateral_jerk = _longitudinal_jerk(v), _lateral_jerk(t)
