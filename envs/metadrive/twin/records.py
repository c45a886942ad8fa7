"""The records that describe maps, cars and episodes. Compiled code reads their fields as attributes."""

from typing import Any, NamedTuple

import numpy as np

Record = Any  # one element of an array of the dtypes below
Records = Any  # such an array


def _record(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


NO_LINE, BROKEN_LINE, SOLID_LINE = range(3)

LANE = _record(
    origin="c16",  # a straight lane's start, or an arc's centre
    axis="c16",  # the unit vector along a straight lane, or from an arc's centre to its middle
    middle="c8",
    reach="f4",  # from the middle to the farthest point that the lane covers
    length="f4",
    width="f4",
    heading="f4",  # at its start
    radius="f4",
    turn="i2",  # 1 for an arc to the left, −1 to the right, 0 for a straight lane
    road="i2",
    place="i2",  # within its road, from the left
    start_joint="i2",  # one lane follows another if it starts at the joint where that one ends
    end_joint="i2",
    left_line="i1",  # as the bird's-eye view draws them
    right_line="i1",
)
# Lanes side by side that run from one node of the map's graph to another.
ROAD = _record(
    first_lane="i2",
    num_lanes="i2",
    start_node="i2",
    end_node="i2",
    is_oncoming="?",
    is_bottleneck="?",  # it belongs to a merge or a split, so its width varies
)
# One road of a route. A route is a run of legs, and the ego's starts at leg 0.
LEG = _record(remaining_m="f4", road="i2", is_last="?")
# A painted line, as a run of the map's points.
LINE = _record(middle="c8", reach="f4", first_point="i4", num_points="i2", is_solid="?")
# A place where a car may start.
SLOT = _record(along_m="f4", lane="i2", leg="i4")
NO_SITE, STRAIGHT_SITE, CURVE_SITE, RAMP_SITE = range(4)
BLOCK = _record(
    # Its cars wait in its slots until the ego enters the trigger road.
    first_slot="i2",
    num_slots="i2",
    cars_at_full_density="i2",
    trigger_road="i2",
    # What kind of site it is for an accident, and the roads on which one may be.
    site="i2",
    first_road="i2",
    second_road="i2",
)


class RoadMap(NamedTuple):
    """One scenario's map. Its records refer to each other by their indices in these arrays."""

    lanes: Records
    roads: Records
    legs: Records
    lines: Records
    points: Records
    slots: Records
    blocks: Records


MAP_DTYPES = RoadMap(LANE, ROAD, LEG, LINE, np.dtype(np.complex64), SLOT, BLOCK)


class Atlas(NamedTuple):
    """Many maps, with their arrays joined end to end."""

    joined: RoadMap
    offsets: np.ndarray  # [scenario + 1, field of RoadMap]: where each map's part of each array starts


CAR = _record(
    # The pose that MetaDrive reports. Bullet's body is one substep further on, by `lead` and `lead_turn`.
    position="c16",
    direction="c16",
    velocity="c16",
    lead="c16",
    wheel="c16",  # the front wheels' direction, in the car's frame
    last_push="f8",  # the wheels' forward impulse in the last substep
    heading="f8",  # not wrapped
    lead_turn="f8",
    yaw_rate="f8",
    speed="f8",
    throttle="f8",
    engine_force="f4",  # at full throttle, for each wheel
    brake_impulse="f4",  # at full braking, for each wheel and substep
    half_length="f4",
    half_width="f4",
    # Where it is on its lane.
    along_m="f4",
    aside_m="f4",
    # IDM's memory.
    target_speed_km_h="f4",
    heading_error="f4",
    heading_error_sum="f4",
    aside_error="f4",
    aside_error_sum="f4",
    steps_in_lane="i2",
    target_lane="i2",
    lane="i2",
    start_joint="i2",  # those of its lane
    end_joint="i2",
    next_from_joint="i2",  # the next car in each of its two chains: see `traffic.chain_cars`
    next_to_joint="i2",
    leg="i4",
    block="i2",
    model="i1",
    is_started="?",
    is_near_another="?",
)

DRIVING, SUCCESS, CRASH, OFF_ROAD, TIMEOUT = range(5)  # after the first, in the order of `OUTCOMES`
NUM_CHAINS = 64

# An episode, apart from its cars. Car 0 is the ego.
WORLD = _record(
    random_state="u8",
    speeds=("f8", 3),  # the ego's latest, oldest first
    headings=("f8", 5),
    steering="f8",  # the ego's latest controls
    throttle="f8",
    scenario="i4",
    num_steps="i4",
    num_cars="i4",
    next_block="i4",  # the next whose cars will start
    outcome="i4",
    first_from_joint=("i2", NUM_CHAINS),
    first_to_joint=("i2", NUM_CHAINS),
)

# What one simulator step gives the reward. To a reward term it stands for a `DrivingState`.
TICK = _record(
    speed="f8",
    acceleration="f8",
    longitudinal_jerk="f8",
    lateral_jerk="f8",
    progress_m="f8",
    outcome="i1",
    is_taken="?",  # false for a repeat of the action that the episode's end cut off
    is_off_road="?",
    crashed_vehicle="?",
    crashed_object="?",
    on_broken_line="?",
)

# Where a car was at an earlier step. One that was absent has no length.
POSE = _record(position="c8", direction="c8", half_length="f4", half_width="f4", speed="f4")

RULES = _record(
    line_margin_m="f8",
    car_margin_m="f8",
    horizon="i8",
    idm_drives="?",
    crash_vehicle_done="?",
    crash_object_done="?",
)
