"""Compares the twin with MetaDrive: the car, traffic's decisions, the observations and IDM's outcomes."""

import argparse
import functools
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.fidelity.scenes import as_records, copy_scene
from envs import metadrive
from envs.driving import OUTCOMES
from envs.metadrive.drivers import DRIVERS
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.simulator import TwinSimulator
from envs.sim.idm import choose_lane
from envs.sim.neighbours import fill_columns, new_index, sort_agents
from envs.sim.observations import observe_row
from envs.sim.state import DRIVING, NONE, RULES, SEAT
from envs.sim.stepping import step_worlds
from framework.core.spaces import PLAIN_KEY


def car_errors_m(num_trials: int) -> np.ndarray:
    """Return how far apart the egos are after 2 s of the same random actions, from speeds of up to 14 m/s."""
    random, errors, rules = np.random.default_rng(0), [], np.zeros(1, RULES)[0]
    with metadrive.load("State", map="S", traffic_density=0) as env:
        for trial in range(num_trials):
            env.reset(seed=trial)
            simulator = env.simulator
            for _ in range(random.integers(3, 50)):
                simulator.step([0, 1])
            state = copy_scene(simulator, _mirror_of(env))[0]
            actions = np.stack([random.normal(0, 0.15, 4), random.uniform(-0.5, 1, 4)], 1)
            for action in actions.repeat(5, axis=0).clip(-1, 1):
                simulator.step(action)
                state.seats["outcome"] = DRIVING  # on the road or off it
                step_worlds(state, rules, np.arange(1), action.reshape(1, 1, 2), np.zeros((1, 1, 1), SEAT))
            errors.append(abs(state.agents["position"][0, 0] - complex(*simulator.agent.position)))
    return np.array(errors)


def traffic_agreement(num_scenarios: int, num_steps: int, every: int = 5) -> np.ndarray:
    """Return [decision, (lane, leader)]: whether a car chooses the same from the same scene."""
    agreements = []
    with metadrive.load("State", stock_stepping=True) as env:
        for scenario in range(num_scenarios):
            env.reset(seed=scenario)
            simulator = env.simulator
            drive, chosen = DRIVERS["IDM"](simulator), _watch_drivers(simulator)
            for step in range(num_steps):
                if step % every:
                    simulator.step(drive())
                    continue
                state, vehicles, lanes = copy_scene(simulator, _mirror_of(env))
                its_map, world = as_records(state.atlas.joined), state.worlds.view(np.recarray)[0]
                sort_agents(index := new_index(state.agents.view(np.recarray)))
                fill_columns(index)
                chosen.clear()
                simulator.step(drive())
                for vehicle, (lane, leader) in chosen.items():
                    with np.errstate(over="ignore"):  # the random numbers wrap round on purpose
                        ours = choose_lane(its_map, world, index, vehicles.index(vehicle))
                    agreements.append(
                        (lanes[ours[0]] is lane, (None if ours[1] == NONE else vehicles[ours[1]]) is leader)
                    )
    return np.array(agreements)


def _mirror_of(env: Any) -> Any:
    """Return the mirror of an environment whose simulator was stepped directly."""
    env.mirror.advance()
    return env.mirror


def _watch_drivers(simulator: Any) -> dict[Any, list[Any]]:
    """Return a dict in which each traffic car notes the lane that it steers for, and its leader."""
    chosen: dict[Any, list[Any]] = {}

    def noting(vehicle: Any, place: int, method: Any, choice: Any, *rest: Any) -> Any:
        chosen.setdefault(vehicle, [None, None])[place] = choice
        return method(choice, *rest)

    for vehicle in simulator.engine.traffic_manager.spawned_objects.values():
        driver = simulator.engine.get_policy(vehicle.name)
        driver.steering_control = functools.partial(noting, vehicle, 0, driver.steering_control)
        driver.acceleration = functools.partial(noting, vehicle, 1, driver.acceleration)
    return chosen


def state_errors(num_scenarios: int, num_steps: int) -> np.ndarray:
    """Return how far the twin's 'State' is from MetaDrive's at every tenth step, [step, number]."""
    errors = []
    with metadrive.load("State") as env:
        for scenario in range(num_scenarios):
            env.reset(seed=scenario, options={"driver": "IDM"})
            for step in range(num_steps):
                theirs, _, terminated, _, _ = env.step(np.zeros(2))
                if terminated:
                    break
                if step % 10 == 9:
                    state = copy_scene(env.simulator, env.mirror)[0]
                    errors.append(abs(observe_row(env.observers[0], state, 0)[PLAIN_KEY] - theirs))
    return np.array(errors)


def idm_outcomes_in_metadrive(scenarios: range) -> Counter[str]:
    counts = Counter[str]()
    with metadrive.load("State", action_repeat=100) as env:
        for scenario in scenarios:
            _, info = env.reset(seed=scenario, options={"driver": "IDM"})
            while "episode_metrics" not in info:
                info = env.step(np.zeros(2))[4]
            counts.update(name for name in OUTCOMES if info["episode_metrics"][name])
    return counts


def idm_outcomes_in_twin(num_scenarios: int, num_episodes: int) -> Counter[str]:
    twin = TwinSimulator(
        metadrive.load("Objects", num_scenarios=num_scenarios, action_repeat=100),
        MetaDriveTwin(),
        idm_drives=True,
    )
    twin.start(num_episodes, 2, lambda *progress: None)
    rows = np.arange(num_episodes)
    twin.reset(rows, rows, np.ones(num_episodes))
    while not np.logical_or(*twin.step(np.zeros((num_episodes, 2)))[2:]).all():
        pass
    twin.close()
    return Counter({name: int(twin.episode_metrics(rows)[name].sum()) for name in OUTCOMES})


def compare_car() -> None:
    median, high = np.percentile(car_errors_m(200), [50, 90])
    print(f"the ego after 2 s: {median:.3f} m apart at the median, {high:.3f} m at the 90th percentile")


def compare_traffic() -> None:
    same = traffic_agreement(20, 200)
    lane, leader = same.mean(0)
    print(f"{len(same):,} decisions: lane {lane:.2%}, leader {leader:.2%}, both {same.all(1).mean():.2%}")


def compare_observations() -> None:
    gaps = state_errors(20, 300)
    for part, each in (("ego and route", gaps[:, :19]), ("lidar", gaps[:, 19:])):
        print(f"State, {part}: mean error {each.mean():.5f}, within 0.01 {(each < 0.01).mean():.2%}")


def compare_outcomes() -> None:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        theirs = sum(
            pool.map(idm_outcomes_in_metadrive, [range(0, 200, 2), range(1, 200, 2)]), Counter[str]()
        )
    for name, counts in (("MetaDrive", theirs), ("twin", idm_outcomes_in_twin(200, 2000))):
        print(
            f"IDM in {name}:", ", ".join(f"{each} {counts[each] / counts.total():.1%}" for each in OUTCOMES)
        )


def main() -> None:
    parts = {
        "car": compare_car,
        "traffic": compare_traffic,
        "observations": compare_observations,
        "outcomes": compare_outcomes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()


if __name__ == "__main__":
    main()
