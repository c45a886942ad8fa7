"""The twin is MetaDrive, trains and resumes exactly, and keeps its maps safe."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gin
import numba
import numpy as np
import pytest
from pytest import approx

import framework
from benchmarks.fidelity import twin as fidelity
from benchmarks.fidelity.scenes import as_records
from envs import metadrive
from envs.metadrive.maps import MapSettings
from envs.metadrive.twin import map_cache
from envs.metadrive.twin import simulator as twin_simulator
from envs.metadrive.twin.accidents import close_lane
from envs.metadrive.twin.map_reader import read_map
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.simulator import TwinSimulator
from envs.sim import simulator as sim_simulator
from envs.sim.scenario import LANE
from envs.sim.state import IDM, OBSTACLE
from framework.collect.batched import SimulatorBatch
from framework.collect.environment import Environments
from framework.core.errors import UserError
from framework.core.spaces import Spaces
from framework.run.footprint import measure_footprint
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive, outcome, train

pytestmark = needs_metadrive

SMALL = (
    *BRIEFLY,
    "suite_metadrive.load.num_scenarios = 25",
    "create_environment.num_parallel_environments = 64",
)
RECIPE = MapSettings([4])


def quiet(*progress): ...


def start(size=1, name="Objects", seeds=None, difficulty=1.0, twin=None, **options):
    task = metadrive.load(name, **{"mend_ramps": True, "num_scenarios": 25} | options)
    simulator = TwinSimulator(task, twin or MetaDriveTwin())
    simulator.start(size, 2, quiet)
    rows = np.arange(size)
    return (
        task,
        simulator,
        simulator.reset(rows, rows if seeds is None else np.array(seeds), np.full(size, difficulty)),
    )


def hold(simulator, action):
    """One episode's return and metrics."""
    total, is_over = 0.0, False
    while not is_over:
        _, reward, terminated, truncated = simulator.step(np.array([action]))
        total, is_over = total + reward[0], terminated[0] or truncated[0]
    return total, {name: each[0] for name, each in simulator.episode_metrics(np.arange(1)).items()}


def start_like(env, scenario, **options):
    """A twin whose ego has the lane and the engine of MetaDrive's."""
    ego = env.simulator.agent
    _, simulator, _ = start(20, seeds=scenario + 25 * np.arange(20), traffic_density=0)
    seed = scenario + 25 * abs(simulator.state.agents["position"][:, 0] - complex(*ego.position)).argmin()
    _, simulator, observation = start(seeds=[seed], traffic_density=0, **options)
    simulator.state.agents["engine_force"], simulator.state.agents["brake_impulse"] = (
        ego.config["max_engine_force"],
        ego.config["max_brake_force"],
    )
    return simulator, observation


@gin.configurable
@metadrive.array_term
def speeding(state, limit=0.1):
    return -np.maximum(0.0, state.speed - limit)


@gin.configurable
def reads_the_vehicle(state):
    return state.vehicle.steering


@gin.configurable
@metadrive.array_term
def branches(state):
    return -1.0 if state.speed > 3 else 0.0


