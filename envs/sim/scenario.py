"""A scenario: all that stays the same in an episode. Kernels read its records' fields as attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Record = Any  # one element of an array of records
Records = Any  # such an array


def record(padded_bytes: int = 0, /, **fields: Any) -> np.dtype:
    size = {"itemsize": padded_bytes} if padded_bytes else {}
    return np.dtype({"names": list(fields), "formats": list(fields.values()), **size}, align=True)  # type: ignore


# A lane's centre line is a polyline. A piece of it may bend, so that an arc is exact and takes one record.
PIECE = record(
    origin="c8",  # a straight piece's start, or an arc's centre
    direction="c8",  # at its middle
    start_m="f4",  # along its lane
    length_m="f4",
    heading="f4",  # at its start
    radius_m="f4",  # positive for an arc to the left, and 0 for a straight piece
)

NO_LINE, BROKEN_LINE, SOLID_LINE = range(3)
STRIPE_M, STRIPE_PERIOD_M = 3.0, 5.0  # of a broken line
GREEN, YELLOW, RED = range(3)

LANE = record(
    first_piece="i4",
    num_pieces="i4",
    length_m="f4",
    width_m="f4",
    road="i4",
    start_joint="i4",  # one lane follows another if it starts at the joint where that one ends
    end_joint="i4",
    first_sign="i4",
    num_signs="i2",
    left_line="i1",  # as pictures show them
    right_line="i1",
)
# A point of a lane from which a speed limit holds. Any light there shows a run of the scenario's `lights`,
# one a step, in a loop.
SIGN = record(along_m="f4", speed_limit="f4", first_light="i4", num_lights="i4")
# Lanes side by side, from the left, that run from one node of the map's graph to another.
ROAD = record(
    first_lane="i4",
    start_node="i4",
    end_node="i4",
    num_lanes="i1",
    kind="u1",  # as the scenario's source numbers them
    is_oncoming="?",
)
# One road of a route. A route is a run of legs.
LEG = record(road="i4", last_leg="i4", remaining_m="f4")
# A place where a car may start, and its route from there.
START = record(lane="i4", leg="i4", along_m="f4")
# Cars that wait at a run of starts until a seated agent enters the trigger road.
GROUP = record(
    first_start="i4",
    num_starts="i4",
    cars_at_full_density="i4",
    trigger_road="i4",
    first_road="i4",  # the first two roads of its stretch
    second_road="i4",
)
# What a recorded agent did, as a run of the scenario's `poses`, one a step.
TRACK = record(first_pose="i4", num_poses="i4", first_step="i4", kind="i1")
# Where an agent is at one step. One that is absent has no length.
POSE = record(position="c8", direction="c8", half_length="f4", half_width="f4", speed="f4")

# The grid finds what is near. Items are sorted by the cell that holds their middle. After its header, the
# grid has for each of three layers the first item of each cell, row by row, and then the end of the last.
PATCHES, SOLID_SEGMENTS, BROKEN_SEGMENTS = range(3)
CELL_M, PATCH_M, SEGMENT_M = 20.0, 20.0, 16.0  # the last two are the most that an item is long
GRID_HEADER = 4  # its first column and row, and the numbers of both
# A stretch of a lane.
PATCH = record(middle="c8", lane="i4", start_m="f4")
# A straight piece of a line that a car can touch.
SEGMENT = record(start="c8", end="c8")


class Scenario(NamedTuple):
    """Its records refer to each other by their indices in these arrays."""

    pieces: Records
    lanes: Records
    roads: Records
    legs: Records
    starts: Records
    groups: Records
    lights: np.ndarray
    tracks: Records
    poses: Records
    patches: Records
    segments: Records
    grid: np.ndarray
    signs: Records


_LIGHT, _CELL = np.dtype("i1"), np.dtype("i4")
DTYPES: tuple[np.dtype, ...]
DTYPES = (PIECE, LANE, ROAD, LEG, START, GROUP, _LIGHT, TRACK, POSE, PATCH, SEGMENT, _CELL, SIGN)


class Atlas(NamedTuple):
    """Many scenarios, with their arrays joined end to end."""

    joined: Scenario
    bounds: np.ndarray  # [scenario, field of Scenario, (first, end)]

    def scenario(self, number: int) -> Scenario:
        bounds = self.bounds[number]
        return Scenario(*(each[first:end] for each, (first, end) in zip(self.joined, bounds, strict=True)))


def atlas_of(scenarios: Sequence[Scenario]) -> Atlas:
    return join_atlases([Atlas(each, np.array([[(0, len(field)) for field in each]])) for each in scenarios])


def join_atlases(atlases: Sequence[Atlas]) -> Atlas:
    sizes = np.array([list(map(len, each.joined)) for each in atlases])
    shifts = (sizes.cumsum(0) - sizes)[..., None]
    # Left to itself, NumPy would drop the records' padding. The view gives them these very dtypes: numba
    # compares merely equal ones field by field at each call, which takes longer than the call's work.
    fields = zip(*(each.joined for each in atlases), strict=True)
    arrays = (
        np.concatenate(parts, dtype=dtype).view(dtype) for parts, dtype in zip(fields, DTYPES, strict=True)
    )
    bounds = [each.bounds + shift for each, shift in zip(atlases, shifts, strict=True)]
    return Atlas(Scenario(*arrays), np.concatenate(bounds))
