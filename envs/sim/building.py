"""Builds a scenario from roads, routes and lines, whatever their source."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from envs.sim.scenario import (
    BROKEN_SEGMENTS,
    CELL_M,
    DTYPES,
    LANE,
    LEG,
    NO_LINE,
    PATCH,
    PATCH_M,
    PIECE,
    POSE,
    ROAD,
    SEGMENT,
    SEGMENT_M,
    SOLID_SEGMENTS,
    Records,
    Scenario,
)

_JOINT_M = 0.1  # between the end of a lane and the start of one that follows it


@dataclass(frozen=True)
class Sign:
    along_m: float
    speed_limit: float
    lights: bytes = b""  # what a light there shows at each step, in a loop


@dataclass(frozen=True)
class Lane:
    pieces: Records  # from `polyline` or `arc`
    width_m: float
    left_line: int = NO_LINE
    right_line: int = NO_LINE
    signs: Sequence[Sign] = ()  # in their order along it


@dataclass(frozen=True)
class Road:
    start_node: Hashable
    end_node: Hashable
    lanes: Sequence[Lane]  # from the left
    kind: int = 0
    is_oncoming: bool = False


@dataclass(frozen=True)
class Track:
    poses: Records  # one a step
    kind: int
    first_step: int = 0


def polyline(points: Sequence[complex] | np.ndarray) -> Records:
    """Return the pieces between points."""
    steps = np.diff(corners := np.asarray(points, complex))
    starts, steps = corners[:-1][steps != 0], steps[steps != 0]
    pieces = np.zeros(len(steps), PIECE)
    pieces["origin"], pieces["direction"], pieces["heading"] = starts, steps / abs(steps), np.angle(steps)
    pieces["length_m"], pieces["start_m"] = abs(steps), abs(steps).cumsum() - abs(steps)
    return pieces


def arc(centre: complex, radius_m: float, heading: float, length_m: float) -> Records:
    """Return the one piece of an arc that starts at `heading`. A positive radius turns left."""
    direction = np.exp(1j * (heading + length_m / 2 / radius_m))
    return np.array([(centre, direction, 0, length_m, heading, radius_m)], PIECE)


def build_scenario(
    roads: Sequence[Road],
    routes: Sequence[Sequence[int]],
    solid_lines: Sequence[np.ndarray] = (),
    broken_lines: Sequence[np.ndarray] = (),
    starts: Sequence[tuple[int, int, float]] = (),
    groups: Sequence[tuple[int, ...]] = (),
    tracks: Sequence[Track] = (),
) -> Scenario:
    """Lanes are numbered through all roads in order.

    Args:
        routes: each as the numbers of its roads.
        solid_lines, broken_lines: the points of each line that a car can touch.
        starts: each as its lane, its route, and the metres along that lane.
        groups: the fields of `GROUP`.
    """
    pieces, lanes = _lanes(roads)
    road_records = _roads(roads)
    first_legs = np.cumsum([0, *map(len, routes)])
    patches = _patches(pieces, lanes)
    solid, broken = _segments(solid_lines), _segments(broken_lines)
    middles = [patches["middle"], *((each["start"] + each["end"]) / 2 for each in (solid, broken))]
    grid, orders = _grid(middles)
    first_poses = np.cumsum([0, *(len(each.poses) for each in tracks)])
    signs = [sign for road in roads for lane in road.lanes for sign in lane.signs]
    runs = dict.fromkeys(each.lights for each in signs)
    first_lights = dict(zip(runs, np.cumsum([0, *map(len, runs)]), strict=False))
    arrays = Scenario(
        pieces=pieces,
        lanes=lanes,
        roads=road_records,
        legs=_legs(routes, lanes["length_m"][road_records["first_lane"]]),
        starts=[(lane, first_legs[route], along_m) for lane, route, along_m in starts],
        groups=list(groups),
        lights=np.frombuffer(b"".join(runs), np.int8),
        tracks=[(first_poses[i], len(it.poses), it.first_step, it.kind) for i, it in enumerate(tracks)],
        poses=np.concatenate([np.zeros(0, POSE), *(each.poses for each in tracks)]),
        patches=patches[orders[0]],
        segments=np.concatenate([solid[orders[1]], broken[orders[2]]]),
        grid=grid,
        signs=[(it.along_m, it.speed_limit, first_lights[it.lights], len(it.lights)) for it in signs],
    )
    return Scenario(*map(np.asarray, arrays, DTYPES))


def lane_points(
    pieces: Records,
    lanes: Records,
    numbers: np.ndarray,
    along_m: np.ndarray,
    aside_m: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Do as the kernel `lane_point`, for arrays of lanes' numbers and of coordinates."""
    first, ends_m = lanes["first_piece"][numbers], pieces["length_m"].cumsum(dtype=float)
    found = np.searchsorted(ends_m, ends_m[first] - pieces["length_m"][first] + along_m)
    piece = pieces[found.clip(first, first + lanes["num_pieces"][numbers] - 1)]
    along_m, radius_m = along_m - piece["start_m"].astype(float), piece["radius_m"]
    turn = np.exp(1j * (along_m - piece["length_m"] / 2) / np.where(radius_m, radius_m, 1))
    local = np.where(radius_m, -1j * turn * (radius_m + aside_m), along_m - 1j * aside_m)
    return piece["origin"] + piece["direction"] * local


