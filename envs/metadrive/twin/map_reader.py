"""Turns one of MetaDrive's maps into the twin's records."""

import itertools
from collections import deque
from typing import Any

import numpy as np

from envs.metadrive.road_raster import drawn_sides, is_curved, touchable_lines
from envs.metadrive.twin.records import (
    BLOCK,
    BROKEN_LINE,
    LANE,
    LEG,
    LINE,
    MAP_DTYPES,
    NO_LINE,
    ROAD,
    SLOT,
    SOLID_LINE,
    Atlas,
    RoadMap,
)

RoadKey = tuple[str, str]  # its start and end nodes

_JOINT_M = 0.1  # between the end of a lane and the start of one that follows it
_MAX_LINE_POINTS = 6  # short lines are quick to rule out
_SLOT_SPACING_M = 10


def read_map(graph: Any, ego_nodes: list[str], traffic: Any = ()) -> RoadMap:
    """Return the records of a map.

    Args:
        graph: MetaDrive's road network, from start node to end node to lanes.
        ego_nodes: the nodes of the ego's route.
        traffic: for each block its trigger road, each of its spawn lanes with the nodes of a route, its
            kind of site for an accident, and the two roads where one may be.
    """
    roads = {(start, end): lanes for start, ends in graph.items() for end, lanes in ends.items() if lanes}
    numbers = {key: number for number, key in enumerate(roads)}
    lanes = [lane for each in roads.values() for lane in each]
    legs: list[tuple[float, int, bool]] = []
    first_legs: dict[tuple[str, ...], int] = {}

    def first_leg(nodes: list[str]) -> int:
        if tuple(nodes) not in first_legs:
            first_legs[tuple(nodes)], keys = len(legs), list(itertools.pairwise(nodes))
            remaining_m = np.cumsum([roads[key][0].length for key in reversed(keys)])[::-1]
            legs.extend(
                (left, numbers[key], key == keys[-1]) for left, key in zip(remaining_m, keys, strict=True)
            )
        return first_legs[tuple(nodes)]

    first_leg(ego_nodes)
    slots: list[tuple[float, int, int]] = []
    blocks = []
    for trigger_road, spawn_lanes, site, site_roads in traffic:
        first_slot = len(slots)
        for lane, nodes in spawn_lanes:
            places = range(int(lane.length / _SLOT_SPACING_M))
            slots += [(place * _SLOT_SPACING_M, lanes.index(lane), first_leg(nodes)) for place in places]
        most_cars = int(sum(lane.length for lane, _ in spawn_lanes) / _SLOT_SPACING_M)
        trigger, *of_site = (numbers[each] for each in (trigger_road, *site_roads))
        blocks.append((first_slot, len(slots) - first_slot, most_cars, trigger, site, *of_site))
    return RoadMap(
        _lanes(roads),
        _roads(roads),
        np.array(legs, LEG),
        *_lines(graph),
        np.array(slots, SLOT),
        np.array(blocks, BLOCK),
    )


def join_maps(road_maps: list[RoadMap]) -> Atlas:
    return join_atlases(
        [Atlas(each, np.array([[0] * len(each), list(map(len, each))])) for each in road_maps]
    )


def join_atlases(atlases: list[Atlas]) -> Atlas:
    sizes = np.concatenate([np.diff(each.offsets, axis=0) for each in atlases])
    # Left to itself, NumPy would drop the records' padding. The view gives them these very dtypes: numba
    # compares merely equal ones field by field at each call, which takes longer than the call's work.
    fields = zip(*(each.joined for each in atlases), strict=True)
    arrays = (
        np.concatenate(parts, dtype=dtype).view(dtype)
        for parts, dtype in zip(fields, MAP_DTYPES, strict=True)
    )
    return Atlas(RoadMap(*arrays), np.pad(sizes.cumsum(0), ((1, 0), (0, 0))))


def shortest_route(graph: Any, road: RoadKey, goal: str) -> list[str]:
    """Return the nodes from a road's start to the goal, or as in MetaDrive just `road` if there is no way."""
    queue, seen = deque([[road[0]]]), {road[0]}
    while queue:
        nodes = queue.popleft()
        if nodes[-1] == goal:
            return nodes if len(nodes) > 2 else list(road)
        following = [node for node in graph.get(nodes[-1], ()) if node not in seen]
        seen.update(following)
        queue.extend([*nodes, node] for node in following)
    return list(road)


def _roads(roads: dict[RoadKey, Any]) -> np.ndarray:
    from metadrive.component.road_network import Road

    nodes = {node: number for number, node in enumerate(dict.fromkeys(itertools.chain(*roads)))}
    records, first_lane = [], 0
    for (start, end), lanes in roads.items():
        road = Road(start, end)
        is_bottleneck = road.block_ID() in "yY"
        records.append(
            (first_lane, len(lanes), nodes[start], nodes[end], road.is_negative_road(), is_bottleneck)
        )
        first_lane += len(lanes)
    return np.array(records, ROAD)


def _lanes(roads: dict[RoadKey, Any]) -> np.ndarray:
    records, ends = [], []
    for road, (key, lanes) in enumerate(roads.items()):
        for place, lane in enumerate(lanes):
            middle, heading = complex(*lane.position(lane.length / 2, 0)), lane.heading_theta_at(0)
            if is_curved(lane):
                origin, radius, turn = complex(*lane.center), lane.radius, lane.direction
                axis = (middle - origin) / radius
            else:
                origin, axis, radius, turn = complex(*lane.start), complex(*lane.direction), 0, 0
            left, right = (
                _line_kind(lane, side) if side in drawn_sides(key[0], lanes, lane) else NO_LINE
                for side in (0, 1)
            )
            reach = lane.length / 2 + lane.width + 2
            records.append(
                (
                    origin,
                    axis,
                    middle,
                    reach,
                    lane.length,
                    lane.width,
                    heading,
                    radius,
                    turn,
                    road,
                    place,
                    0,
                    0,
                    left,
                    right,
                )
            )
            ends += [complex(*lane.start), complex(*lane.end)]
    array, points = np.array(records, LANE), np.array(ends)
    joints = (abs(points[:, None] - points) < _JOINT_M).argmax(1)
    array["start_joint"], array["end_joint"] = joints[0::2], joints[1::2]
    return array


def _line_kind(lane: Any, side: int) -> int:
    from metadrive.constants import PGLineType

    return {PGLineType.NONE: NO_LINE, PGLineType.BROKEN: BROKEN_LINE}.get(lane.line_types[side], SOLID_LINE)


def _lines(graph: Any) -> tuple[np.ndarray, np.ndarray]:
    records, points = [], list[complex]()
    for line, is_solid in touchable_lines(graph):
        for first in range(0, len(line) - 1, _MAX_LINE_POINTS - 1):
            part = line[first : first + _MAX_LINE_POINTS].tolist()
            middle = (part[0] + part[-1]) / 2
            records.append(
                (middle, max(abs(each - middle) for each in part), len(points), len(part), is_solid)
            )
            points += part
    return np.array(records, LINE), np.array(points, np.complex64)