@pytest.mark.parametrize(
    ("options", "scenarios"),
    [
        ({"map": 4}, range(3)),
        ({"map": "SCrRXTOyYBU"}, [3]),
        (
            {"map": ["C", 2, "rS"], "config": {"random_lane_width": True, "need_inverse_traffic": True}},
            range(3),
        ),
        (
            {
                "map": "CX",
                "random_lane_num": False,
                "config": {"map_config": {"lane_num": 4, "lane_width": 3}},
            },
            [0],
        ),
    ],
)
def test_maps_routes_and_traffic_counts_are_metadrives(options, scenarios):
    from envs.metadrive.twin.map_generator import generate_map

    with metadrive.load("State", **options) as env:
        for scenario in scenarios:
            env.reset(seed=scenario)
            graph, traffic = (
                env.simulator.current_map.road_network.graph,
                env.simulator.engine.traffic_manager,
            )
            theirs = read_map(graph, [env.simulator.agent.navigation.checkpoints])
            ours = generate_map(env.map_settings, scenario)
            for field in ("pieces", "lanes", "segments"):
                assert getattr(ours, field).tolist() == getattr(theirs, field).tolist()
            assert ours.legs[: len(theirs.legs)].tolist() == theirs.legs.tolist()
            counts = np.minimum(ours.groups["cars_at_full_density"] // 4, ours.groups["num_starts"])
            assert counts.tolist() == [len(it.vehicles) for it in reversed(traffic.block_triggered_vehicles)]


def test_the_twin_draws_from_lists_of_maps_and_scenarios_with_oncoming_traffic():
    options = {"map": ["S", "C"], "config": {"need_inverse_traffic": True, "random_lane_width": True}}
    state = start(4, scenarios=[21, 4, 7], **options)[1].state
    maps = [state.atlas.scenario(each) for each in state.worlds["scenario"]]
    assert [bool(each.pieces["radius_m"].any()) for each in maps] == [True, False, True, True]
    assert len({each.lanes["width_m"][0] for each in maps}) == 3
    cars = state.agents[1, 1 : state.worlds["num_slots"][1]]
    assert set(cars["direction"].real.round()) == {-1, 1}
    with metadrive.load("State", scenarios=[21, 4, 7], **options) as env:
        assert [env.reset(seed=each)[1]["scenario"] for each in (1, 3)] == [4, 21]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scenarios = [5, 2000003]", "2,000,003 is a test scenario"),
        ("scenarios = []", "list of scenarios is empty"),
        ("map = ['S', 'Z']", "'Z' is no map"),
        ("map = []", "is no map"),
        ("config = {'map_config': {'exit_length': 80}}", "cannot follow MetaDrive's option 'exit_length'"),
    ],
)
def test_a_wrong_list_or_option_is_refused(line, message):
    with pytest.raises(UserError, match=f"^--gin_param.*{message}"):
        load("ppo_metadrive_twin", f"suite_metadrive.load.{line}")


def test_drivers_follow_their_ranges():
    def traffic_after_15_s(**ranges):
        _, simulator, _ = start(
            64, map="SSS", num_scenarios=1, traffic_density=0.15, twin=MetaDriveTwin(**ranges)
        )
        agents, num_changes = simulator.state.agents, 0
        for _ in range(150):
            places = agents["lane"] - agents["first_lane"]
            simulator.step(np.array([(0, 0.1)] * 64))
            is_driving = agents["is_present"] & (agents["driver"] == IDM)
            num_changes += (is_driving & (places != agents["lane"] - agents["first_lane"])).sum()
        return agents["speed"][is_driving] * 3.6, num_changes

    usual, slow = traffic_after_15_s()[0], traffic_after_15_s(driver_speeds_km_h=(10, 15))[0]
    assert 29 < usual.max() < 31 and 14 < slow.max() < 15.5 and slow.std() > 0.5
    assert traffic_after_15_s(driver_gap_factors=(0.2, 0.2))[0].mean() > usual.mean() + 0.3
    never, keen = (
        traffic_after_15_s(driver_speeds_km_h=(10, 60), driver_eagerness=(it, it))[1] for it in (0, 4)
    )
    assert never == 0 and keen > 10


