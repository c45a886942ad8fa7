"""Finds the lanes and lines near a point, at a cost that does not depend on the map's size."""

import math

import numpy as np

from envs.sim.compiling import float32, kernel
from envs.sim.geometry import ray_nearness, segment_touches_box, to_frame
from envs.sim.scenario import (
    CELL_M,
    GRID_HEADER,
    SEGMENT_M,
    Atlas,
    Record,
    Scenario,
)


@kernel
def open_scenario(atlas: Atlas, number: int) -> Scenario:
    """Do as `Atlas.scenario`, in compiled code."""
    at, joined = atlas.bounds[number], atlas.joined
    return Scenario(
        joined.pieces[at[0, 0] : at[0, 1]],
        joined.lanes[at[1, 0] : at[1, 1]],
        joined.roads[at[2, 0] : at[2, 1]],
        joined.legs[at[3, 0] : at[3, 1]],
        joined.starts[at[4, 0] : at[4, 1]],
        joined.groups[at[5, 0] : at[5, 1]],
        joined.lights[at[6, 0] : at[6, 1]],
        joined.tracks[at[7, 0] : at[7, 1]],
        joined.poses[at[8, 0] : at[8, 1]],
        joined.patches[at[9, 0] : at[9, 1]],
        joined.segments[at[10, 0] : at[10, 1]],
        joined.grid[at[11, 0] : at[11, 1]],
        joined.signs[at[12, 0] : at[12, 1]],
    )


@kernel
def rows_near(grid: np.ndarray, point: complex, reach_m: float) -> range:
    """Return the grid's rows within reach of a point."""
    return _cells_near(point.imag, reach_m, grid[1], grid[3])


@kernel
def items_near(grid: np.ndarray, layer: int, row: int, point: complex, reach_m: float) -> range:
    """Return the items of one of those rows whose middles may be within reach."""
    columns = _cells_near(point.real, reach_m, grid[0], grid[2])
    at = _first_cell(grid, layer, row)
    return range(int(grid[at + columns.start]), int(grid[at + columns.stop]))


@kernel
def _first_cell(grid: np.ndarray, layer: int, row: int) -> int:
    return GRID_HEADER + layer * (grid[2] * grid[3] + 1) + row * grid[2]


@kernel
def _cells_near(place_m: float, reach_m: float, first: int, count: int) -> range:
    low, high = math.floor((place_m - reach_m) / CELL_M), math.floor((place_m + reach_m) / CELL_M)
    return range(min(max(low - first, 0), count), min(max(high + 1 - first, 0), count))


@kernel
def cell_of(grid: np.ndarray, layer: int, row: int, point: complex) -> int:
    """Return where the grid keeps the cell of a row that is in line with a point."""
    return _first_cell(grid, layer, row) + math.floor(point.real / CELL_M) - grid[0]


@kernel
def touches_line(scenario: Scenario, layer: int, agent: Record, margin_m: float) -> bool:
    """Return whether an agent's body comes within `margin_m` of a segment of the layer."""
    centre = agent.position + agent.lead
    half_length, half_width = (
        float32(agent.half_length + margin_m),
        float32(agent.half_width + margin_m),
    )
    reach_m = half_length + half_width + SEGMENT_M / 2
    for row in rows_near(scenario.grid, centre, reach_m):
        for number in items_near(scenario.grid, layer, row, centre, reach_m):
            segment = scenario.segments[number]
            start = to_frame(segment.start, centre, agent.direction)
            end = to_frame(segment.end, centre, agent.direction)
            if segment_touches_box(start, end, half_length, half_width):
                return True
    return False


@kernel
def cast_rays(
    scenario: Scenario, layer: int, origin: complex, direction: complex, rays: np.ndarray, out: np.ndarray
) -> None:
    """Shorten the lengths in `out` to where each ray meets a segment of the layer.

    `rays` are unit vectors, [(x, y), ray], in the frame of one who looks along `direction`.
    """
    reach_m = 0.0
    for place in range(len(out)):
        reach_m, out[place] = max(reach_m, out[place] + SEGMENT_M / 2), 1 / out[place]
    for row in rows_near(scenario.grid, origin, reach_m):
        for number in items_near(scenario.grid, layer, row, origin, reach_m):
            segment = scenario.segments[number]
            start, end = to_frame(segment.start, origin, direction), to_frame(segment.end, origin, direction)
            for ray in range(np.uint64(rays.shape[1])):
                out[ray] = max(out[ray], ray_nearness(complex(rays[0, ray], rays[1, ray]), start, end))
    for place in range(len(out)):
        out[place] = 1 / out[place]
