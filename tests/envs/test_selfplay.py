"""MetaDrive's tasks of many agents, in the twin and in the original."""

import contextlib
from collections import Counter

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from pytest import approx

import framework
from envs.metadrive import selfplay
from envs.metadrive.selfplay.tasks import TASKS
from envs.sim.state import CAR
from framework.core.errors import UserError
from tests.support import BRIEFLY, ROOT, collect, load, metrics, needs_metadrive, outcome, train

pytestmark = [needs_metadrive, pytest.mark.filterwarnings("ignore:No agents present")]

SHIPPED = ROOT / "benchmarks/results"
SIMULATORS = "the twin", "MetaDrive"
SMALL = *BRIEFLY, "create_environment.num_parallel_environments = 3", "TrainerConfig.unroll_length = 40"


def make(name, simulator="the twin", **settings):
    return contextlib.closing(selfplay.load(name, simulator=simulator, **settings))


def drive(env, act, num_steps=3000, **reset):
    """Return each agent's return, length, last observation and metrics, in the order in which they end."""
    seen, returns, lengths, ended = env.reset(**{"seed": 0} | reset)[0], Counter(), Counter(), {}
    for _ in range(num_steps):
        if env.agents:
            lengths.update(env.agents)
            seen, rewards, _, _, infos = env.step({name: act(seen[name]) for name in env.agents})
            returns.update(rewards)
            for name in infos.keys() - env.agents:
                ended[name] = {
                    "return": returns[name],
                    "length": lengths[name],
                    **infos[name]["episode_metrics"],
                }
    return ended


def straight(observation):
    return np.float32([0, 1])


@pytest.mark.parametrize(
    ("name", "simulator"), [*((it, "the twin") for it in TASKS), ("parking", "MetaDrive")]
)
def test_a_task_passes_pettingzoos_checks(name, simulator):
    with make(name, simulator, action_repeat=2) as env:
        parallel_api_test(env, num_cycles=40)
        seen, _ = env.reset(seed=0)
        assert len(seen) == TASKS[name].num_agents
        assert all(env.observation_space(agent).contains(each) for agent, each in seen.items())


@pytest.mark.parametrize("name", ["intersection", "bottleneck", "tollgate", "parking"])
def test_the_twin_observes_what_metadrive_does(name):
    from benchmarks.fidelity.selfplay import observation_errors

    errors = observation_errors(name, 12)
    assert len(errors) > 50 and (errors < 0.01).mean() > 0.99 and (errors < 0.01).mean(0).min() > 0.8


def test_metadrives_episode_follows_from_its_seed_and_leaves_later_maps_alone():
    from metadrive.component.pgblock.t_intersection import TInterSection

    with make("parking", "MetaDrive") as env:
        length_m = TInterSection.EXIT_PART_LENGTH
        first, other, again = (drive(env, lambda seen: np.float32([0, 0.3]), 45, seed=it) for it in (1, 2, 1))
    assert first == again != other and first and length_m == TInterSection.EXIT_PART_LENGTH


@pytest.mark.parametrize("is_mended", [True, False])
def test_the_car_parks_newcomers_start_apart_once_it_is_mended(is_mended):
    with make("parking", "MetaDrive", mend_parking=is_mended) as env:
        known, places = set(env.reset(seed=0)[0]), set()
        while len(known) < 14:  # the first cars back out of the car park, and the last waits
            env.step({name: (0, -1 if int(name[5:]) < 9 else 0) for name in env.agents})
            cars = env._world.env.agents
            places |= {tuple(np.round(cars[name].position)) for name in cars.keys() - known}
            known |= cars.keys()
    assert len(places) > 1 and (5, 0) not in places if is_mended else places == {(5, 0)}


def test_a_car_reverses_in_the_car_park_alone_and_as_in_metadrive():
    speeds = {}
    for name, simulator in ("parking", "the twin"), ("parking", "MetaDrive"), ("roads", "the twin"):
        with make(name, simulator, num_agents=1) as env:
            env.reset(seed=0)
            speeds[name, simulator] = [env.step({"agent0": [0, -1]})[0]["agent0"][3] for _ in range(8)][
                -1
            ] * 81 - 1
    assert speeds["parking", "the twin"] == approx(speeds["parking", "MetaDrive"], 0.1)
    assert speeds["parking", "the twin"] > 5 and speeds["roads", "the twin"] == approx(0, abs=0.01)