def test_each_episode_draws_its_traffic_anew_and_difficulty_thins_it():
    full, half = start(2, seeds=[3, 28])[1].state, start(1, seeds=[3], difficulty=0.5)[1].state
    most = full.atlas.scenario(3).groups["cars_at_full_density"]
    assert full.worlds[["scenario", "num_slots"]].tolist() == [(3, 1 + sum(most // 4))] * 2
    assert half.worlds["num_slots"] == 1 + sum(most // 8)
    assert set(full.agents["position"][0, 1:4]) != set(full.agents["position"][1, 1:4])


def test_extra_observations_are_those_that_each_gives_alone():
    joined = start(name="State", extra_observations=["Objects"])[2]
    np.testing.assert_equal(joined, start()[2] | {"observation": start(name="State")[2]})


def test_the_car_is_within_20_cm_after_2_s():
    assert np.median(fidelity.car_errors_m(12)) < 0.2


def test_traffic_chooses_metadrives_lane_and_leader():
    same = fidelity.traffic_agreement(2, 150)
    assert len(same) > 300 and same.all(1).mean() >= 0.99


def test_the_state_agrees_with_metadrives():
    assert (fidelity.state_errors(3, 150) < 0.01).mean() > 0.995


def test_the_smooth_picture_shows_what_the_plain_one_does():
    def pictures(**settings):
        gin.parse_config([f"BirdEyeObservation.{key} = {value}" for key, value in settings.items()])
        _, simulator, _ = start(8, "BirdEye")
        return [simulator.step(np.array([(0, 0.5)] * 8))[0]["bev"] for _ in range(60)][-1]

    centred, plain, smooth = pictures(), pictures(look_ahead_m=10), pictures(smooth=True)  # 14 pixels
    assert (np.abs(plain[..., 14:, :] - centred[..., :-14, :].astype(int)) > 8).mean() < 0.001
    for channel, least_share in enumerate((0.9, 0.2, 0.8, 0.8, 0.8)):  # a dot spreads over four pixels
        shared = np.minimum(smooth[:, channel], plain[:, channel]).sum()
        assert shared > least_share * smooth[:, channel].sum() > 0


def test_past_traffic_is_as_it_was_seen_then_or_aligned_with_the_present():
    def traffic(**settings):
        gin.parse_config([f"BirdEyeObservation.{key} = {value}" for key, value in settings.items()])
        _, simulator, _ = start(8, "BirdEye", traffic_density=0.3)
        simulator.state.agents["engine_force"][:, 1:] = 0  # only the ego moves
        return [simulator.step(np.array([(0.02, 1)] * 8))[0]["bev"][:, 2:].astype(int) for _ in range(25)]

    pictures = traffic(smooth=True, range_m=80, traffic_steps_apart=3)
    for frame, age in (1, 3), (2, 6):
        assert (pictures[-1][:, frame] == pictures[-1 - age][:, 0]).all()
        assert np.abs(pictures[-1][:, frame] - pictures[-1][:, 0]).max() > 100
    aligned = traffic(align_past=True)[-1]
    assert np.abs(aligned - pictures[-1][:, :1]).max() < 10


@pytest.mark.parametrize(
    ("scenario", "action"), [(0, (0.0, 0.5)), (1, (0.1, 1.0)), (2, (-0.03, 0.4)), (4, (0.0, 0.0))]
)
def test_an_episode_has_the_same_objects_outcome_and_reward_terms(scenario, action):
    task = {
        "horizon": 300,
        "action_repeat": 2,
        "half_steering_speed_m_per_s": 4,
        "extra_reward_terms": [speeding],
    }
    with metadrive.load("Objects", mend_ramps=True, traffic_density=0, **task) as env:
        theirs, info = env.reset(seed=scenario)
        simulator, ours = start_like(env, scenario, **task)
        assert all(ours[key][0] == approx(theirs[key], abs=1e-4) for key in theirs)
        total = 0.0
        while "episode_metrics" not in info:
            _, reward, _, _, info = env.step(np.array(action))
            total += reward
    expected, (our_total, found) = info["episode_metrics"], hold(simulator, action)
    for each, whole in ((expected, total), (found, our_total)):
        assert sum(value for name, value in each.items() if name.startswith("reward_")) == approx(whole)
    for name, value in found.items():
        assert value == (
            expected[name] if value.dtype == bool else approx(expected[name], rel=0.08, abs=0.3)
        ), name


def test_margins_and_penalties_change_training_alone():
    strict = MetaDriveTwin(line_margin_m=0.6, out_of_road_penalty=7)
    (_, plain), (_, kept_away) = (
        hold(start(traffic_density=0, twin=each)[1], (0.02, 0.3)) for each in (None, strict)
    )
    assert (plain["reward_off_road"], kept_away["reward_off_road"]) == (-50, -7)
    assert kept_away["reward_progress"] < plain["reward_progress"] - 1
    assert metadrive.load("Objects", twin=strict).simulator_config["out_of_road_penalty"] == 50


@pytest.mark.parametrize(("margin_m", "gap_m"), [(0.0, 0.0), (0.5, 0.5)])
def test_a_crash_comes_at_the_margin(margin_m, gap_m):
    _, simulator, _ = start(twin=MetaDriveTwin(car_margin_m=margin_m))
    ego, other = simulator.state.agents[0, :2]
    other["position"], other["direction"], other["group"] = ego["position"] + 7, 1, -1  # it never starts
    _, found = hold(simulator, (0, 0.05))
    gap = abs(other["position"] - ego["position"]) - ego["half_length"] - other["half_length"]
    assert gap == approx(gap_m, abs=0.12)
    assert (found["crash"], found["reward_crash"], found["reward_vehicle_crash_cost"]) == (True, -50, -20)


def test_comfort_costs_can_follow_the_difficulty():
    def braking_cost(difficulty):
        _, simulator, _ = start(
            traffic_density=0, difficulty=difficulty, comfort_follows_difficulty=True, horizon=30
        )
        for _ in range(20):
            simulator.step(np.array([[0, 1]]))
        return hold(simulator, (0, -0.3))[1]["reward_harsh_braking_cost"]

    assert braking_cost(0.25) == approx(braking_cost(1) / 4) and braking_cost(1) < -4


@pytest.mark.parametrize("name", ["Objects", "BirdEye"])
def test_a_run_resumes_exactly_on_any_number_of_threads(tmp_path, name, capsys):
    settings = *SMALL, f"create_environment.env_name = '{name}'", "suite_metadrive.load.horizon = 20"
    if name == "BirdEye":
        settings += "PPOAlgorithm.encoding_network_ctor = @MlpEncoder", "BirdEyeObservation.resolution = 16"
    for folder, iterations, threads in (("straight", 4, 2), ("resumed", 2, 1), ("resumed", 4, 2)):
        changes = (
            f"TrainerConfig.num_iterations = {iterations}",
            f"create_environment.num_workers = {threads}",
        )
        train(tmp_path / folder, "ppo_metadrive_twin", *settings, *changes)
    assert outcome(tmp_path / "straight") == outcome(tmp_path / "resumed")
    assert (
        metrics(tmp_path / "resumed")[-1]["num_episodes"] >= 3 * 64
        and "truncated" not in capsys.readouterr().err
    )


@pytest.mark.parametrize("options", [{}, {"action_grid": (5, 3)}])
def test_each_kernel_is_compiled_under_its_label_before_the_first_step(monkeypatch, options):
    events = []
    for module, name in (
        (twin_simulator, "start_episodes"),
        (sim_simulator, "step_worlds"),
        (sim_simulator, "route_completions"),
    ):
        kernel = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *given, name=name, kernel=kernel: (
                events.append((name, *map(numba.typeof, given))) or kernel(*given)
            ),
        )
    task = metadrive.load("Objects", mend_ramps=True, num_scenarios=25, horizon=1, **options)
    simulator = TwinSimulator(task, MetaDriveTwin())
    simulator.start(64, 2, lambda phase, done, total: events.append(phase))
    compiled = events[events.index("compiling the twin") + 1 :]
    events.clear()
    batch = SimulatorBatch(simulator, "twin", Spaces(task.observation_space, task.action_space), 64)
    batch.reset(range(64))
    batch.step(np.array([task.action_space.sample()] * 64), range(64))
    assert len(compiled) == 3 and set(events) == set(compiled)


def test_the_plan_knows_the_size_of_the_twins_pictures_without_metadrive(monkeypatch):
    sampled = measure_footprint(load("ppg_metadrive"))
    monkeypatch.setattr(Environments, "for_evaluation", lambda *arguments: pytest.fail("it ran MetaDrive"))
    declared = measure_footprint(load("ppg_metadrive_twin"))
    assert declared.raw == sampled.raw == 5 * 84 * 84 + 4
    assert sampled.on_disk < declared.on_disk == 30 * 84 + 4


def test_a_grid_trains_without_metadrive_and_is_scored_on_it(tmp_path):
    start()  # fills the cache
    bindings = [*SMALL, "suite_metadrive.load.action_grid = (5, 3)", "suite_metadrive.load.horizon = 10"]
    conf = tmp_path / "grid.gin"
    lines = load("ppo_metadrive_twin").conf.text().splitlines()
    conf.write_text("\n".join(line for line in lines if "StableNormal" not in line))
    script = "import sys, framework; sys.modules |= dict.fromkeys(['metadrive', 'cv2', 'imageio_ffmpeg']); "
    script += f"framework.train_policy('{conf}', '{tmp_path}/run', {bindings})"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    scores = framework.evaluate_policy(
        tmp_path / "run", 1, bindings=["suite_metadrive.load.stock_stepping = True"]
    )
    assert scores["mean_length"] == 5 and "mean_comfort" in scores  # which the twin does not measure


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("reads_the_vehicle", "cannot follow the reward term 'reads_the_vehicle'"),
        ("branches", "'branches' fails on a scene's arrays"),
    ],
)
def test_a_term_that_the_twin_cannot_follow_is_refused_by_name(term, message):
    line = f"suite_metadrive.load.extra_reward_terms = [@{term}]"
    with pytest.raises(UserError, match=message):
        load("ppo_metadrive_twin", line)
    assert (
        load(
            "ppo_metadrive_twin",
            "suite_metadrive.load.extra_reward_terms = [@speeding]",
            "speeding.limit = 9",
        ).inactive
        == []
    )


def test_the_cache_survives_damage_a_kill_and_two_runs_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = MapSettings(["S"])
    assert (
        map_cache.generating_bytes(settings, range(60), 8)
        == 3 * map_cache.generating_bytes(settings, range(60), 1)
        > 0
    )
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: map_cache.load_atlas(settings, range(60), 1, quiet), range(2))
    paths = sorted(tmp_path.rglob("*.npz"))
    assert len(first.bounds) == 60 and len(paths) == 3
    assert map_cache.generating_bytes(settings, range(60), 8) == 0
    assert first.joined.lanes.dtype is LANE  # or each call of the twin would be slow
    content, untouched = paths[0].read_bytes(), paths[2].stat().st_mtime_ns
    paths[0].write_bytes(content[:500] + bytes(200) + content[700:])
    paths[1].rename(paths[1].with_name(f".{paths[1].name}.partial"))  # as a kill leaves it
    shown = []
    mended = map_cache.load_atlas(settings, range(60), 1, lambda *progress: shown.append(progress))
    assert mended.joined.lanes.tolist() == first.joined.lanes.tolist() == second.joined.lanes.tolist()
    assert shown[0] == ("generating maps", 25, 75) and paths[2].stat().st_mtime_ns == untouched


