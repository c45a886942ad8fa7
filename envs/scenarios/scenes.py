"""Turns a file's contents into scenarios: one for a recording, and one for each district of a map."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely

from envs.scenarios.formats.contents import (
    MAX_SECONDS,
    Contents,
    Trace,
    Unsuitable,
    as_points,
    distances_m,
)
from envs.scenarios.routes import MIN_ROUTE_M, random_route, recorded_route, resampled
from envs.scenarios.scenery import Box, Scenery
from envs.sim.building import Track
from envs.sim.scenario import POSE, Scenario
from envs.sim.state import CAR, MAX_SPEED, STEP_SECONDS

MAX_LANES_M, MAX_TRACKS, MAX_POSES, MAX_RECORDING_M = 20e6, 5_000, 5_000_000, 10e3
MIN_TRIP_M = 5.0  # of a recorded car that can be ours
_DISTRICT_MARGIN_M, _RECORDING_MARGIN_M = 15.0, 70.0  # of scenery
_LANE_M_PER_ROUTE, _MOST_ROUTES, _MIN_ROUTES = 10.0, 3_000, 4
_MOST_STEP_M = 10.0  # of a car that was tracked without a jump


class Scene(NamedTuple):
    scenario: Scenario
    place: str  # a district's square, or where a recording says that it was made
    lanes_m: float = 0.0  # the length of a district's lanes


def build_scenes(contents: Contents, district_m: float) -> list[Scene]:
    for lane in contents.lanes.values():
        if not (0 <= lane.width_m < 100 and lane.speed_limit >= 0 and len(lane.points)):
            raise ValueError("a lane has no shape, or an impossible width or speed limit")
        lane.speed_limit = min(lane.speed_limit or MAX_SPEED, MAX_SPEED)
    if sum(distances_m(each.points)[-1] for each in contents.lanes.values()) > MAX_LANES_M:
        raise Unsuitable(f"has over {MAX_LANES_M / 1000:,.0f} km of lanes. Export a smaller area.")
    if contents.traces:
        return [Scene(_recording(contents), contents.place)]
    if not (districts := list(_districts(contents, district_m))):
        raise Unsuitable(f"has no way of {MIN_ROUTE_M:g} m that a car can drive. Give a larger road network.")
    return districts


def file_key(contents: Contents) -> str:
    """Return what names a recording or a map, also in a file that has moved it or changed its order.

    Splits follow from it, so it must never depend on how a scenario is built.
    """
    marks = sorted((round(it.length_m, 2), round(it.width_m, 2), len(it.seconds)) for it in contents.traces)
    lines = [it.positions for it in contents.traces] or [it.points for it in contents.lanes.values()]
    travel_m = round(sum(distances_m(each)[-1] for each in lines))
    return hashlib.sha256(repr((np.array(marks).tolist(), travel_m)).encode()).hexdigest()[:16]


def _districts(contents: Contents, side_m: float) -> Iterator[Scene]:
    """Cut the map into squares of at most `side_m`. No route leaves its own."""
    if not contents.lanes:
        return
    corners = np.concatenate([each.points for each in contents.lanes.values()]).view(float).reshape(-1, 2)
    low, extent = corners.min(0) - 1, np.ptp(corners, axis=0) + 2
    size = extent / np.ceil(extent / side_m)

    def cells_of(points: np.ndarray) -> np.ndarray:
        return (points.real - low[0]) // size[0] + 1j * ((points.imag - low[1]) // size[1])

    # Each metre of lane is a place where a route may start.
    places: dict[complex, list[tuple[Hashable, float]]] = defaultdict(list)
    for name, lane in contents.lanes.items():
        cells = cells_of(resampled(lane.points)[1:-1]).tolist()
        for number, cell in enumerate(cells):
            places[cell].append((name, number / len(cells)))
    scenery = Scenery(contents)
    for cell, own in places.items():
        random, count = np.random.default_rng(0), min(int(len(own) / _LANE_M_PER_ROUTE), _MOST_ROUTES)

        def is_inside(points: np.ndarray, cell: complex = cell) -> np.ndarray:
            return cells_of(points) == cell

        starts = (own[place] for place in random.choice(len(own), count, replace=False))
        drawn = (random_route(contents.lanes, name, share, is_inside, random) for name, share in starts)
        if len(routes := [each for each in drawn if each]) >= _MIN_ROUTES:
            corner = low + size * (cell.real, cell.imag)
            box = *(corner - _DISTRICT_MARGIN_M), *(corner + size + _DISTRICT_MARGIN_M)
            yield Scene(scenery.scenario(box, routes), f"{cell.real:.0f}, {cell.imag:.0f}", len(own))


def _recording(contents: Contents) -> Scenario:
    traces = contents.traces
    if len(traces) > MAX_TRACKS:
        raise Unsuitable(f"has {len(traces):,} road users, and the limit is {MAX_TRACKS:,}. Split it.")
    for each in traces:
        if not (np.isfinite(each.headings).all() and 0 < each.length_m < 1e3 and 0 < each.width_m < 1e3):
            raise ValueError("a road user has an impossible heading or size")
        if not (each.seconds[0] >= 0 and (np.diff(each.seconds) > 0).all()):
            raise ValueError("a road user's times do not rise")
    num_poses = sum(np.ptp(each.seconds) for each in traces) / STEP_SECONDS
    if max(each.seconds[-1] for each in traces) > MAX_SECONDS or num_poses > MAX_POSES:
        raise Unsuitable(f"lasts over an hour, or has over {MAX_POSES:,} poses at 10 Hz. Split it.")
    everywhere = np.concatenate(
        [as_points(np.c_[each.positions.real, each.positions.imag]) for each in traces]
    )
    if max(np.ptp(everywhere.real), np.ptp(everywhere.imag)) > MAX_RECORDING_M:
        raise Unsuitable(f"spreads its traffic over more than {MAX_RECORDING_M / 1000:g} km. Split it.")

    tracked = [(trace, track) for trace in traces if (track := _track(trace))]
    poses = np.concatenate([np.zeros(0, _EXACT_POSE), *(track.poses for _, track in tracked)])
    steps = np.concatenate([[], *(it.first_step + np.arange(len(it.poses)) for _, it in tracked)])
    trips = {
        id(trace): trip
        for trace, track in tracked
        if len(trip := _trip(track)) and _starts_clear(trip[:1], poses[steps == track.first_step])
    }
    if not trips:
        raise Unsuitable(f"has no car that drives {MIN_TRIP_M:g} m. Give a recording of moving traffic.")

    def rank(trace: Trace) -> tuple[Any, ...]:
        """The recording's own driver comes first, and then those seen longest, nearest to its focus."""
        count = len(trips.get(id(trace), ()))
        return not count, trace is not contents.own_driver, -count, abs(trace.positions[0] - contents.focus)

    tracked.sort(key=lambda each: rank(each[0]))
    driven = [trips[id(trace)] for trace, _ in tracked[: len(trips)]]
    scenery = Scenery(contents)
    routes = [
        recorded_route(it["position"], it["speed"][0], scenery.lanes_near(it["position"])) for it in driven
    ]
    box = _box_round(np.concatenate([each["position"] for each in driven]), _RECORDING_MARGIN_M)
    return scenery.scenario(box, routes, [track for _, track in tracked])


