"""Small files in each format. Their roads run east along y = 0, with a light at x = 100."""

import importlib.util
import pickle

import numpy as np
import pytest

needs_sumo = pytest.mark.skipif(not importlib.util.find_spec("sumo"), reason="SUMO is an optional extra")


def sumo(length_m=200, phases=(("G", 20), ("r", 10))):
    """One lane and a pavement, then one lane. A U-turn leads back."""
    program = "".join(f'<phase duration="{seconds}" state="{state}G"/>' for state, seconds in phases)
    return f"""<net version="1.20">
  <edge id=":m_0" function="internal"><lane id=":m_0_0" index="0" speed="9" length="4" shape="100,0 104,0"/></edge>
  <edge id="a" from="w" to="m" priority="1" name="Hauptstraße">
    <lane id="a_0" index="0" allow="pedestrian" speed="2" length="100" shape="0,-3 100,-3"/>
    <lane id="a_1" index="1" speed="12" length="100" width="3.4" shape="0,0 100,0"/>
  </edge>
  <edge id="b" from="m" to="e" priority="1"><lane id="b_0" index="0" speed="8" length="96" shape="104,0 {length_m},0"/></edge>
  <edge id="back" from="m" to="w" priority="1"><lane id="back_0" index="0" speed="8" length="9" shape="100,4 91,4"/></edge>
  <tlLogic id="m" type="static" programID="0" offset="0">{program}</tlLogic>
  <junction id="m" type="traffic_light" x="102" y="0" incLanes="a_1" intLanes=":m_0_0" shape="100,2 104,2 104,-2 100,-2"/>
  <connection from="a" to="b" fromLane="1" toLane="0" via=":m_0_0" tl="m" linkIndex="0" dir="s" state="O"/>
  <connection from="a" to="back" fromLane="1" toLane="0" tl="m" linkIndex="1" dir="t" state="O"/>
  <connection from=":m_0" to="b" fromLane="0" toLane="0" dir="s" state="M"/>
</net>"""  # noqa: E501


OSM = """<osm version="0.6">
  <node id="1" lat="50" lon="8"/><node id="2" lat="50" lon="8.003"/><node id="3" lat="50.001" lon="8"/>
  <way id="4"><nd ref="1"/><nd ref="2"/>
    <tag k="highway" v="residential"/><tag k="maxspeed" v="36"/><tag k="name" v="Hauptstraße"/>
  </way>
  <way id="5"><nd ref="1"/><nd ref="3"/><tag k="highway" v="footway"/></way>
</osm>"""
OPENDRIVE = """<OpenDRIVE><header revMajor="1" revMinor="4"/>
  <road name="Hauptstraße" length="215" id="1" junction="-1">
    <planView><geometry s="0" x="0" y="0" hdg="0" length="215"><line/></geometry></planView>
    <lanes><laneSection s="0"><center><lane id="0" type="none"/></center><right><lane id="-1" type="driving">
      <width sOffset="0" a="3.5" b="0" c="0" d="0"/><speed sOffset="0" max="10"/>
    </lane></right></laneSection></lanes>
  </road>
</OpenDRIVE>"""


def path(start, velocity, num_steps=101):
    """Positions at 10 Hz."""
    return start + velocity * 0.1 * np.arange(num_steps) + 0j


def commonroad(*paths, version="2020a", step_seconds=0.1, place="USA_Town", more=""):
    def points(*each):
        return "".join(f"<point><x>{it.real}</x><y>{it.imag}</y></point>" for it in each)

    def state(tag, step, position):
        values = f"<orientation><exact>0</exact></orientation><time><exact>{step}</exact></time>"
        return f"<{tag}><position>{points(position)}</position>{values}</{tag}>"

    def lanelet(number, start, end, rest):
        left, right = points(start + 2j, end + 2j), points(start - 2j, end - 2j)
        return f'<lanelet id="{number}"><leftBound>{left}</leftBound><rightBound>{right}</rightBound>{rest}</lanelet>'  # noqa: E501

    is_new = version == "2020a"
    rules = '<trafficSignRef ref="3"/><trafficLightRef ref="4"/>' if is_new else "<speedLimit>12</speedLimit>"
    parts = [lanelet(1, 0, 100, f'<successor ref="2"/>{rules}'), lanelet(2, 100, 200, ""), more]
    parts += [
        '<trafficSign id="3"><trafficSignElement><trafficSignID>R2-1</trafficSignID>'
        "<additionalValue>12</additionalValue></trafficSignElement></trafficSign>"
        '<trafficLight id="4"><cycle><cycleElement><duration>3</duration><color>red</color></cycleElement>'
        "<cycleElement><duration>2</duration><color>green</color></cycleElement>"
        "<timeOffset>1</timeOffset></cycle></trafficLight>"
    ] * is_new
    for number, (first, *others) in enumerate(paths, 10):
        tag, role = ("dynamicObstacle", "") if is_new else ("obstacle", "<role>dynamic</role>")
        states = "".join(state("state", *each) for each in enumerate(others, 1))
        parts.append(
            f'<{tag} id="{number}">{role}<type>car</type>'
            "<shape><rectangle><length>4</length><width>2</width></rectangle></shape>"
            f"{state('initialState', 0, first)}<trajectory>{states}</trajectory></{tag}>"
        )
    head = f'commonRoadVersion="{version}" timeStepSize="{step_seconds}" benchmarkID="{place}-1_1_T-1"'
    return f'<commonRoad {head} author="Müller">{"".join(parts)}</commonRoad>'


def track(positions, kind="VEHICLE", valid=True):
    count, sizes_m = len(positions), (4.0, 2.0) if kind == "VEHICLE" else (0.6, 0.6)
    valid = np.ones(count, bool) & valid
    state = {
        "position": np.c_[positions.real, positions.imag, np.zeros(count)] * valid[:, None],
        "valid": valid,
    }
    state["heading"] = np.angle(np.gradient(positions))
    state["length"], state["width"] = np.outer(sizes_m, valid)
    return {"type": kind, "state": state}


def scenarionet(*tracks, lights=(), place="town"):
    """The first track is the recording's own driver, and it comes last in the file."""
    lanes = {
        name: {"type": "LANE_SURFACE_STREET", "polyline": np.array(points), "speed_limit_kmh": 43.2}
        for name, points in (("a", [[0.0, 0], [100, 0]]), ("b", [[100.0, 0], [200, 0]]))
    }
    lanes["a"]["exit_lanes"] = ["b"]
    return {
        "metadata": {"sdc_id": "0", "map": place, "ts": 0.1 * np.arange(101)},
        "tracks": {str(number): each for number, each in reversed(list(enumerate(tracks)))},
        "map_features": lanes,
        "dynamic_map_states": {"b": {"state": {"object_state": list(lights)}}},
    }


def save(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = pickle.dumps(content)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def save_scenes(folder, numbers):
    """Recordings that differ in their car's speed, at three places."""
    for number in numbers:
        scene = scenarionet(track(path(10, 3 + number / 5, 51)), place=f"town {number % 3}")
        save(folder / f"{number:02}.pkl", scene)
    return str(folder)