def test_training_scenarios_may_start_anywhere():
    whole, part = start()[1].state.atlas, start(first_scenario=7, num_scenarios=3)[1].state.atlas
    assert [part.scenario(it).pieces.tolist() for it in range(3)] == [
        whole.scenario(it).pieces.tolist() for it in (7, 8, 9)
    ]


def test_a_mix_of_twins_has_metrics_and_costs_for_each_and_resumes_exactly(tmp_path):
    mix = (
        *SMALL,
        "create_environment.env_load_fn = @task_mix",
        "task_mix.tasks = {'brief': @brief/suite_metadrive.load, 'longer': @longer/suite_metadrive.load}",
        "brief/suite_metadrive.load.horizon = 4",
        "longer/suite_metadrive.load.horizon = 20",
    )
    for folder, iterations in (("straight", 2), ("resumed", 1), ("resumed", 2)):
        train(tmp_path / folder, "ppo_metadrive_twin", *mix, f"TrainerConfig.num_iterations = {iterations}")
    assert outcome(tmp_path / "straight") == outcome(tmp_path / "resumed")
    last = metrics(tmp_path / "resumed")[-1]
    assert last["num_episodes"] == 32 * 8 + 32 and last["mean_timeout_in_brief"] == 1
    assert last["mean_cost_in_brief"] == 0 and last["mean_return_in_brief"] < 0.1


