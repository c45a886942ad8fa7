"""The readers: what they find in a file, however it was saved, and what they say of a bad one."""

import collections
import gzip
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pytest import approx

from envs.scenarios.formats import reading
from envs.scenarios.formats.contents import Unsuitable
from envs.scenarios.formats.reading import read_contents
from envs.scenarios.formats.unpickling import unpickle
from envs.scenarios.library import find_scenes, load_scenario
from envs.sim.scenario import GREEN, RED, YELLOW
from envs.sim.state import CAR, CYCLIST, OBSTACLE, PEDESTRIAN
from framework.core.errors import UserError
from tests.envs.scenarios.files import (
    OPENDRIVE,
    OSM,
    commonroad,
    needs_sumo,
    path,
    save,
    scenarionet,
    sumo,
    track,
)

DRIVE = path(10, 8)
SCENE = scenarionet(track(DRIVE), track(path(30, 8)))
XML = {"sumo": sumo(), "commonroad": commonroad(DRIVE[:12]), "osm": OSM, "opendrive": OPENDRIVE}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


def scenes_in(folder, content):
    file = save(folder / f"file {len(list(folder.iterdir()))}", content)  # only its content tells its format
    return find_scenes([str(file)], 300)[0]


def test_a_sumo_network_gives_the_lanes_of_cars_their_turns_and_their_lights(tmp_path):
    lanes = read_contents(save(tmp_path / "map", sumo())).lanes
    turn = "a_1", "b_0"
    assert {name: each.successors for name, each in lanes.items()} == {
        "a_1": [turn],
        turn: ["b_0"],
        "b_0": [],
        "back_0": [],
    }
    first = lanes["a_1"]
    assert (first.points.tolist(), first.width_m, first.speed_limit, first.beside) == ([0, 100], 3.4, 12, [])
    assert list(lanes[turn].lights) == [GREEN] * 170 + [YELLOW] * 30 + [RED] * 100


@needs_sumo
@pytest.mark.parametrize(("kind", "num_lanes"), [("osm", 2), ("opendrive", 1)])
def test_netconvert_gives_the_roads_in_metres(tmp_path, kind, num_lanes):
    lanes = read_contents(save(tmp_path / "map", XML[kind])).lanes.values()
    found = [(abs(each.points[-1] - each.points[0]), each.speed_limit) for each in lanes]
    assert found == [approx((215, 10), abs=0.2)] * num_lanes


@pytest.mark.parametrize("version", ["2018b", "2020a"])
def test_commonroad_gives_lanes_limits_and_cars(tmp_path, version):
    contents = read_contents(save(tmp_path / "scene", commonroad(DRIVE, version=version, step_seconds=0.2)))
    (first, second), (car,) = contents.lanes.values(), contents.traces
    assert (first.points.tolist(), first.width_m, first.speed_limit) == ([0, 100], 4, 12)
    assert (first.successors, contents.place) == (["2"], "USA_Town")
    assert (car.kind, car.length_m, car.width_m, car.seconds[-1]) == (CAR, 4, 2, 20)
    assert car.positions.tolist() == DRIVE.tolist()
    assert list(second.lights) == ([GREEN] * 2 + [RED] * 6 + [GREEN] * 2 if version == "2020a" else [])


def test_a_static_obstacle_stands_for_the_whole_recording(tmp_path):
    cone = """<staticObstacle id="9"><type>unknown</type><shape><circle><radius>0.3</radius>
      <center><x>2</x><y>0</y></center></circle></shape>
      <initialState><position><point><x>50</x><y>1</y></point></position><time><exact>0</exact></time>
      <orientation><intervalStart>1</intervalStart><intervalEnd>2</intervalEnd></orientation></initialState>
    </staticObstacle>"""
    found = read_contents(save(tmp_path / "scene", commonroad(DRIVE, more=cone))).traces[0]
    assert (found.kind, found.width_m, found.seconds.tolist()) == (OBSTACLE, 0.6, [0, 10])
    assert (found.positions.tolist(), found.headings.tolist()) == (
        approx([50 + 1j + 2 * np.exp(1.5j)] * 2),
        [1.5] * 2,
    )


