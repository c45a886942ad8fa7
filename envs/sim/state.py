"""All that changes in an episode, as arrays of records."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from envs.sim.scenario import POSE, Atlas, Records, record
from framework.core.spaces import Arrays

STEP_SECONDS = 0.1
MAX_SPEED = 80 / 3.6  # above it an engine gives nothing
CACHE_LINE_BYTES = 64
NONE = -1  # in place of an index

CAR, OBSTACLE, PEDESTRIAN, CYCLIST = range(4)
NOBODY, POLICY, IDM, RECORDING = range(4)  # who drives
DRIVING, SUCCESS, CRASH, OFF_ROAD, TIMEOUT = range(5)  # after the first, in the order of `OUTCOMES`

# Anything that moves or can be hit. It keeps its slot for as long as it lives, and no slot is special.
AGENT = record(
    3 * CACHE_LINE_BYTES,
    is_present="?",
    kind="i1",
    driver="i1",
    model="i1",
    seat="i2",
    group="i2",  # with which it waits
    position="c8",
    direction="c8",
    speed="f4",
    throttle="f4",
    half_length="f4",
    half_width="f4",
    # Where it is. Copies of its lane's and its leg's fields spare a step most visits to the map.
    leg="i4",
    lane="i4",
    start_joint="i4",
    end_joint="i4",
    lane_length_m="f4",
    along_m="f4",
    # That fills one line of the processor's cache, and is all that a step reads of an agent that waits.
    aside_m="f4",
    first_lane="i4",  # of its leg's road
    num_lanes="i1",
    first_through="i1",  # the run of those lanes that leads on to the next leg
    num_through="i1",
    # Its body is one substep further on than the pose that it reports, by `lead` and `lead_turn`.
    velocity="c8",
    lead="c8",
    heading="f4",
    lead_turn="f4",
    yaw_rate="f4",
    steering="f4",
    last_push="f4",  # the wheels' forward impulse in the last substep
    engine_force="f4",  # at full throttle, for each wheel
    brake_impulse="f4",  # at full braking, for each wheel and substep
    can_reverse="?",  # then a negative throttle drives backwards, and nothing brakes
    # IDM's character and memory.
    steps_in_lane="i2",
    target_lane="i4",
    cruise_km_h="f4",
    gap_factor="f4",
    eagerness="f4",
    target_speed_km_h="f4",
    heading_error="f4",
    heading_error_sum="f4",
    aside_error="f4",
    aside_error_sum="f4",
    track="i4",  # that a recording follows
)

# A row of the batch: an agent that is observed and rewarded, and what its latest step brought.
SEAT = record(
    agent="i4",
    first_leg="i4",
    num_steps="i4",
    goal="c8",
    last_position="c8",  # before the step
    last_heading="f4",
    speeds=("f4", 3),  # the latest, oldest first
    turns=("f4", 4),  # by which its heading changed in the latest steps
    steering="f4",
    throttle="f4",
    speed="f4",
    acceleration="f4",
    longitudinal_jerk="f4",
    lateral_jerk="f4",
    progress_m="f4",
    outcome="i1",
    has_stepped="?",  # false once its episode is over
    is_off_road="?",
    on_broken_line="?",
    crashed_vehicle="?",
    crashed_object="?",
    ran_red_light="?",
)

WORLD = record(
    random_state="u8",
    scenario="i4",
    num_steps="i4",
    num_slots="i4",  # that have held an agent
    next_group="i4",  # the next whose cars will start
)

# What ends an episode.
RULES = record(
    line_margin_m="f4",
    car_margin_m="f4",
    horizon="i8",
    crash_vehicle_done="?",
    crash_object_done="?",
)


class State(NamedTuple):
    """Many worlds, and the scenarios that they play in. Row r of a batch is seat r of all seats in order."""

    atlas: Atlas
    worlds: Records  # [world]
    agents: Records  # [world, slot]
    seats: Records  # [world, seat]
    trails: Records  # [world, step, slot]: a ring of past poses, which may hold no steps

    @classmethod
    def allocate(
        cls, atlas: Atlas, num_worlds: int, num_slots: int, num_seats: int = 1, trail_steps: int = 0
    ) -> "State":
        size = num_worlds * num_slots * AGENT.itemsize
        room = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
        return cls(
            atlas,
            np.zeros(num_worlds, WORLD),
            room[-room.ctypes.data % CACHE_LINE_BYTES :][:size].view(AGENT).reshape(num_worlds, num_slots),
            np.zeros((num_worlds, num_seats), SEAT),
            np.zeros((num_worlds, trail_steps, num_slots), POSE),
        )


def named_fields(arrays: Mapping[str, Records]) -> Arrays:
    """Return a view of each field under its name, such as 'agents.speed'."""
    return {f"{name}.{key}": each[key] for name, each in arrays.items() for key in each.dtype.names}