def test_leaving_the_road_costs_what_metadrives_option_says():
    _, simulator, _ = start(traffic_density=0, config={"out_of_road_cost": 7})
    assert hold(simulator, (0.3, 0.3))[1]["off_road"] and simulator.costs().tolist() == [7]


@pytest.mark.parametrize("is_on_left", [False, True])
def test_cones_stand_where_metadrives_do(is_on_left):
    options = {"map": "S", "traffic_density": 0, "config": {"accident_prob": 0.02}}
    task, simulator, _ = start(num_scenarios=1, **options)
    state = simulator.state
    scenario, cars = as_records(state.atlas.scenario(0)), state.agents[0].view(np.recarray)
    number, state.worlds["num_slots"] = scenario.roads[scenario.groups[0].first_road].first_lane, 1
    close_lane(scenario, state.worlds.view(np.recarray)[0], cars, number, is_on_left)
    with task:
        task.reset(seed=0)
        lane, manager = task.simulator.agent.navigation.final_road, task.simulator.engine.object_manager
        lane = lane.get_lanes(task.simulator.current_map.road_network)[0]
        manager.prohibit_scene(lane, lane.length - 15, 3.5, is_on_left)
        theirs = [complex(*each.position) for each in manager.spawned_objects.values()]
    assert cars["position"][1:] == pytest.approx(theirs, abs=1e-3)


