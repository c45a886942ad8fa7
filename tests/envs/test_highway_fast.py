"""The compiled stepping beside highway-env's own."""

import copy
import pickle

import gymnasium
import highway_env
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from highway_env.envs.intersection_env import IntersectionEnv
from highway_env.envs.merge_env import MergeEnv
from highway_env.road.lane import StraightLane
from highway_env.road.road import Road, RoadNetwork
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import ControlledVehicle
from highway_env.vehicle.kinematics import Vehicle

from envs import highway
from envs.highway.rewards import LaneChangeCost, SafeDistanceCost
from framework.core.errors import UserError

EVERY_FEATURE = {
    "type": "Kinematics",
    "features": list(Vehicle.create_random(Road(RoadNetwork.straight_road_network())).to_dict()),
    "see_behind": True,
    "observe_intentions": True,
}
GRID = {"type": "OccupancyGrid", "features": ["on_road", *EVERY_FEATURE["features"]]}
ON_EDGES = {
    "type": "OccupancyGrid",
    "grid_size": [[-20, 100], [-8, 8]],
    "grid_step": [0.8, 0.8],
    "features_range": {"x": [-20, 100]},
}
SPARSE = {"initial_vehicle_count": 5}


class PoliteVehicle(IDMVehicle):
    POLITENESS, TIME_WANTED = 0.5, 1.0


class WiderMerge(MergeEnv):
    """It adds a lane after its road is in use, and vehicles of the other kinds."""

    def _make_vehicles(self):
        super()._make_vehicles()
        self.road.network.add_lane("a", "b", StraightLane([0, -4], [230, -4]))
        self.road.vehicles += [
            ControlledVehicle(self.road, [100, -4], speed=20, target_speed=50),
            Vehicle(self.road, [150, 0], speed=15),
        ]


class Truck(IDMVehicle):
    def to_dict(self, *args, **kwargs):
        return super().to_dict(*args, **kwargs) | {"truck": 1}


class Roadworks(MergeEnv):
    """It lowers the limit as it goes, skips frames, and observes a feature of its own."""

    @classmethod
    def default_config(cls):
        grid = {"type": "OccupancyGrid", "features": ["presence", "truck"]}
        return super().default_config() | {"observation": grid, "other_vehicles_type": f"{__name__}.Truck"}

    def step(self, action):
        for lane in self.road.network.lanes_list():
            lane.speed_limit = 20 - self.time
        super().step(action)
        return super().step(action)


class EditedIntersection(IntersectionEnv):
    """It runs the test's `edit` on each new scene."""

    def _reset(self):
        super()._reset()
        type(self).edit(self.road)


class TeleportingMerge(MergeEnv):
    def _simulate(self, action=None):
        self.vehicle.position[0] += 100


for each in (WiderMerge, Roadworks, EditedIntersection, TeleportingMerge):
    gymnasium.register(f"{each.__name__}-v0", each)


def numbers(env, observation, *rest):
    cars = [[*each.position, each.heading, each.speed] for each in env.simulator.road.vehicles]
    return np.r_[gymnasium.spaces.flatten(env.observation_space, observation), np.ravel(cars), *rest]


def flags(env):
    road = env.simulator.road
    names = ("lane_index", "target_lane_index", "route", "crashed", "hit", "is_yielding")
    return [[getattr(each, name, None) or None for name in names] for each in road.vehicles + road.objects]