def test_scenarionet_gives_its_own_driver_first_and_each_kind_of_road_user(folder):
    others = [track(path(9j * n, 1), it) for n, it in enumerate(["PEDESTRIAN", "CYCLIST", "OTHER"], 1)]
    blinking = track(path(50, 9), valid=(np.arange(101) > 4) & (np.arange(101) // 10 != 3))
    lights = ["LANE_STATE_STOP"] * 50 + ["LANE_STATE_CAUTION", "LANE_STATE_UNKNOWN"]
    (entry,) = scenes_in(folder, scenarionet(track(path(40, 8)), blinking, *others, lights=lights))
    scenario = load_scenario(entry)
    assert scenario.tracks["kind"].tolist() == [CAR, CAR, PEDESTRIAN, CYCLIST]
    assert scenario.tracks[["first_step", "num_poses"]][:2].tolist() == [(0, 101), (5, 96)]
    assert np.flatnonzero(scenario.poses["half_length"] == 0).tolist() == list(range(101 + 25, 101 + 35))
    start, light = scenario.signs[:2]
    assert (start["speed_limit"], light["along_m"]) == approx((12, 60), abs=0.6)
    assert scenario.lights[light["first_light"] :][49:53].tolist() == [RED, YELLOW, GREEN, GREEN]


def test_a_road_user_that_is_seen_twice_is_absent_in_between(folder):
    twice = track(path(50 + 5j, 1), "PEDESTRIAN", np.isin(np.arange(101), [5, 95]))
    poses = load_scenario(*scenes_in(folder, scenarionet(track(DRIVE), twice))).poses[101:]
    assert np.flatnonzero(poses["half_length"]).tolist() == [0, 90]


def test_a_light_stands_at_its_stop_line(folder):
    line = "<stopLine><point><x>90</x><y>2</y></point><point><x>90</x><y>-2</y></point></stopLine>"
    waymo = scenarionet(track(path(40, 8)), lights=["LANE_STATE_STOP"])
    waymo["metadata"]["dataset"], waymo["dynamic_map_states"]["b"]["stop_point"] = (
        "waymo",
        np.array([103, 0, 0]),
    )
    for content, stop_m in (
        (commonroad(path(40, 8)).replace("<successor", line + "<successor"), 50),
        (waymo, 63),
    ):
        assert load_scenario(*scenes_in(folder, content)).signs["along_m"][1] == approx(stop_m, abs=0.6)


@given(
    st.complex_numbers(max_magnitude=5e6),
    st.floats(3, 30),
    st.floats(-3, 3),
    st.sampled_from([0.04, 0.1, 0.2, 0.5]),
)
def test_a_drive_keeps_its_speed_and_shape_anywhere_on_earth_and_at_any_rate(
    folder, start, speed, angle, step_s
):
    velocity, count = speed * np.exp(1j * angle), round(4 / step_s) + 1
    scene = scenarionet(track(path(start, velocity * step_s / 0.1, count)))
    scene["metadata"]["ts"] = step_s * np.arange(count)
    poses = load_scenario(*scenes_in(folder, scene)).poses
    assert poses["position"] - poses["position"][0] == approx(path(0, velocity, 41), abs=1e-3)
    assert poses["speed"] * poses["direction"] == approx(np.full(41, velocity), 1e-4)


SAVINGS = {
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: f'<?xml version="1.0" encoding="UTF-16"?>{text}'.encode("utf-16"),
    "Windows": lambda text: f'<?xml version="1.0" encoding="windows-1252"?>\n{text}'.replace(
        "\n", "\r\n"
    ).encode("cp1252"),
    "commented": lambda text: f"<!-- mine -->\n{text}".replace("><", ">\n\t<!-- a --><").encode(),
    "single quotes": lambda text: text.replace('"', "'").encode(),
    "padded values": lambda text: text.replace("<x>", "<x>\n ").replace("</type>", " </type>").encode(),
    "with a namespace": lambda text: text.replace(">", ' xmlns="urn:x">', 1).encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("kind", ["sumo", "commonroad", pytest.param("osm", marks=needs_sumo)])
def test_xml_reads_the_same_however_it_was_saved(folder, kind):
    (clean,) = scenes_in(folder, XML[kind])
    digests = {name: scenes_in(folder, saved(XML[kind]))[0].digest for name, saved in SAVINGS.items()}
    assert digests == dict.fromkeys(SAVINGS, clean.digest)


@pytest.mark.parametrize("kind", XML)
def test_no_entity_is_resolved(folder, kind):
    entity = f'<!DOCTYPE x [<!ENTITY secret SYSTEM "{save(folder / "secret", "12").as_uri()}">]>'
    with pytest.raises(UserError, match="declares XML entities, which are never resolved"):
        scenes_in(folder, entity + XML[kind].replace("</", "&secret;</", 1))


@given(
    arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(), (2, 3)),
    st.integers(2, 5),
)
def test_a_pickle_gives_its_arrays_and_values_back(array, protocol):
    values = [
        array,
        array.T,
        array[0, 0],
        np.array(["a", "é"]),
        np.array([None, "a"]),
        np.str_("a"),
        {1},
        b"a",
    ]
    content = pickle.dumps(collections.defaultdict(list, values=values), protocol)
    np.testing.assert_equal(unpickle(content), {"values": values})


def test_a_pickle_runs_no_code(tmp_path):
    for call in (os.mkdir, (str(tmp_path / "made"),)), (np.save, (str(tmp_path / "made"), 1)), (eval, ("1",)):
        runs = type("Runs", (), {"__reduce__": lambda self, call=call: call})()
        with pytest.raises(Unsuitable, match=f"{call[0].__name__}, which could run code"):
            unpickle(pickle.dumps(runs))
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="an array has the dtype"):
        unpickle(pickle.dumps(np.zeros(1, [("pointer", "O")])))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is neither XML"),
        ("<routes/>", "holds <routes>, which is no map"),
        (sumo()[:700], "is damaged: unclosed token in line 9"),
        (
            sumo().replace('speed="12"', 'allow="tram" speed="12"').replace("200,0", "120,0"),
            "has no way of 60 m",
        ),
        (sumo().replace("200,0", "nan,0"), "is damaged: a coordinate is not finite"),
        (sumo(60_000), "has a line or a path of over 50 km"),
        (sumo(phases=[("G", 1e9)]), r"is damaged: a traffic light's cycle takes 1e\+09 s"),
        (commonroad(DRIVE, version="2017a"), "is CommonRoad 2017a. Convert it"),
        (commonroad(DRIVE, step_seconds=60), "lasts over an hour"),
        (commonroad(DRIVE, DRIVE + 2e4), "spreads its traffic over more than 10 km"),
        (commonroad(DRIVE).replace("<width>2</width>", ""), "is damaged: it lacks 'shape/rectangle/width'"),
        (commonroad(path(0, 0.1)), "has no car that drives 5 m"),
        (commonroad(DRIVE, DRIVE + 1), "has no car that drives 5 m"),
        ({"weights": 1}, "is a pickle, but no scene of ScenarioNet"),
        (pickle.dumps(SCENE)[:900], "is damaged: pickle data was truncated"),
        (scenarionet(*[track(DRIVE[:2])] * 5001), "has 5,001 road users, and the limit is 5,000"),
        pytest.param("<osm/>", "was refused by netconvert", marks=needs_sumo),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(folder, content, cause):
    with pytest.raises(UserError, match=rf"/file \d+ {cause}"):
        scenes_in(folder, content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused_packed_or_not(folder, monkeypatch, pack):
    monkeypatch.setattr(reading, "MAX_BYTES", 100_000)
    with pytest.raises(UserError, match=r"holds over 0.1 MB"):
        scenes_in(folder, pack(sumo().encode() + b" " * 100_000))


@pytest.mark.parametrize(
    "content", [sumo().encode(), XML["commonroad"].encode(), pickle.dumps(SCENE)], ids=len
)
@given(st.randoms(use_true_random=True))
def test_a_file_with_damage_anywhere_gives_finite_numbers_or_a_message(folder, content, random):
    start = random.randrange(len(content))
    patch = random.choice([b"", b"-", b"9e99", b"0", random.randbytes(1)])
    try:
        scenario = load_scenario(scenes_in(folder, content[:start] + patch + content[start + 1 :])[0])
    except UserError as error:
        assert error.message.startswith(f"{folder}/file ") and error.message.endswith(".")
    else:
        assert all(np.isfinite(it[name]).all() for it in scenario for name in it.dtype.names or ())
