"""Turns one of MetaDrive's maps into a scenario."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from envs.metadrive.road_lines import drawn_sides, is_curved, touchable_lines
from envs.sim.building import Lane, Road, arc, build_scenario, polyline
from envs.sim.scenario import BROKEN_LINE, NO_LINE, SOLID_LINE, Scenario

RoadKey = tuple[str, str]  # its start and end nodes

_START_SPACING_M = 10


class BlockTraffic(NamedTuple):
    """Where a block's cars wait."""

    trigger_road: RoadKey
    first_roads: Sequence[RoadKey]  # two, on which an accident may be
    lanes: Sequence[tuple[Any, list[str]]]  # each with the nodes of a route from it


def read_map(graph: Any, routes: Sequence[list[str]], traffic: Sequence[BlockTraffic] = ()) -> Scenario:
    """A road's `kind` is the code of its block's letter.

    Args:
        graph: MetaDrive's road network, from start node to end node to lanes.
        routes: each as its nodes. Their legs come first, in this order.
    """
    roads = roads_of(graph)
    road_numbers = {key: number for number, key in enumerate(roads)}
    lanes = [lane for each in roads.values() for lane in each]
    all_routes = list(map(tuple, routes))
    starts, groups = list[tuple[int, int, float]](), []
    for block in traffic:
        first_start = len(starts)
        for lane, nodes in block.lanes:
            all_routes += [tuple(nodes)] * (tuple(nodes) not in all_routes)
            lane_and_route = lanes.index(lane), all_routes.index(tuple(nodes))
            places = range(int(lane.length / _START_SPACING_M))
            starts += [(*lane_and_route, place * _START_SPACING_M) for place in places]
        most_cars = int(sum(lane.length for lane, _ in block.lanes) / _START_SPACING_M)
        its_roads = (road_numbers[each] for each in (block.trigger_road, *block.first_roads))
        groups.append((first_start, len(starts) - first_start, most_cars, *its_roads))
    lines = list(touchable_lines(graph))
    return build_scenario(
        [read_road(key, each) for key, each in roads.items()],
        [[road_numbers[key] for key in itertools.pairwise(nodes)] for nodes in all_routes],
        solid_lines=[points for points, is_solid in lines if is_solid],
        broken_lines=[points for points, is_solid in lines if not is_solid],
        starts=starts,
        groups=groups,
    )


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


def roads_of(graph: Any) -> dict[RoadKey, list[Any]]:
    return {(start, end): lanes for start, ends in graph.items() for end, lanes in ends.items() if lanes}


def read_road(key: RoadKey, lanes: list[Any]) -> Road:
    from metadrive.component import road_network

    theirs = road_network.Road(*key)
    ours = [_lane(lane, drawn_sides(key[0], lanes, lane)) for lane in lanes]
    return Road(*key, ours, ord(theirs.block_ID()), theirs.is_negative_road())


def _lane(lane: Any, sides: Sequence[int]) -> Lane:
    from metadrive.constants import PGLineType

    if is_curved(lane):
        pieces = arc(
            complex(*lane.center), lane.radius * lane.direction, lane.heading_theta_at(0), lane.length
        )
    else:
        pieces = polyline(
            [complex(*lane.start), complex(*lane.start) + lane.length * complex(*lane.direction)]
        )
    kinds = {PGLineType.NONE: NO_LINE, PGLineType.BROKEN: BROKEN_LINE}
    left, right = (kinds.get(lane.line_types[it], SOLID_LINE) if it in sides else NO_LINE for it in (0, 1))
    return Lane(pieces, lane.width, left, right)
