"""Turns the map of a task of many agents into a scenario.

Each of its groups is a place where an agent can start, with a start for each route that it may get there.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from envs.metadrive.road_lines import drawn_sides, is_curved
from envs.metadrive.selfplay.tasks import Task
from envs.metadrive.twin.map_reader import RoadKey, read_road, roads_of, shortest_route
from envs.sim.building import build_scenario
from envs.sim.scenario import Scenario

_STRIPE_M, _PIECE_M, _KERB_M = 2.0, 4.0, 0.2  # the last lies beyond the road's outer line


def read_task_map(env: Any, task: Task) -> Scenario:
    """`env` is MetaDrive's own, after a reset."""
    graph = env.current_map.road_network.graph
    roads = roads_of(graph)
    numbers, lanes = dict(zip(roads, itertools.count())), [it for each in roads.values() for it in each]
    routes, starts, groups = list[list[int]](), list[tuple[int, int, float]](), []
    for place in env.engine.spawn_manager.available_agent_configs:
        *nodes, lane_number = place["config"]["spawn_lane_index"]
        road, first_start = (nodes[0], nodes[1]), len(starts)
        for goal in _goals(env, task, road):
            route = [numbers[key] for key in itertools.pairwise(shortest_route(graph, road, goal))]
            routes += [route] * (route not in routes)
            lane = lanes.index(roads[road][lane_number])
            starts.append((lane, routes.index(route), place["config"]["spawn_longitude"]))
        groups.append((first_start, len(starts) - first_start, 0, -1, 0, 0))
    lines = [line for (start, _), each in roads.items() for line in _lines(start, each, task)]
    return build_scenario(
        [read_road(key, each) for key, each in roads.items()],
        routes,
        solid_lines=[points for points, is_solid in lines if is_solid],
        broken_lines=[points for points, is_solid in lines if not is_solid],
        starts=starts,
        groups=groups,
    )


def _goals(env: Any, task: Task, road: RoadKey) -> list[str]:
    """Return the nodes from which MetaDrive draws the goal of an agent that starts on a road."""
    from metadrive.component.navigation_module.node_network_navigation import NodeNetworkNavigation
    from metadrive.manager.spawn_manager import SpawnManager

    if type(env.engine.spawn_manager) is SpawnManager:
        return [NodeNetworkNavigation.auto_assign_task(env.current_map, (*road, 0), None, env.current_seed)]
    entries = env.config["in_spawn_roads" if task.is_parking else "spawn_roads"]
    if task.is_parking and road in [(each.start_node, each.end_node) for each in entries]:
        return [each.end_node for each in env.current_map.parking_space]
    return [(-each).end_node for each in entries]


def _lines(start_node: str, lanes: list[Any], task: Task) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield the points of a road's lines, and whether they are solid. Rays pass between a line's stripes."""
    from metadrive.constants import PGLineColor, PGLineType

    for lane in lanes:
        for side in drawn_sides(start_node, lanes, lane):
            kind, aside_m = lane.line_types[side], (side - 0.5) * lane.width
            piece_m = _PIECE_M if is_curved(lane) else lane.length
            if kind == PGLineType.BROKEN:
                points = lane.get_polyline(_STRIPE_M, aside_m) @ [1, 1j]
                yield from ((stripe, False) for stripe in points[: len(points) // 2 * 2].reshape(-1, 2))
            elif task.is_parking and kind == PGLineType.SIDE:
                yield lane.get_polyline(piece_m, lane.width / 2 + _KERB_M) @ [1, 1j], True
            elif kind != PGLineType.NONE:
                is_solid = not task.is_parking or lane.line_colors[side] != PGLineColor.GREY
                yield lane.get_polyline(piece_m, aside_m) @ [1, 1j], is_solid
