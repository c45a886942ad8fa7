"""One step of an episode: who moves, how far the ego came, and whether the episode is over."""

import numpy as np

from envs.metadrive import rewards
from envs.metadrive.twin.car import (
    NUM_SUBSTEPS,
    advance,
    finish_step,
    is_at_rest,
    is_obstacle,
    set_controls,
)
from envs.metadrive.twin.collisions import body_offset, find_near_cars, resolve_collisions
from envs.metadrive.twin.compiling import entry_point, kernel
from envs.metadrive.twin.geometry import (
    clip,
    gap_between,
    is_within,
    lane_coordinates,
    open_map,
    segment_touches_box,
    to_frame,
)
from envs.metadrive.twin.navigation import is_on_route, locate, remaining_m, route_road
from envs.metadrive.twin.records import (
    CRASH,
    DRIVING,
    OFF_ROAD,
    SUCCESS,
    TIMEOUT,
    Atlas,
    Record,
    Records,
    RoadMap,
)
from envs.metadrive.twin.traffic import chain_cars, drive

_GOAL_M = 5.0  # to either side of the route's end
_HALF_LINE_WIDTH_M = 0.0375
_CONTACT_M = 0.02  # so near, Bullet reports a contact
_CAR_REACH_M = 3.2  # from any car's centre to its corners
_acceleration, _longitudinal_jerk, _lateral_jerk = map(
    kernel, (rewards.acceleration_of, rewards.longitudinal_jerk_of, rewards.lateral_jerk_of)
)


@entry_point
def step_episodes(
    atlas: Atlas,
    rules: Record,
    worlds: Records,
    cars: Records,
    controls: np.ndarray,
    ticks: Records,
    trails: Records,
) -> None:
    """Hold each ego's controls for several steps, or until its episode ends.

    Args:
        worlds, cars: [environment] and [environment, car].
        controls: [environment, 2], steering and throttle.
        ticks: [environment, repeat], which this fills in for each step.
        trails: [environment, step, car], a ring of past poses that this extends. It may hold no steps.
    """
    for row in range(len(worlds)):
        _hold_controls(
            atlas, rules, worlds[row], cars[row], controls[row, 0], controls[row, 1], ticks[row], trails[row]
        )


@entry_point
def route_completions(atlas: Atlas, worlds: Records, cars: Records, rows: np.ndarray) -> np.ndarray:
    """Return the share of its route that the ego has behind it, in each of `rows`."""
    shares = np.empty(len(rows))
    for place, row in enumerate(rows):
        shares[place] = _route_completion(atlas, worlds[row], cars[row, 0])
    return shares


@kernel
def _route_completion(atlas: Atlas, world: Record, ego: Record) -> float:
    road_map = open_map(atlas, world.scenario)
    return clip(1 - remaining_m(road_map, ego) / road_map.legs[0].remaining_m, 0.0, 1.0)


@kernel
def _hold_controls(
    atlas: Atlas,
    rules: Record,
    world: Record,
    cars: Records,
    steering: float,
    throttle: float,
    ticks: Records,
    trail: Records,
) -> None:
    road_map = open_map(atlas, world.scenario)
    for tick in ticks:
        tick.is_taken = world.outcome == DRIVING
        if tick.is_taken:
            if len(trail):
                note_poses(cars[: world.num_cars], trail[world.num_steps % len(trail)])
            world.steering, world.throttle = steering, throttle
            step(road_map, rules, world, cars[: world.num_cars], tick)


@kernel
def step(road_map: RoadMap, rules: Record, world: Record, cars: Records, tick: Record) -> None:
    """Take one simulator step of 0.1 s under the world's controls, and describe it in `tick`."""
    ego = cars[0]
    _start_waiting_cars(road_map, world, cars)
    chain_cars(world, cars)
    for number in range(len(cars)):
        if number == 0 and not rules.idm_drives:
            set_controls(ego, world.steering, world.throttle)
        elif cars[number].is_started:
            steering, throttle = drive(road_map, world, cars, number)
            set_controls(cars[number], steering, throttle)

    last_position = ego.position
    tick.crashed_vehicle = tick.crashed_object = False
    _move(cars, tick)
    _note_contacts(cars, _CONTACT_M + rules.car_margin_m, tick)
    is_on_a_lane = locate(road_map, ego)
    on_solid_line, tick.on_broken_line = _touched_lines(road_map, ego, rules.line_margin_m)
    tick.is_off_road = on_solid_line or not is_on_a_lane
    tick.progress_m = _progress_m(road_map, ego, last_position)
    _note_motion(world, ego, tick)
    _remove_departed_cars(road_map, world, cars)

    world.num_steps += 1
    if _has_arrived(road_map, ego):
        world.outcome = SUCCESS
    elif (tick.crashed_vehicle and rules.crash_vehicle_done) or (
        tick.crashed_object and rules.crash_object_done
    ):
        world.outcome = CRASH
    elif tick.is_off_road:
        world.outcome = OFF_ROAD
    elif world.num_steps >= rules.horizon:
        world.outcome = TIMEOUT
    tick.outcome = world.outcome