# As `POSE`, but exact far from the origin.
_EXACT_POSE = np.dtype([(name, "c16" if name == "position" else POSE[name]) for name in POSE.names or ()])


def _track(trace: Trace) -> Track | None:
    """Return a pose for each step of the simulator. Where a sample is missing, the road user is absent."""
    first, last = np.ceil(trace.seconds[0] / STEP_SECONDS - 1e-3), trace.seconds[-1] / STEP_SECONDS + 1e-3
    if not len(seconds := np.arange(first, last) * STEP_SECONDS):
        return None
    poses = np.zeros(len(seconds), _EXACT_POSE)
    poses["position"] = np.interp(seconds, trace.seconds, trace.positions)
    poses["direction"] = np.exp(1j * np.interp(seconds, trace.seconds, np.unwrap(trace.headings)))
    poses["half_length"], poses["half_width"] = trace.length_m / 2, trace.width_m / 2
    if len(seconds) > 1:
        velocities = np.gradient(poses["position"], STEP_SECONDS)
        poses["speed"] = (velocities * poses["direction"].conjugate()).real
        for gap in np.flatnonzero(np.diff(trace.seconds) > 1.5 * trace.step_seconds):
            is_missing = (seconds > trace.seconds[gap] + 1e-3) & (seconds < trace.seconds[gap + 1] - 1e-3)
            poses["half_length"][is_missing] = 0
    return Track(poses, trace.kind, int(first))


def _trip(track: Track) -> np.ndarray:
    """Return a car's poses up to its first absence, or none if it cannot be ours."""
    trip = track.poses[: np.append(track.poses["half_length"], 0).argmin()]
    if track.kind != CAR or len(trip) < 2 or trip["speed"].sum() <= 0:
        return trip[:0]
    positions = trip["position"]
    goes_somewhere = abs(positions - positions[0]).max() >= MIN_TRIP_M
    return trip if goes_somewhere and abs(np.diff(positions)).max() < _MOST_STEP_M else trip[:0]


def _starts_clear(own: np.ndarray, everyone: np.ndarray) -> bool:
    """A tracker's boxes may overlap, and a car that starts inside another cannot be driven."""

    def bodies(poses: np.ndarray) -> Any:
        corners = np.outer(poses["half_length"], [1, 1, -1, -1]).astype(complex)
        corners += np.outer(poses["half_width"], [1j, -1j, -1j, 1j])
        points = poses["position"][:, None] + poses["direction"][:, None] * corners
        return shapely.polygons(np.stack([points.real, points.imag], -1))

    return shapely.intersects(bodies(own), bodies(everyone[everyone["half_length"] > 0])).sum() == 1


def _box_round(points: np.ndarray, margin_m: float) -> Box:
    x, y = points.real, points.imag
    return x.min() - margin_m, y.min() - margin_m, x.max() + margin_m, y.max() + margin_m