def test_agents_start_one_at_a_time_on_free_lanes_until_step_1000_and_wrecks_stay_for_25():
    with make("intersection") as env:
        env.reset(seed=0)
        wrecks, known, step = {}, set(env.agents), 0
        while env.agents:
            infos, step = env.step(dict.fromkeys(env.agents, (0.02, 0.5)))[4], step + 1
            wrecks |= {
                name: step
                for name in infos.keys() - env.agents
                if not infos[name]["episode_metrics"]["success"]
            }
            new, known = set(env.agents) - known, known | set(env.agents)
            bodies, numbers = env._world.bodies()
            on_the_road = {f"agent{each}" for each in numbers.values()}
            assert len(new) <= (step < 1000) and len(on_the_road) <= 30
            assert on_the_road - set(env.agents) >= {name for name, at in wrecks.items() if step - at < 24}
            assert not on_the_road & {name for name, at in wrecks.items() if step - at >= 25}
            for slot in (slot for slot, number in numbers.items() if f"agent{number}" in new):
                assert np.sort(abs(bodies["position"][list(numbers)] - bodies["position"][slot]))[1] > 2.4
        assert step > 1000 and len(known) > 200


def test_a_car_that_stands_times_out_and_is_truncated():
    with make("roads", num_agents=2, action_repeat=10) as env:
        env.reset(seed=0)
        *_, (_, _, terminated, truncated, infos) = (
            env.step(dict.fromkeys(env.agents, (0, -1))) for _ in range(100)
        )
    assert not env.agents and all(truncated.values()) and not any(terminated.values())
    assert infos["agent1"]["episode_metrics"]["timeout"]


@pytest.mark.parametrize(("speed", "ending"), [(2.5, "success"), (4.5, "off_road")])
def test_the_toll_takes_three_seconds(speed, ending):
    with make("tollgate", num_agents=1) as env:
        for seed in range(30):  # until it starts on the inner lane, which leads straight through
            if env.reset(seed=seed)[0]["agent0"][0] < 0.11:
                break
        flags = set()

        def hold_the_speed(seen):
            flags.add(tuple(seen[-2:]))
            return np.float32([0, 0.3 if (seen[73] * 81 - 1) / 3.6 < speed else 0])

        result = drive(env, hold_the_speed, seed=seed)["agent0"]
        bodies, _ = env._world.bodies()
    assert result[ending] and (bodies["kind"] != CAR).sum() == 8
    assert flags == {(0, 0), (1, 0), *[(1, 1)] * (ending == "success")}


def test_no_two_cars_are_bound_for_one_parking_space():
    with make("parking") as env:
        for seed in range(20):
            env.reset(seed=seed)
            state = env._world.twin.state
            legs, seats = state.atlas.joined.legs, state.seats[0, :10]
            goals = legs["road"][legs["last_leg"][seats["first_leg"]]]
            spaces = goals[state.atlas.joined.roads["kind"][goals] == ord("P")]
            assert 2 <= len(spaces) == len(set(spaces)) <= 3


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_strangers_drive_but_are_no_agents(simulator):
    with make("roads", simulator, strangers="IDM", stranger_share=0.8) as env:
        ours = list(env.reset(seed=0)[0])
        bodies, numbers = env._world.bodies()
        before = bodies["position"].copy()
        for _ in range(30):
            env.step(dict.fromkeys(ours, (0, -1)))
        has_moved = abs(env._world.bodies()[0]["position"] - before) > 1
    moved = {f"agent{number}" for place, number in numbers.items() if has_moved[place]}
    assert 1 < len(ours) < 8 and len(moved) > 1 and not moved & set(ours)


