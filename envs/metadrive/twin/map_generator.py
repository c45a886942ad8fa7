"""Runs MetaDrive's own map generator, without its engine and without building anything in a physics world."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

from metadrive.component.algorithm.BIG import BIG
from metadrive.component.block.base_block import BaseBlock
from metadrive.component.map.base_map import BaseMap
from metadrive.component.navigation_module.node_network_navigation import NodeNetworkNavigation
from metadrive.component.pgblock.first_block import FirstPGBlock
from metadrive.component.road_network import Road
from metadrive.component.road_network.node_road_network import NodeRoadNetwork
from metadrive.utils.random_utils import get_np_random
from panda3d.core import NodePath

from envs.metadrive.fast.building import building_quickly
from envs.metadrive.maps import MapSettings, block_options
from envs.metadrive.ramps import mended_ramps
from envs.metadrive.twin.map_reader import BlockTraffic, RoadKey, read_map, shortest_route
from envs.sim.scenario import Scenario

_PLAIN_BLOCKS = "SCrR"  # those without a junction, which alone get accidents and oncoming traffic
_FIRST_ROAD = FirstPGBlock.NODE_1, FirstPGBlock.NODE_2


def generate_map(settings: MapSettings, scenario: int) -> Scenario:
    """Return the map, the routes and the places for traffic that MetaDrive has in a scenario."""
    graph, blocks = generate_blocks(settings, scenario)
    roads = {
        lane: (start, end) for start, ends in graph.items() for end, lanes in ends.items() for lane in lanes
    }
    # All cars that run the same way share their goal, as each draws it from the scenario's seed.
    goals = {is_oncoming: _goal(blocks, is_oncoming, scenario) for is_oncoming in (False, True)}

    @functools.cache
    def route_from(road: RoadKey) -> list[str]:
        return shortest_route(graph, road, goals[Road(*road).is_negative_road()])

    traffic = []
    for block in blocks[1:]:
        trigger, spawn_roads = block.pre_block_socket.positive_road, block.get_intermediate_spawn_lanes()
        if settings.need_inverse_traffic and block.ID in _PLAIN_BLOCKS:
            spawn_roads += block.block_network.get_negative_lanes()
        lanes = [(lane, route_from(roads[lane])) for road in spawn_roads for lane in road]
        traffic.append(BlockTraffic((trigger.start_node, trigger.end_node), _first_roads(block), lanes))
    return read_map(graph, [ego_route(graph, blocks, scenario)], traffic)


def ego_route(graph: Any, blocks: list[Any], scenario: int) -> list[str]:
    """Return the nodes of the ego's route."""
    return shortest_route(graph, _FIRST_ROAD, _goal(blocks, False, scenario))


def generate_blocks(settings: MapSettings, scenario: int) -> tuple[Any, list[Any]]:
    """Return MetaDrive's graph of roads, and its blocks."""
    random, lane_width_m, num_lanes = get_np_random(scenario), settings.lane_width, settings.lane_num
    if settings.random_lane_width:
        lane_width_m = random.uniform(BaseMap.MIN_LANE_WIDTH, BaseMap.MAX_LANE_WIDTH)
    if settings.random_lane_num:
        num_lanes = random.randint(BaseMap.MIN_LANE_NUM, BaseMap.MAX_LANE_NUM + 1)
    options = block_options(settings.blocks_of(scenario))
    with building_quickly(), mended_ramps(settings.mend_ramps), _without_a_world():
        generator = BIG(
            num_lanes, lane_width_m, NodeRoadNetwork(), NodePath("map"), None, random_seed=scenario
        )
        return generator.generate(options["type"], options["config"]).graph, generator.blocks


def _first_roads(block: Any) -> list[RoadKey]:
    """Return the two roads where a plain block may have an accident. Any other gives one of its own twice."""
    if block.ID not in _PLAIN_BLOCKS:
        road = block.get_socket_list()[0].positive_road
        return [(road.start_node, road.end_node)] * 2
    first = block.pre_block_socket.positive_road.end_node, block.road_node(0, 0)
    return [first, first if block.ID == "S" else (block.road_node(0, 0), block.road_node(0, 1))]


def _goal(blocks: list[Any], is_oncoming: bool, scenario: int) -> str:
    road = -Road(*_FIRST_ROAD) if is_oncoming else Road(*_FIRST_ROAD)
    lane_index = road.start_node, road.end_node, 0
    return NodeNetworkNavigation.auto_assign_task(SimpleNamespace(blocks=blocks), lane_index, None, scenario)


@contextlib.contextmanager
def _without_a_world() -> Iterator[None]:
    def skip(*arguments: Any) -> None: ...

    def destruct(block: Any, physics_world: Any) -> None:
        block._clear_topology()

    with mock.patch.multiple(
        BaseBlock,
        _create_in_world=skip,
        attach_to_world=skip,
        detach_from_world=skip,
        destruct_block=destruct,
    ):
        yield