def compare(name, num_steps, options=None, prepare=lambda simulator: None, first_seed=0, **settings):
    """Drive both steppings with the same random actions, and return the flags of every step."""
    stock, fast = envs = [highway.load(name, stock_stepping=each, **settings) for each in (True, False)]
    seen, has_ended = [], True
    for seed in range(first_seed, first_seed + num_steps):
        if has_ended:
            results = [env.reset(seed=seed, options=options) for env in envs]
            for env in envs:
                prepare(env.simulator)
            stock.action_space.seed(seed)
            results = [(observation, 0, False, False, info) for observation, info in results]
        else:
            action = stock.action_space.sample()
            results = [env.step(action) for env in envs]
        expected, actual = (
            numbers(env, *result[:4], list(result[4].get("episode_metrics", {}).values()))
            for env, result in zip(envs, results, strict=True)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        assert flags(fast) == flags(stock)
        seen += flags(stock)
        has_ended = any(results[0][2:4])
        # The steering of a car that nearly stands amplifies rounding, so each step starts level.
        for theirs, ours in zip(stock.simulator.road.vehicles, fast.simulator.road.vehicles, strict=True):
            ours.position[:], ours.heading, ours.speed = theirs.position, theirs.heading, theirs.speed
    return seen


@pytest.mark.parametrize(
    ("name", "num_steps", "settings"),
    [
        ("highway-v0", 10, {"config": {"vehicles_count": 8, "vehicles_density": 2}}),
        ("highway-fast-v0", 20, {"config": {"other_vehicles_type": f"{__name__}.PoliteVehicle"}}),
        (
            "highway-fast-v0",
            8,
            {"mask_actions": True, "reward_terms": [SafeDistanceCost(), LaneChangeCost()]},
        ),
        ("intersection-v2", 10, {"observation": EVERY_FEATURE | {"absolute": False}}),
        ("intersection-v0", 3, {"action": {"type": "ContinuousAction"}, "config": SPARSE}),
        ("roundabout-v0", 25, {"observation": {"type": "Kinematics", "order": "shuffled"}}),
        ("roundabout-generic-v1", 15, {}),
        ("merge-v1", 30, {"observation": {"type": "Kinematics", "features": ["x", "cos_d"], "clip": False}}),
        (f"{__name__}:WiderMerge-v0", 15, {}),
        ("racetrack-v0", 20, {"observation": EVERY_FEATURE, "config": {"other_vehicles": 5}}),
        ("racetrack-v0", 20, {"observation": GRID, "config": {"other_vehicles": 20}}),
        ("intersection-v0", 4, {"observation": GRID | {"grid_step": [8, 11], "clip": False}}),
        ("highway-fast-v0", 3, {"observation": ON_EDGES}),
        (f"{__name__}:Roadworks-v0", 8, {}),
        ("two-way-v0", 10, {}),
        ("u-turn-v0", 12, {}),
        ("exit-v0", 8, {}),
        ("parking-ActionRepeat-v0", 30, {}),
        ("parking-parked-v0", 15, {}),
    ],
)
def test_it_steps_as_highway_env_does(name, num_steps, settings):
    compare(name, num_steps, **settings)


def test_cars_give_way_and_crash_alike():
    heedless = {"type": "DiscreteMetaAction", "target_speeds": [8, 9]}
    seen = compare("intersection-v0", 14, first_seed=12, action=heedless)
    *_, crashed, _, is_yielding = zip(*seen, strict=True)
    assert any(crashed) and any(is_yielding)


def test_idm_changes_lanes_alike_in_the_egos_seat():
    seen = compare("highway-fast-v0", 15, {"driver": "IDM"})
    assert any(lane != target for lane, target, *_ in seen)


def test_traffic_does_not_take_a_steered_car_for_one_that_changes_lanes():
    def drift_ahead_of_a_lane_change(simulator):
        ego, road = simulator.vehicle, simulator.road
        ego.position[:], ego.heading, ego.speed = (130, 5.5), 0.2, 20
        ego.on_state_update()
        road.vehicles[:] = ego, IDMVehicle(road, [100, 0], speed=20, target_lane_index=("0", "1", 1))

    action = {"type": "ContinuousAction", "lateral": False}
    *_, (_, target_lane, *_) = compare("highway-v0", 2, prepare=drift_ahead_of_a_lane_change, action=action)
    assert target_lane == ("0", "1", 1)


def test_highway_envs_own_step_can_go_on_from_a_car_that_gives_way():
    env = highway.load("intersection-v0", stock_stepping=False)
    env.reset(seed=12)
    while not any(getattr(car, "is_yielding", False) for car in env.simulator.road.vehicles):
        assert not any(env.step(1)[2:4])
    road = copy.deepcopy(env.simulator.road)
    for _ in range(8):  # in which the rules apply once
        road.step(1 / 15)
    assert road.steps == env.simulator.road.steps + 8


def test_a_car_hits_its_bay_and_a_wall_alike():
    def aim_at_the_bay(simulator):
        car = simulator.vehicle
        car.position[:], car.heading, car.speed = car.goal.position * (1, 0.9), car.goal.heading, 25

    *_, crashed, hit, _ = zip(*compare("parking-v0", 8, prepare=aim_at_the_bay), strict=True)
    assert any(crashed) and any(hit)


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
@pytest.mark.parametrize("name", ["intersection-v0", "parking-v0"])
def test_it_passes_the_checker(name):
    check_env(highway.load(name, stock_stepping=False), skip_render_check=True, skip_close_check=True)


def test_a_video_has_every_tick():
    env = highway.load("merge-v0", stock_stepping=False, render_mode="rgb_array_list")
    env.reset(seed=0)
    env.render()
    env.step(1)
    assert len(env.render()) == env.metadata["render_fps"] == 15


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("intersection-v1", {}, "the class BicycleVehicle .the action's option dynamical"),
        (
            "intersection-v0",
            {"other_vehicles_type": "highway_env.vehicle.behavior.LinearVehicle"},
            "class LinearVehicle",
        ),
        ("parking-parked-v0", {"action": {"dynamical": True}}, "BicycleVehicle"),
        ("merge-v0", {"other_vehicles_type": "highway_env.vehicle.behavior.LinearVehicle"}, "LinearVehicle"),
        ("merge-v0", {"show_trajectories": True}, "show_trajectories"),
        (f"{__name__}:TeleportingMerge-v0", {}, "a _simulate of its own"),
    ],
)
def test_what_it_cannot_follow_is_refused_at_once(name, config, cause):
    with pytest.raises(UserError, match=f"{cause}.*Set suite_highway.load.stock_stepping = True"):
        highway.load(name, config=config, stock_stepping=False)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda road: setattr(road, "YIELD_DURATION", 2), "YIELD_DURATION"),
        (lambda road: setattr(road.vehicles[0], "prediction_type", "zero_steering"), "prediction_type"),
        (lambda road: setattr(road.vehicles[0], "acceleration", print), "a method of its own"),
        (lambda road: setattr(road.vehicles[0], "target_lane_index", ("o0", "ir0", -1)), "KeyError"),
    ],
)
def test_so_is_a_scene_that_was_edited_beyond_it(monkeypatch, edit, cause):
    monkeypatch.setattr(EditedIntersection, "edit", edit, raising=False)
    with pytest.raises(UserError, match=f"{cause}.*Set suite_highway.load.stock_stepping = True"):
        highway.load(f"{__name__}:EditedIntersection-v0", config=SPARSE, stock_stepping=False)


def test_another_version_of_highway_env_gets_a_warning(monkeypatch):
    assert "warnings" not in highway.load("merge-v0", stock_stepping=False).metadata
    monkeypatch.setattr(highway_env, "__version__", "1.13.0")
    assert "1.13.0" in highway.load("merge-v0", stock_stepping=False).metadata["warnings"][0]


@pytest.mark.parametrize("name", ["intersection-v0", "racetrack-v0"])
def test_a_compiled_task_goes_on_alike_after_pickling(name):
    env = highway.load(name, stock_stepping=False)
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    copy = pickle.loads(pickle.dumps(env))
    assert type(copy.simulator) is type(env.simulator)
    assert np.array_equal(copy.step(action)[0], env.step(action)[0])
