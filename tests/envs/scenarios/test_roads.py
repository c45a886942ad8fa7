"""Driving on maps and in recordings, in our simulator and in MetaDrive's ScenarioEnv."""

import contextlib
from collections import Counter

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from pytest import approx

from envs import scenarios
from tests.envs.scenarios.files import commonroad, path, save, scenarionet, sumo, track
from tests.support import needs_metadrive

pytestmark = pytest.mark.filterwarnings("ignore:No agents present")

COAST, BRAKE = (0, 0), (0, -1)
OWN = track(path(60, 8))  # it passes the light after 4.75 s


@pytest.fixture
def make(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(content, env_name="Objects", **settings):
            source = save(tmp_path / f"scene {len(list(tmp_path.iterdir()))}", content)
            env = scenarios.load(env_name, source, **{"test_share": 1, "fast": True} | settings)
            return stack.enter_context(contextlib.closing(env))

        yield make


@pytest.fixture(params=["ours", pytest.param("ScenarioEnv", marks=needs_metadrive)])
def in_both(request, make):
    return lambda content, **settings: make(content, fast=request.param == "ours", **settings)


def start(env, driver=None, seed=0):
    return env.reset(seed=seed, options={"split": "test", "driver": driver})[0]


def drive(env, action=COAST, driver=None):
    """Return each agent's metrics, with its return, cost and seconds, in the order in which they end."""
    start(env, driver)
    sums, ended = {name: Counter() for name in ("return", "cost", "seconds")}, []
    while acting := env.agents:
        _, rewards, _, _, infos = env.step(dict.fromkeys(acting, action))
        for name in acting:
            for key, value in zip(sums, (rewards[name], infos[name]["cost"], 0.2), strict=True):
                sums[key][name] += value
            if name not in env.agents:
                ended.append(infos[name]["episode_metrics"] | {key: it[name] for key, it in sums.items()})
    return ended


def events(metrics):
    return {name for name, value in metrics.items() if value is True}


@pytest.mark.parametrize("content", [scenarionet(OWN), commonroad(path(10, 8), version="2018b")], ids=type)
def test_the_recording_reaches_its_goal_where_the_person_drove(in_both, content):
    (ended,) = drive(in_both(content), driver="recording")
    assert events(ended) == {"success"} and ended["displacement"] == approx(0, abs=0.01)
    assert [ended[it] for it in ("route_length", "return", "seconds", "speed")] == approx(
        [76, 86, 9.6, 8], 0.02
    )


def test_a_car_that_stands_times_out_five_seconds_after_the_recording(in_both):
    (ended,) = drive(in_both(scenarionet(OWN)), BRAKE)
    stop_m = ended["return"]
    assert events(ended) == {"timeout"} and ended["seconds"] == approx(15.2) and 2 < stop_m < 6
    assert ended["displacement"] == approx(40.4 - stop_m, abs=0.5)


def test_a_car_four_metres_from_the_path_is_off_road(in_both):
    (ended,) = drive(in_both(scenarionet(OWN)), (0.5, 0.2))
    assert events(ended) == {"off_road"} and ended["return"] == approx(
        76 * ended["route_completion"] - 10, 0.01
    )


@pytest.mark.parametrize(
    ("other", "action", "is_at_fault"),
    [
        (track(path(85, 0.01)), COAST, True),
        (track(path(85 - 1j, 0.3j), "PEDESTRIAN"), COAST, True),
        (track(path(85, 1), "CYCLIST"), COAST, True),
        (track(path(45, 14)), COAST, False),
        (track(path(64 - 20j, 5j)), BRAKE, False),
        (track(path(120, -15)), BRAKE, False),
        (track(path(85, 0.001), "TRAFFIC_CONE"), COAST, True),
    ],
    ids=[
        "into a car",
        "into a pedestrian",
        "into a cyclist",
        "from behind",
        "while it stands",
        "head-on",
        "a cone",
    ],
)
def test_a_collision_ends_an_episode_and_has_a_cost_and_a_fault(in_both, other, action, is_at_fault):
    (ended,) = drive(in_both(scenarionet(OWN, other)), action)
    assert events(ended) == {"crash", *["at_fault"] * is_at_fault} and ended["cost"] == 1


@pytest.mark.parametrize(
    ("length_m", "width_m", "aside_m", "ending"), [(12, 3, 2.2, "crash"), (2, 0.4, 1.5, "success")]
)
def test_an_obstacle_has_its_recorded_size(in_both, length_m, width_m, aside_m, ending):
    obstacle = track(path(100 + 1j * aside_m, 0.001), "TRAFFIC_BARRIER")
    obstacle["state"]["length"][:], obstacle["state"]["width"][:] = length_m, width_m
    assert drive(in_both(scenarionet(OWN, obstacle)), driver="recording")[0][ending]


def test_a_car_that_reacts_starts_at_its_recorded_speed(in_both):
    start(env := in_both(scenarionet(OWN, track(path(35, 8))), others="IDM"))
    env.step({"agent0": COAST})
    assert env.simulator.state.agents["speed"][0, 1] == approx(8, abs=1)


@pytest.mark.parametrize(("others", "ending"), [("replay", "crash"), ("IDM", "timeout")])
def test_the_car_behind_may_react(in_both, others, ending):
    (ended,) = drive(in_both(scenarionet(OWN, track(path(35, 8))), others=others), BRAKE)
    assert events(ended) == {ending}


def test_idm_keeps_behind_a_slower_car(in_both):
    (ended,) = drive(in_both(scenarionet(OWN, track(path(85, 6)))), driver="IDM")
    assert events(ended) == {"success"} and ended["seconds"] > 9


def test_a_red_light_is_seen_and_costs_and_idm_waits_for_green(in_both):
    env = in_both(scenarionet(OWN, lights=["TRAFFIC_LIGHT_RED"] * 70 + ["TRAFFIC_LIGHT_GREEN"]))
    speeding, limit, *lights = start(env)["agent0"]["signs"]
    assert [speeding, limit, *lights] == approx([-0.8, 0.2, 0, 0, 0, 0, 2 - 38 / 30, 8 / 41], abs=0.02)
    (ran,), (waited,) = drive(env, driver="recording"), drive(env, driver="IDM")
    assert (events(ran), ran["cost"], ran["return"]) == ({"success", "red_light"}, 1, approx(76, 0.02))
    assert (events(waited), waited["cost"], waited["lights_passed"]) == ({"success"}, 0, 1)


@needs_metadrive
def test_both_simulators_show_a_policy_the_same(make):
    others = track(path(80 + 3.5j, 5)), track(path(75 - 6j, 0.5j), "PEDESTRIAN", np.arange(101) > 3)
    seen = []
    for is_fast in True, False:
        start(env := make(scenarionet(OWN, *others), fast=is_fast))
        seen.append([env.step({"agent0": (0.02, 0.3)})[0]["agent0"] for _ in range(5)][-1])
        assert env.simulator.name == ("our simulator" if is_fast else "ScenarioEnv")
    assert seen[0]["cars"][:, 0].sum() == 2
    for key in seen[0]:
        assert seen[0][key] == approx(seen[1][key], abs=0.15), key


def test_a_recorded_road_user_comes_and_goes(make):
    is_seen = (np.arange(101) >= 10) & (np.arange(101) < 20)
    start(env := make(scenarionet(OWN, track(path(80 + 5j, 1), "PEDESTRIAN", is_seen)), action_repeat=1))
    counts = [env.step({"agent0": COAST})[0]["agent0"]["cars"][:, 0].sum() for _ in range(30)]
    assert counts == is_seen[1:31].tolist()


def test_several_recorded_cars_are_ours_each_from_its_first_state(make):
    late = track(path(0, 8), valid=np.arange(101) >= 30)
    env = make(scenarionet(OWN, late, track(path(9j, 0))), num_recorded_agents=3)
    assert list(start(env)) == ["agent0"]
    ended = drive(env, driver="recording")
    assert [events(each) for each in ended] == [{"success"}] * 2
    assert sorted(each["route_length"] for each in ended) == approx([0.95 * 56, 0.95 * 80], 0.01)


def test_on_a_map_idm_keeps_to_limits_and_lights_and_a_car_that_never_brakes_does_not(make):
    env = make(sumo(), num_agents=3)
    careful, reckless = drive(env, driver="IDM"), drive(env, (0, 0.3))
    assert len(careful) > 5 and all(events(each) == {"success"} and each["speed"] < 12 for each in careful)
    assert sum(each["lights_passed"] for each in careful) > 3
    assert any(each["red_light"] for each in reckless)
    assert all(each["cost"] == each["red_light"] + each["crash"] for each in reckless)
    assert env.metadata["scoring_simulator"].startswith("our simulator") and env.metadata["drivers"] == [
        "IDM"
    ]


def test_on_a_map_the_roads_edge_ends_an_episode(make):
    start(env := make(sumo(), num_agents=1, action_repeat=1))
    while "agent0" in env.agents:
        infos = env.step({"agent0": (-0.1, 0.3)})[4]
    assert infos["agent0"]["episode_metrics"]["off_road"]
    assert 0.3 < env.simulator.books.trips["offset_m"][0, 0] < 1.3


@pytest.mark.parametrize("env_name", ["Objects", "BirdEye"])
def test_a_map_and_a_recording_pass_pettingzoos_checks_with_one_space(make, env_name):
    envs = [make(each, env_name, test_share=0, validation_share=0) for each in (sumo(), scenarionet(OWN))]
    for env in envs:
        parallel_api_test(env, num_cycles=30)
        first, other, again = (env.reset(seed=seed)[0]["agent0"] for seed in (1, 2, 1))
        np.testing.assert_equal(first, again)
        assert envs[0].observation_space("").contains(first)
        assert np.array_equal(first["signs"], other["signs"]) == (env is envs[1])
        assert env_name == "Objects" or first["bev"].any()


def test_a_video_shows_our_cars_the_others_and_the_light(make):
    scene = scenarionet(track(path(80, 8)), track(path(60, 8)), lights=["TRAFFIC_LIGHT_RED"])
    start(env := make(scene, render_mode="rgb_array"))
    ours, behind, light = env.render()[240, [236, 116, 363]].tolist()
    assert (ours, behind, light) == ([50, 200, 0], [100, 200, 255], [255, 30, 30])
    start(env := make(sumo(), render_mode="rgb_array"))
    assert (env.render() == (50, 200, 0)).all(-1).any()
