"""The fast MetaDrive is still MetaDrive: the same scenario and actions in both."""

import numpy as np
import pytest

from benchmarks.speed.stepping import drive, gaps
from envs import metadrive
from envs.metadrive import fast
from tests.support import needs_metadrive

pytestmark = needs_metadrive


def in_both(work, **options):
    results = []
    for stock_stepping in (True, False):
        with metadrive.load("State", stock_stepping=stock_stepping, **options) as env:
            results.append(work(env, *results))
    return results


def test_a_drive_through_traffic_is_the_same():
    def work(env, stock=(None,) * 4):
        return [drive(env, i, steps and [step.action for step in steps]) for i, steps in enumerate(stock)]

    for stock, ours in zip(*in_both(work, horizon=150), strict=True):
        assert gaps(stock[:24], ours) == (0, 0, 0)  # before any car sleeps
        assert np.less(gaps(stock, ours), (0.01, 0.5, 0.01)).all()
        assert (len(ours), ours[-1].outcome) == (len(stock), stock[-1].outcome)


def test_a_sleeping_car_is_seen_and_is_hit():
    def work(env, *_):
        env.reset(seed=0)
        for _ in range(30):
            env.step(np.float32([0, -1]))
        ego, traffic = env.simulator.agent, env.simulator.engine.traffic_manager
        waiting = traffic.spawned_objects[traffic.block_triggered_vehicles[0].vehicles[0]]
        traffic.block_triggered_vehicles.clear()  # so none ever starts
        start = np.array(waiting.position)
        ego.set_position(start - [9.5, 0])
        ahead = env.step(np.float32([0, 1]))[0][19]  # the first lidar ray
        for step in range(100):
            _, _, terminated, _, info = env.step(np.float32([0, 1]))
            if terminated:
                return step, ahead, info["episode_metrics"]["crash"], *(waiting.position - start)
        return None

    stock, ours = in_both(work, map="SS", traffic_density=0.1)
    assert ours == pytest.approx(stock, abs=0.01) and ours[1] < 0.2 and ours[2]


def test_the_ego_touches_the_same_lines():
    def work(env, *_):
        touched = []
        for scenario, steering in enumerate((0.02, -0.02, -0.005, 0.005, -0.3)):
            env.reset(seed=scenario)
            ego, is_over = env.simulator.agent, False
            while not is_over:
                is_over = any(env.step(np.float32([steering, 0.8]))[2:4])
                touched.append(
                    (ego.on_broken_line, ego.on_white_continuous_line, ego.on_yellow_continuous_line)
                )
        return touched

    stock, ours = in_both(work, map="SC", traffic_density=0)
    assert stock == ours and np.any(ours, axis=0).all()


def test_every_kind_of_block_is_built_the_same():
    def work(env, *_):
        env.reset(seed=3)
        lanes = env.simulator.current_map.road_network.get_all_lanes()
        cars = env.simulator.engine.traffic_manager.spawned_objects.values()
        return [(lane.index, *lane.start, *lane.end) for lane in lanes], [
            (type(car), *car.position, car.config["max_engine_force"], car.navigation.checkpoints)
            for car in cars
        ]

    stock, ours = in_both(work, map="SCrRXTOyYBU")
    assert stock == ours and len(ours[1]) > 20


def test_another_version_of_metadrive_is_not_patched(monkeypatch):
    monkeypatch.setattr(fast, "VERSION", "0.4.2")
    with metadrive.load("State", map="S") as env:
        env.reset(seed=0)
        assert type(env.simulator.engine.traffic_manager).__name__ == "PGTrafficManager"
