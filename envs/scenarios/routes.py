"""Routes: smooth lines for a car to follow, along a map's lanes or along what a person drove."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from envs.scenarios.formats.contents import MapLane, distances_m
from envs.sim.building import Sign
from envs.sim.state import MAX_SPEED

MIN_ROUTE_M, MAX_ROUTE_M = 60.0, 400.0  # on a map
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9  # over points a metre apart
_MOST_TURN, _TURN_M = np.radians(80), 5  # at full lock, the standard car turns 87° in so many metres
_LANE_CHANGE_CHANCE, _LANE_CHANGE_M = 0.2, (25, 60)
_MOST_LANES = 200  # in a route, as a loop of them may have no length
_ON_LANE_M, _SAME_LINE_M, _LIGHT_LANE_M = 2.0, 4.0, 20.0


class Route(NamedTuple):
    points: np.ndarray
    signs: Sequence[Sign]


def resampled(points: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return points at equal distances along a polyline, by default about a metre apart."""
    along_m = distances_m(points)
    return np.interp(np.linspace(0, along_m[-1], count or int(along_m[-1]) + 2), along_m, points)


def random_route(
    lanes: Mapping[Hashable, MapLane],
    name: Hashable,
    start_share: float,
    is_inside: Callable[[np.ndarray], np.ndarray],
    random: np.random.Generator,
) -> Route | None:
    """Drive from a point of a lane, with random turns and changes of lane, until something ends the way.

    Return None if that comes too soon. `is_inside` says which points the route may pass.
    """
    parts, signs, length_m = list[np.ndarray](), [], 0.0
    while length_m < MAX_ROUTE_M and len(parts) < _MOST_LANES:
        lane = lanes[name]
        points = resampled(lane.points)
        first = 0 if parts else int(start_share * (len(points) - 1))
        length_m += abs(points[0] - parts[-1][-1]) if parts else 0.0
        signs.append(Sign(length_m, lane.speed_limit))
        if parts and lane.lights and length_m + lane.stop_line_m > 0:
            signs.append(Sign(length_m + lane.stop_line_m, lane.speed_limit, lane.lights))
        beside, room = [each for each in lane.beside if each in lanes], len(points) - first
        if (
            beside
            and room > _LANE_CHANGE_M[0]
            and (not lane.successors or random.random() < _LANE_CHANGE_CHANCE)
        ):
            lane = lanes[beside[random.integers(len(beside))]]
            span = min(random.uniform(*_LANE_CHANGE_M), room - 1)
            share = ((np.arange(len(points)) - first - random.uniform(0, room - 1 - span)) / span).clip(0, 1)
            points = points + (resampled(lane.points, len(points)) - points) * share**2 * (3 - 2 * share)
        parts.append(points[first:])
        length_m += distances_m(parts[-1])[-1]
        successors = [each for each in lane.successors if each in lanes]
        if not successors or not is_inside(parts[-1]).all():
            break
        name = successors[random.integers(len(successors))]
    if length_m < MIN_ROUTE_M:
        return None

    points = _smoothed(resampled(np.concatenate(parts)))
    headings = np.unwrap(np.angle(np.diff(points)))
    too_tight = np.flatnonzero(abs(headings[_TURN_M:] - headings[:-_TURN_M]) > _MOST_TURN) - _TURN_M
    count = min([len(points), int(MAX_ROUTE_M), *too_tight[:1], *np.flatnonzero(~is_inside(points))[:1]])
    if count <= MIN_ROUTE_M:
        return None
    # Smoothing cuts corners, which moves the signs a little.
    before_m, after_m = np.linspace(0, length_m, len(points)), distances_m(points)
    moved = [replace(each, along_m=float(np.interp(each.along_m, before_m, after_m))) for each in signs]
    return _route(points[:count], [each for each in moved if each.along_m < after_m[count - 1]])


def recorded_route(positions: np.ndarray, speed: float, lanes: Sequence[MapLane]) -> Route:
    """Return the route of a recorded car, with the lights of the lanes that it took.

    Its speed limit is the highest of those lanes, or the `speed` at which the car starts.
    """
    kept = [positions[0]]
    for each in positions.tolist():  # a standing car's jitter is no way
        if abs(each - kept[-1]) > 1 and abs(each - positions[-1]) > 1:
            kept.append(each)
    points = _smoothed(resampled(np.array([*kept, positions[-1]])))
    along_m, limits, stops = distances_m(points), [], []
    for lane in lanes:
        gaps_m = abs(lane.points[:, None] - points)
        if gaps_m.min() < _ON_LANE_M:
            limits.append(lane.speed_limit)
        if lane.lights and gaps_m[0].min() < _ON_LANE_M:
            # Lanes that fan out from one stop line have their own lights, and the nearest is the car's.
            first, ahead = gaps_m[0].argmin(), lane.points[: int(_LIGHT_LANE_M)]
            taken = points[first : first + len(ahead)]
            if (misfit_m := abs(ahead[: len(taken)] - taken).mean()) < _ON_LANE_M:
                stops.append((misfit_m, along_m[first] + lane.stop_line_m, lane.lights))
    signs = [Sign(0.0, limit := max(speed, max(limits, default=MAX_SPEED)))]
    for _, stop_m, lights in sorted(stops):
        if stop_m >= 0 and all(abs(stop_m - each.along_m) > _SAME_LINE_M for each in signs[1:]):
            signs.append(Sign(stop_m, limit, lights))
    return _route(points, signs)


def _smoothed(points: np.ndarray) -> np.ndarray:
    """The ends stay where they are."""
    padded = np.pad(points, len(_SMOOTHING) // 2, "reflect", reflect_type="odd")
    return np.convolve(padded, _SMOOTHING, "valid")


def _route(points: np.ndarray, signs: Sequence[Sign]) -> Route:
    line = shapely.simplify(shapely.linestrings(points.real, points.imag), 0.02, preserve_topology=False)
    return Route(shapely.get_coordinates(line) @ [1, 1j], sorted(signs, key=lambda each: each.along_m))