def _lanes(roads: Sequence[Road]) -> tuple[Records, Records]:
    given = [lane for road in roads for lane in road.lanes]
    pieces, lanes = np.concatenate([lane.pieces for lane in given], dtype=PIECE), np.zeros(len(given), LANE)
    lanes["num_pieces"], lanes["num_signs"] = np.transpose([(len(it.pieces), len(it.signs)) for it in given])
    lanes["first_piece"] = lanes["num_pieces"].cumsum() - lanes["num_pieces"]
    lanes["first_sign"] = lanes["num_signs"].cumsum() - lanes["num_signs"]
    lanes["length_m"] = np.add.reduceat(pieces["length_m"], lanes["first_piece"])
    lanes["road"] = np.repeat(np.arange(len(roads)), [len(road.lanes) for road in roads])
    for field in ("width_m", "left_line", "right_line"):
        lanes[field] = [getattr(lane, field) for lane in given]
    ends = lane_points(pieces, lanes, np.arange(len(lanes))[:, None], lanes["length_m"][:, None] * [0, 1])
    points = ends.view(float).reshape(-1, 2)
    firsts = [min(each) for each in KDTree(points).query_ball_point(points, _JOINT_M)]
    lanes["start_joint"], lanes["end_joint"] = np.unique(firsts, return_inverse=True)[1].reshape(-1, 2).T
    return pieces, lanes


def _roads(roads: Sequence[Road]) -> Records:
    names = dict.fromkeys(node for road in roads for node in (road.start_node, road.end_node))
    nodes, firsts = dict(zip(names, itertools.count())), np.cumsum([0, *(len(it.lanes) for it in roads)])
    return np.array(
        [
            (first, nodes[it.start_node], nodes[it.end_node], len(it.lanes), it.kind, it.is_oncoming)
            for first, it in zip(firsts, roads, strict=False)
        ],
        ROAD,
    )


def _legs(routes: Sequence[Sequence[int]], road_lengths_m: np.ndarray) -> Records:
    legs, first = np.zeros(sum(map(len, routes)), LEG), 0
    for route in routes:
        own, first = legs[first : first + len(route)], first + len(route)
        own["road"], own["last_leg"] = route, first - 1
        own["remaining_m"] = road_lengths_m[own["road"][::-1]].cumsum()[::-1]
    return legs


def _cut(lengths_m: np.ndarray, most_m: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut things into parts. Return each part's thing, its place there, and the thing's number of parts."""
    counts = np.ceil(lengths_m / most_m).astype(int).clip(1)
    things = np.repeat(np.arange(len(counts)), counts)
    return things, np.arange(len(things)) - (counts.cumsum() - counts)[things], counts[things]


def _patches(pieces: Records, lanes: Records) -> Records:
    numbers, places, _ = _cut(lanes["length_m"], PATCH_M)
    patches = np.zeros(len(numbers), PATCH)
    patches["lane"], patches["start_m"] = numbers, places * PATCH_M
    ends_m = np.minimum((places + 1) * PATCH_M, lanes["length_m"][numbers])
    patches["middle"] = lane_points(pieces, lanes, numbers, (places * PATCH_M + ends_m) / 2)
    return patches


def _segments(lines: Sequence[np.ndarray]) -> Records:
    starts, ends = (np.concatenate([[], *(line[part] for line in lines)]) for part in np.s_[:-1, 1:])
    numbers, places, counts = _cut(abs(ends - starts), SEGMENT_M)
    segments, steps = np.zeros(len(numbers), SEGMENT), (ends - starts)[numbers] / counts
    segments["start"], segments["end"] = (starts[numbers] + steps * (places + each) for each in (0, 1))
    # Two roads side by side may each give the line between them.
    ends = np.sort(segments.view("c8").reshape(-1, 2).round(2), axis=1)
    return segments[np.sort(np.unique(ends.view("f4"), axis=0, return_index=True)[1])]


def _grid(middles: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the grid, and for each layer the order in which it expects the items."""
    places = [np.floor(np.stack([each.real, each.imag], 1) / CELL_M).astype(int) for each in middles]
    first = np.concatenate(places).min(0)
    num_columns, num_rows = np.concatenate(places).max(0) - first + 1
    cells = [(each - first) @ [1, num_columns] for each in places]
    counts = [np.bincount(each + 1, minlength=num_columns * num_rows + 1) for each in cells]
    counts[BROKEN_SEGMENTS][0] = len(middles[SOLID_SEGMENTS])  # the two share an array
    grid = np.concatenate([first, [num_columns, num_rows], *(each.cumsum() for each in counts)])
    return grid, [each.argsort(kind="stable") for each in cells]
