"""ScenarioNet's format, in which MetaDrive's users hold Waymo, nuScenes, nuPlan and Argoverse."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from envs.scenarios.formats.contents import (
    Contents,
    MapLane,
    Trace,
    Unsuitable,
    as_points,
    light_cycle,
    metres_along,
)
from envs.sim.scenario import BROKEN_LINE, GREEN, RED, SOLID_LINE, YELLOW
from envs.sim.state import CAR, CYCLIST, MAX_SPEED, OBSTACLE, PEDESTRIAN, STEP_SECONDS

SUMMARY_FILE, MAPPING_FILE = "dataset_summary.pkl", "dataset_mapping.pkl"
# MetaDrive leaves out any other kind, and so do we.
KINDS = {"VEHICLE": CAR, "PEDESTRIAN": PEDESTRIAN, "CYCLIST": CYCLIST}
KINDS |= dict.fromkeys(["TRAFFIC_CONE", "TRAFFIC_BARRIER"], OBSTACLE)

# A flashing light, or one that was not seen, stops nobody.
_COLOURS = dict.fromkeys(["TRAFFIC_LIGHT_RED", "LANE_STATE_STOP", "LANE_STATE_ARROW_STOP"], RED)
_COLOURS |= dict.fromkeys(["TRAFFIC_LIGHT_YELLOW", "LANE_STATE_CAUTION", "LANE_STATE_ARROW_CAUTION"], YELLOW)
_LANE_WIDTH_M = 3.5
# Where a file gives none.
_SIZES_M = {CAR: (4.5, 1.85), PEDESTRIAN: (0.7, 0.7), CYCLIST: (1.75, 0.4), OBSTACLE: (0.4, 0.4)}
_SPEED_UNITS = {"speed_limit_kmh": 1 / 3.6, "speed_limit_mph": 0.44704}
_HELD_SECONDS = 10.0  # a light keeps its last colour for longer than an episode outlasts the recording


def read_scenarionet(scene: Any) -> Contents:
    if not (isinstance(scene, dict) and {"tracks", "map_features", "metadata"} <= scene.keys()):
        raise Unsuitable(
            "is a pickle, but no scene of ScenarioNet. Give a scene's file, or a dataset's folder."
        )
    metadata = scene["metadata"]
    contents = Contents(place=str(metadata.get("map", "")))
    for name, feature in scene["map_features"].items():
        _add_feature(str(name), feature, contents)

    step_seconds = _step_seconds(metadata)
    for name, track in scene["tracks"].items():
        if track["type"] in KINDS and np.any(track["state"].get("valid", True)):
            contents.traces.append(trace := _trace(KINDS[track["type"]], track["state"], step_seconds))
            if str(name) == str(metadata.get("sdc_id")):
                contents.own_driver, contents.focus = trace, trace.positions[0]
                # nuScenes' converter swapped its own car's sides.
                trace.width_m, trace.length_m = sorted([trace.width_m, trace.length_m])
    for name, light in scene.get("dynamic_map_states", {}).items():
        colours = [_COLOURS.get(each, GREEN) for each in light["state"]["object_state"]]
        if colours and (lane := contents.lanes.get(str(name))):
            lane.lights = light_cycle(
                [*((each, step_seconds) for each in colours), (colours[-1], _HELD_SECONDS)]
            )
            if metadata.get("dataset") == "waymo" and "stop_point" in light:  # nuPlan's lies in the junction
                lane.stop_line_m = metres_along(lane.points, as_points([light["stop_point"]])[0])
    return contents


def _step_seconds(metadata: Mapping[str, Any]) -> float:
    """Some converters stamp their steps in microseconds, or not at all. They all sample at 10 Hz."""
    steps = np.diff(np.asarray(metadata.get("ts", [0.0]), float).ravel())
    seconds = round(float(np.median(steps)), 2) if len(steps) else 0.0
    return seconds if 0 < seconds <= 1 else STEP_SECONDS


def _add_feature(name: str, feature: Mapping[str, Any], contents: Contents) -> None:
    kind = str(feature["type"])
    if len(feature.get("polyline", ())) < 2:
        return
    points = as_points(feature["polyline"])
    if kind.startswith("LANE_") and kind != "LANE_BIKE_LANE":
        limit = next(
            (feature[key] * unit for key, unit in _SPEED_UNITS.items() if feature.get(key)), MAX_SPEED
        )
        successors = feature.get("exit_lanes")
        contents.lanes[name] = MapLane(
            points, _LANE_WIDTH_M, limit, [*map(str, () if successors is None else successors)]
        )
        contents.areas.append(as_points(feature.get("polygon", ())))
    elif kind.startswith("ROAD_LINE_"):
        contents.markings.append((points, BROKEN_LINE if "BROKEN" in kind else SOLID_LINE))


def _trace(kind: int, state: Mapping[str, Any], step_seconds: float) -> Trace:
    steps = np.flatnonzero(state["valid"]) if "valid" in state else np.arange(len(state["position"]))
    sizes_m = (
        float(np.median(np.asarray(state[key], float)[steps])) if key in state else 0.0
        for key in ("length", "width")
    )
    return Trace(
        kind,
        step_seconds,
        steps * step_seconds,
        as_points(np.asarray(state["position"])[steps]),
        np.asarray(state["heading"], float).ravel()[steps],
        *(given or usual for given, usual in zip(sizes_m, _SIZES_M[kind], strict=True)),
    )