@kernel
def _start_waiting_cars(road_map: RoadMap, world: Record, cars: Records) -> None:
    """Start the next block's cars if the ego is on the road before that block."""
    if (
        world.next_block < len(road_map.blocks)
        and road_map.lanes[cars[0].lane].road == road_map.blocks[world.next_block].trigger_road
    ):
        for car in cars:
            car.is_started |= car.block == world.next_block
        world.next_block += 1


@kernel
def _move(cars: Records, tick: Record) -> None:
    """Move all cars by a step, and note what the ego hits on the way."""
    may_collide = find_near_cars(cars)
    for _ in range(NUM_SUBSTEPS):
        for car in cars:
            if not is_at_rest(car):
                advance(car)
        if may_collide:
            if cars[0].is_near_another:
                _note_contacts(cars, _CONTACT_M, tick)
            resolve_collisions(cars)
    for car in cars:
        finish_step(car)


@kernel
def _note_contacts(cars: Records, margin_m: float, tick: Record) -> None:
    ego = cars[0]
    for other in cars[1:]:
        if (
            is_within(ego.position, other.position, 2 * _CAR_REACH_M + margin_m)
            and gap_between(ego, other, body_offset(ego, other)) < margin_m
        ):
            tick.crashed_object |= is_obstacle(other)
            tick.crashed_vehicle |= not is_obstacle(other)


@kernel
def _touched_lines(road_map: RoadMap, car: Record, margin_m: float) -> tuple[bool, bool]:
    """Return whether a car is within `margin_m` of a solid line, and whether it is on a broken one."""
    centre, on_solid, on_broken = car.position + car.lead, False, False
    for line in road_map.lines:
        if is_within(centre, line.middle, line.reach + _CAR_REACH_M + margin_m):
            extra_m = _HALF_LINE_WIDTH_M + (margin_m if line.is_solid else 0.0)
            start = to_frame(road_map.points[line.first_point], centre, car.direction)
            for point in range(line.first_point + 1, line.first_point + line.num_points):
                end = to_frame(road_map.points[point], centre, car.direction)
                if segment_touches_box(start, end, car.half_length + extra_m, car.half_width + extra_m):
                    on_solid |= line.is_solid
                    on_broken |= not line.is_solid
                start = end
    return on_solid, on_broken


@kernel
def _progress_m(road_map: RoadMap, car: Record, last_position: complex) -> float:
    """Return the metres gained along the car's lane, or where it has strayed, along the road of its leg."""
    road, is_on_its_road = route_road(road_map, car), is_on_route(road_map, car, car.lane)
    lane = road_map.lanes[car.lane if is_on_its_road else road.first_lane]
    gained_m = lane_coordinates(lane, car.position)[0] - lane_coordinates(lane, last_position)[0]
    return -gained_m if road.is_oncoming and not is_on_its_road else gained_m


@kernel
def _has_arrived(road_map: RoadMap, car: Record) -> bool:
    leg = int(car.leg)
    while not road_map.legs[leg].is_last:
        leg += 1
    final_road = road_map.roads[road_map.legs[leg].road]
    lane = road_map.lanes[final_road.first_lane + final_road.num_lanes - 1]
    along_m, aside_m = lane_coordinates(lane, car.position)
    leftmost_m = (0.5 - route_road(road_map, car).num_lanes) * lane.width
    return abs(along_m - lane.length) < _GOAL_M and leftmost_m <= aside_m <= lane.width / 2


@kernel
def _note_motion(world: Record, ego: Record, tick: Record) -> None:
    """Extend the ego's history, and give the tick the rates that a `DrivingState` has."""
    v, h = world.speeds, world.headings
    v[0], v[1], v[2] = v[1], v[2], ego.speed
    h[0], h[1], h[2], h[3], h[4] = h[1], h[2], h[3], h[4], ego.heading
    tick.speed, tick.acceleration = ego.speed, _acceleration(v)
    tick.longitudinal_jerk, tick.lateral_jerk = _longitudinal_jerk(v), _lateral_jerk(h)


@kernel
def _remove_departed_cars(road_map: RoadMap, world: Record, cars: Records) -> None:
    """Locate the traffic that has started. A car that is on no lane gives its place to the last one."""
    for number in range(len(cars) - 1, 0, -1):
        if cars[number].is_started and cars[number].speed > 0 and not locate(road_map, cars[number]):
            world.num_cars -= 1
            cars[number] = cars[world.num_cars]


@kernel
def note_poses(cars: Records, poses: Records) -> None:
    """Copy the cars' poses, and mark any further poses as absent."""
    for number in range(len(cars)):
        car, pose = cars[number], poses[number]
        pose.position, pose.direction, pose.speed = car.position, car.direction, car.speed
        pose.half_length, pose.half_width = car.half_length, car.half_width
    for pose in poses[len(cars) :]:
        pose.half_length = 0.0