@pytest.mark.parametrize("strangers", [None, "IDM", str(SHIPPED / "selfplay_roundabout")])
def test_training_resumes_exactly_on_any_number_of_threads(tmp_path, strangers):
    lines = "selfplay_roundabout", *SMALL, f"suite_selfplay.load.strangers = {strangers!r}"
    lines += "create_environment.difficulty = 1", "TrainerConfig.unroll_length = 64"
    train(
        tmp_path / "whole", *lines, "TrainerConfig.num_iterations = 6", "create_environment.num_workers = 1"
    )
    for count in (2, 6):
        train(
            tmp_path / "parts",
            *lines,
            f"TrainerConfig.num_iterations = {count}",
            "create_environment.num_workers = 2",
        )
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
    last = metrics(tmp_path / "whole")[-1]
    assert sum(last[f"{it}_rate"] for it in ("success", "crash", "off_road", "timeout")) == approx(1)
    assert last["env_steps"] / (6 * 64 * 3 * 40) == approx(0.45 if strangers else 0.85, abs=0.2)


def test_what_shapes_training_is_paid_there_alone(tmp_path):
    lines = "create_environment.difficulty = 0.5", "SelfPlayTwin.failure_penalty = 1000"
    train(tmp_path, "selfplay_roads", *SMALL, *lines, "SelfPlayTwin.step_penalty = 0")
    last = metrics(tmp_path)[-1]
    assert last["mean_reward_training"] == approx(-500 * (last["crash_rate"] + last["off_road_rate"])) != 0
    with contextlib.closing(framework.make_environment(tmp_path).metadata["fast_world"]()) as env:
        assert min(each["return"] for each in drive(env, straight, 60).values()) > -15


def test_lives_that_a_worlds_end_cuts_short_are_truncated_and_count_in_no_mean(tmp_path, monkeypatch):
    monkeypatch.setattr("envs.metadrive.selfplay.twin._WORLD_STEPS", (60, 80))
    limit = (
        "PPOAlgorithm.constraint = @CostConstraint()",
        "CostConstraint.limit = 1",
        "CostConstraint.num_episodes = 999",
    )
    lines = (
        "selfplay_roundabout",
        *SMALL,
        *limit,
        "create_environment.difficulty = 1",
        "TrainerConfig.num_iterations = 1",
    )
    rollout = collect(train(tmp_path, *lines))
    (line,) = metrics(tmp_path)
    assert (rollout.truncated & rollout.is_present).sum() > 10 and line["timeout_rate"] == 0
    assert 0 < line["num_episodes"] <= 126 and line["constraint/cost"] == approx(line["mean_cost"]) != 0


def test_training_charges_for_time_and_speed_and_keeps_cars_on_their_side():
    twin = selfplay.SelfPlayTwin(step_penalty=0.25, speed_limit_m_per_s=2, must_keep_right=True)
    simulator = selfplay.load("tollgate", num_agents=1, twin=twin).metadata["batched_simulator"]()
    simulator.start(2, 1, lambda *progress: None)
    simulator.reset(rows := np.arange(2), rows + 1, np.ones(2))
    for _ in range(20):
        reward = simulator.step(np.array([[0, 1.0]] * 2))[1][0]
    seat, car = simulator.state.seats[0, 0], simulator.state.agents[0, 8]
    assert seat["speed"] > 4 and reward == approx(seat["progress_m"] - 0.25 - 0.3 * (seat["speed"] - 2), 1e-4)
    car["position"] = complex(car["position"].real, 1.75 + 1.75 * np.sign(car["direction"].real))  # oncoming
    assert simulator.step(np.zeros((2, 2)))[2][0] and simulator.episode_metrics(rows[:1])["off_road"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("create_environment.env_name = 'junction'", "no task of many agents 'junction'"),
        ("suite_selfplay.load.num_agents = 31", "30 agents at most"),
        ("suite_selfplay.load.stranger_share = 0.2", "no strangers to have a share"),
        ("suite_selfplay.load.strangers = 'idm'", "strangers are 'IDM' or a run folder"),
        (f"suite_selfplay.load.strangers = '{SHIPPED}/selfplay_parking'", "observes or acts otherwise"),
        (f"suite_selfplay.load.strangers = '{SHIPPED}/dqn_merge'", "observes or acts otherwise"),
    ],
)
def test_a_wrong_setting_is_refused(line, message):
    with pytest.raises(UserError, match=message):
        load("selfplay_intersection", line)