def test_accidents_are_as_frequent_as_metadrives():
    _, simulator, _ = start(2000, map="S", num_scenarios=1, traffic_density=0, config={"accident_prob": 0.8})
    shares = np.bincount(simulator.state.worlds["num_slots"] - 1)[[0, 1, 2, 12]] / 2000
    assert shares == pytest.approx([0.2, 0.8 * 0.67 / 2, 0.8 * 0.67 / 2, 0.8 * 0.33], abs=0.03)


@pytest.mark.parametrize(("task_ends", "twin_ends"), [(True, False), (False, True), (False, False)])
def test_each_step_through_a_barrier_costs(task_ends, twin_ends):
    config = {"accident_prob": 1, "crash_object_done": task_ends, "crash_object_cost": 3}
    twin, ends = MetaDriveTwin(crashes_end_episodes=twin_ends), task_ends or twin_ends
    for seed in range(100):
        _, simulator, _ = start(
            seeds=[seed], map="S", num_scenarios=1, traffic_density=0, horizon=300, config=config, twin=twin
        )
        ego, barrier = simulator.state.agents[0, :2].copy()
        if (
            barrier["kind"] == OBSTACLE
            and barrier["half_width"] == 1
            and abs((barrier["position"] - ego["position"]).imag) < 0.1
        ):
            break
    costs = []
    while not simulator.state.seats["outcome"][0, 0]:
        simulator.step(np.array([(0, 0.3)]))
        costs += [(simulator.costs()[0], simulator.state.agents[0, 0]["speed"])]
    (cost, speed), *_ = paid = [each for each in costs if each[0]]
    episode = simulator.episode_metrics(np.arange(1))
    assert (
        cost == 3 and episode["crash" if ends else "success"] and episode["reward_crash"] == -50 * len(paid)
    )
    assert len(paid) == (1 if ends else pytest.approx((4.515 + 0.3) / (0.1 * speed), abs=1.5))
    assert simulator.state.agents[0, 1]["position"] == pytest.approx(barrier["position"], abs=1e-6)


def test_the_caches_key_has_every_map_setting_and_an_unwritable_one_costs_only_time(tmp_path, monkeypatch):
    variants = (
        RECIPE,
        RECIPE._replace(maps=[3]),
        RECIPE._replace(random_lane_num=False),
        RECIPE._replace(mend_ramps=False),
    )
    assert len({map_cache.map_files(each, range(1))[0].parent for each in variants}) == 4
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert len(map_cache.load_atlas(RECIPE._replace(maps=["S"]), range(1), 1, quiet).bounds) == 1


def test_a_term_may_read_only_what_metadrive_gives_it_too():
    term = metadrive.array_term(lambda state: state.progress_m)
    with pytest.raises(UserError, match=r"no field 'progress_m'. It has speed, acceleration"):
        start(extra_reward_terms=[term])


def test_a_refusal_for_memory_names_the_maps_where_they_take_it(tmp_path, monkeypatch):
    monkeypatch.setattr("framework.run.resources.free_host_bytes", lambda: 4 * 10**9)
    with pytest.raises(UserError, match=r"lower suite_metadrive\.load\.num_scenarios"):
        train(tmp_path, "ppo_metadrive_twin", "suite_metadrive.load.num_scenarios = 1e5")


def test_a_full_stop_takes_as_far_and_a_gently_held_car_stays_put():
    with metadrive.load("State", mend_ramps=True, traffic_density=0, brake_exponent=3) as env:
        env.reset(seed=1)
        simulator, _ = start_like(env, 1, brake_exponent=3)
        for action in [(0, 1)] * 35 + [(0, -1)] * 10 + [(1, -1)] * 100:
            env.step(np.array(action))
            simulator.step(np.array([action]))
        ego, ours = env.simulator.agent, simulator.state.agents[0, 0]
        assert abs(ours["position"] - complex(*ego.position)) < 0.3 and abs(ego.heading_theta) < 0.01
