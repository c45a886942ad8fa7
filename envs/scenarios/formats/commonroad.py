"""CommonRoad XML, in the versions 2018b and 2020a."""

from xml.etree.ElementTree import Element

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
from envs.sim.scenario import BROKEN_LINE, GREEN, RED, YELLOW
from envs.sim.state import CAR, CYCLIST, MAX_SPEED, OBSTACLE, PEDESTRIAN

_VERSIONS = "2018b", "2020a"
_COLOURS = {"red": RED, "redYellow": RED, "yellow": YELLOW}
_KINDS = {"pedestrian": PEDESTRIAN, "bicycle": CYCLIST}
_NOT_FOR_CARS = {"sidewalk", "crosswalk", "bicycleLane"}
_SPEED_SIGNS = {"274", "R2-1", "r301"}  # Germany's, the USA's and Spain's
_TURN = np.radians(35)


def read_commonroad(root: Element) -> Contents:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if (version := root.get("commonRoadVersion")) not in _VERSIONS:
        raise Unsuitable(f"is CommonRoad {version}. Convert it to {' or '.join(_VERSIONS)}.")
    step_seconds = float(root.attrib["timeStepSize"])
    contents = Contents(place=root.get("benchmarkID", "").removeprefix("C-").partition("-")[0])
    by_id = {each.get("id"): each for each in root}
    lanelets = [
        it for it in root.findall("lanelet") if not _NOT_FOR_CARS & {*map(_text, it.findall("laneletType"))}
    ]
    for lanelet in lanelets:
        _add_lanelet(lanelet, by_id, contents)
    for lanelet in lanelets:
        _add_lights(lanelet, by_id, step_seconds, contents)

    obstacles = [each for each in root if each.tag in ("obstacle", "dynamicObstacle", "staticObstacle")]
    obstacles = [each for each in obstacles if _text(each.find("type")) != "roadBoundary"]
    is_static = [each.tag == "staticObstacle" or _text(each.find("role")) == "static" for each in obstacles]
    traces = [(_trace(each, step_seconds), flag) for each, flag in zip(obstacles, is_static, strict=True)]
    if not all(is_static):  # else it is a bare map
        end_seconds = max(trace.seconds[-1] for trace, _ in traces)
        contents.traces = [_standing(trace, end_seconds) if flag else trace for trace, flag in traces]
    if (start := root.find("planningProblem/initialState")) is not None:
        contents.focus = _position(start)
    return contents


def _add_lanelet(lanelet: Element, by_id: dict[str | None, Element], contents: Contents) -> None:
    left, right = (_points(lanelet, f"{side}Bound/point") for side in ("left", "right"))
    limits = [float(_text(each)) for each in lanelet.findall("speedLimit")]
    for sign in (by_id[each.get("ref")] for each in lanelet.findall("trafficSignRef")):
        for part in sign.findall("trafficSignElement[additionalValue]"):
            if _text(part.find("trafficSignID")) in _SPEED_SIGNS:
                limits.append(_number(part, "additionalValue"))
    adjacent = (*lanelet.findall("adjacentLeft"), *lanelet.findall("adjacentRight"))
    contents.lanes[lanelet.attrib["id"]] = MapLane(
        (left + right) / 2,
        float(np.median(abs(left - right))),
        min(limits, default=MAX_SPEED),
        [each.attrib["ref"] for each in lanelet.findall("successor")],
        [each.attrib["ref"] for each in adjacent if each.get("drivingDir") == "same"],
    )
    contents.areas.append(np.append(left, right[::-1]))
    if lanelet.find("adjacentLeft") is not None:
        contents.markings.append((left, BROKEN_LINE))


def _add_lights(
    lanelet: Element, by_id: dict[str | None, Element], step_seconds: float, contents: Contents
) -> None:
    """A lanelet's lights stand at its stop line, or its end. Each holds for the successors going its way."""
    own, stop_line_m = contents.lanes[lanelet.attrib["id"]], 0.0
    successors = [contents.lanes[it] for it in own.successors if it in contents.lanes]
    if lanelet.find("stopLine/point") is not None:
        stop_line_m = -metres_along(own.points[::-1], _points(lanelet, "stopLine/point").mean())
    for light in (by_id[each.get("ref")] for each in lanelet.iter("trafficLightRef")):
        phases = [
            (_COLOURS.get(_text(each.find("color")), GREEN), _number(each, "duration") * step_seconds)
            for each in light.findall("cycle/cycleElement")
        ]
        ways = _text(light.find("direction")).lower() or "all"
        for lane in successors if phases and _text(light.find("active")) != "false" else ():
            steps = np.diff(lane.points)
            turn = np.angle(steps[-1] * steps[0].conjugate())
            if (
                ways == "all"
                or ("left" if turn > _TURN else "right" if turn < -_TURN else "straight") in ways
            ):
                lane.stop_line_m = stop_line_m
                lane.lights = light_cycle(phases, float(light.findtext("cycle/timeOffset", 0)) * step_seconds)


def _trace(obstacle: Element, step_seconds: float) -> Trace:
    if obstacle.find("occupancySet") is not None:
        raise Unsuitable(
            "predicts where its cars may be, and not where they were. Give one with trajectories."
        )
    states = [*obstacle.findall("initialState"), *obstacle.findall("trajectory/state")]
    # A shape lies in the frame of its obstacle's state.
    centre = _points(obstacle, "shape/*/center")[0] if obstacle.find("shape/*/center") is not None else 0j
    if obstacle.find("shape/rectangle") is not None:
        size_m = _number(obstacle, "shape/rectangle/length"), _number(obstacle, "shape/rectangle/width")
    elif obstacle.find("shape/circle") is not None:
        size_m = (2 * _number(obstacle, "shape/circle/radius"),) * 2
    else:
        corners = _points(obstacle, "shape//point")
        size_m = np.ptp(corners.real), np.ptp(corners.imag)
        centre = complex(corners.real.min(), corners.imag.min()) + complex(*size_m) / 2
    headings = np.array([_middle(each, "orientation") for each in states])
    return Trace(
        _KINDS.get(_text(obstacle.find("type")), CAR),
        step_seconds,
        np.array([_middle(each, "time") for each in states]) * step_seconds,
        np.array([_position(each) for each in states]) + centre * np.exp(1j * headings),
        headings + float(obstacle.findtext("shape/rectangle/orientation", 0)),
        *size_m,
    )


def _standing(trace: Trace, end_seconds: float) -> Trace:
    poses = trace.positions[[0, 0]], trace.headings[[0, 0]]
    return Trace(OBSTACLE, end_seconds, np.array([0, end_seconds]), *poses, trace.length_m, trace.width_m)


def _position(state: Element) -> complex:
    """An uncertain position is a shape, whose middle serves."""
    if not (corners := state.findall("position//*[x]")):
        raise KeyError("position")
    return sum(complex(_number(each, "x"), _number(each, "y")) for each in corners) / len(corners)


def _middle(state: Element, tag: str) -> float:
    """Return an exact value, or the middle of an interval."""
    if not (values := [float(_text(each)) for each in state.findall(f"{tag}/*")]):
        raise KeyError(tag)
    return sum(values) / len(values)


def _points(parent: Element, path: str) -> np.ndarray:
    if not (points := parent.findall(path)):
        raise KeyError(path)
    return as_points([(_number(each, "x"), _number(each, "y")) for each in points])


def _number(parent: Element, path: str) -> float:
    if (text := parent.findtext(path)) is None:
        raise KeyError(path)
    return float(text)


def _text(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()
