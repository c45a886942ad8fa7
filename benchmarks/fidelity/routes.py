"""Counts the routes that solid lines or pavements close to any driver, with and without mended ramps."""

import argparse
from collections.abc import Iterable
from typing import Any

import numpy as np
from metadrive.constants import PGLineType

from envs.metadrive.env import FIRST_SCENARIO
from envs.metadrive.maps import MapSettings
from envs.metadrive.passability import is_route_closed
from envs.metadrive.twin.map_generator import ego_route, generate_blocks


def closed_scenarios(settings: MapSettings, scenarios: Iterable[int]) -> list[int]:
    closed = []
    for scenario in scenarios:
        graph, blocks = generate_blocks(settings, scenario)
        if is_route_closed(graph, ego_route(graph, blocks, scenario), _kerbs(graph, blocks[0])):
            closed.append(scenario)
    return closed


def _kerbs(graph: Any, block: Any) -> list[np.ndarray]:
    """Return the outline of each pavement. MetaDrive builds one to the right of a lane with a side line."""
    block.sidewalks = {}
    for lanes in (lanes for ends in graph.values() for lanes in ends.values()):
        for lane in lanes:
            if PGLineType.SIDE in lane.line_types[: 2 if lane is lanes[-1] else 1]:
                lane.index = id(lane)
                block._generate_sidewalk_from_line(lane)
    return [np.array(each["polygon"]) @ [1, 1j] for each in block.sidewalks.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_scenarios", type=int, default=1000)
    parser.add_argument("--map", type=lambda text: int(text) if text.isdigit() else text, default=4)
    args = parser.parse_args()
    scenarios = range(FIRST_SCENARIO["test"], FIRST_SCENARIO["test"] + args.num_scenarios)
    for mend_ramps in (True, False):
        closed = [
            each - scenarios[0]
            for each in closed_scenarios(MapSettings([args.map], True, mend_ramps), scenarios)
        ]
        print(f"mend_ramps = {mend_ramps}: {len(closed)} test routes are closed, first {closed[:20]}")


if __name__ == "__main__":
    main()
