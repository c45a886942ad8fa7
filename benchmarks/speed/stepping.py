"""The fast MetaDrive beside the stock one: its speed, how closely it follows, and how drivers fare in it."""

import argparse
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from envs import metadrive
from envs.metadrive.drivers import DRIVERS

NEARBY_M = 50


@dataclass(frozen=True)
class Step:
    action: np.ndarray
    ego: complex
    cars: np.ndarray  # the places of all that were there at the start; NaN once one has left
    reward: float
    outcome: str


def drive(
    env: Any, scenario: int, actions: Sequence[np.ndarray] | None = None, driver: str = "IDM"
) -> list[Step]:
    """Drive one scenario with `actions`, or else with the named driver, and return its steps."""
    env.reset(seed=scenario)
    simulator, steps = env.simulator, list[Step]()
    cars, act = list(simulator.engine.traffic_manager.spawned_objects.values()), DRIVERS[driver](simulator)
    while not (steps and steps[-1].outcome) and (actions is None or len(steps) < len(actions)):
        action = np.clip(act(), -1, 1).astype(np.float32) if actions is None else actions[len(steps)]
        _, reward, _, _, info = env.step(action)
        outcome = "".join(name for name, holds in info.get("episode_metrics", {}).items() if holds is True)
        places = np.array([complex(*car.position) if car.navigation else math.nan for car in cars])
        steps.append(Step(action, complex(*simulator.agent.position), places, reward, outcome))
    return steps


def gaps(stock: Sequence[Step], fast: Sequence[Step]) -> tuple[float, float, float]:
    """Return the largest differences in the ego's position, a nearby car's position and the reward."""
    pairs = list(zip(stock, fast, strict=False))
    return (
        max(abs(a.ego - b.ego) for a, b in pairs),
        max(np.nanmax([0, *abs(a.cars - b.cars)[abs(a.cars - a.ego) < NEARBY_M]]) for a, b in pairs),
        max(abs(a.reward - b.reward) for a, b in pairs),
    )


def steps_per_second(env: gymnasium.Env, episodes: Sequence[Sequence[Step]]) -> float:
    with env:
        env.reset(seed=0)  # starts the engine
        start, count = time.perf_counter(), 0
        for scenario, steps in enumerate(episodes):
            env.reset(seed=scenario)
            for step in steps:
                count += 1
                if any(env.step(step.action)[2:4]):
                    break
        seconds = time.perf_counter() - start
    return count / seconds


def compare_speed(num_scenarios: int) -> None:
    from benchmarks.speed.stock import StockBirdEye

    with metadrive.load("BirdEye", stock_stepping=True) as env:
        episodes = [drive(env, scenario) for scenario in range(num_scenarios)]
    variants: dict[str, Callable[[], gymnasium.Env]] = {
        "ours": lambda: metadrive.load("BirdEye"),
        "ours with stock_stepping": lambda: metadrive.load("BirdEye", stock_stepping=True),
        "MetaDrive's own": StockBirdEye,
    }
    repeats = [
        {name: steps_per_second(make(), episodes) for name, make in variants.items()} for _ in range(3)
    ]
    print(f"{sum(map(len, episodes))} steps in {num_scenarios} episodes")
    for name in variants:
        ratio = statistics.median(each["ours"] / each[name] for each in repeats)
        print(
            f"{name}: {', '.join(f'{each[name]:.0f}' for each in repeats)} steps/s; ours is {ratio:.2f}× that"
        )


def compare_outcomes(driver: str, num_scenarios: int) -> None:
    episodes = {}
    for name in ("stock", "fast"):
        with metadrive.load("BirdEye", stock_stepping=name == "stock") as env:
            episodes[name] = [drive(env, scenario, driver=driver) for scenario in range(num_scenarios)]
        outcomes = Counter(steps[-1].outcome for steps in episodes[name])
        mean_return = statistics.fmean(sum(step.reward for step in steps) for steps in episodes[name])
        print(f"{driver}, {name}: return {mean_return:.1f}, {dict(sorted(outcomes.items()))}", flush=True)
    pairs = list(zip(episodes["stock"], episodes["fast"], strict=True))
    print(f"  the same outcome in {sum(a[-1].outcome == b[-1].outcome for a, b in pairs)}")
    for num_steps in (25, 100):
        ego, car, _ = np.percentile([gaps(a[:num_steps], b) for a, b in pairs], [50, 95, 100], axis=0).T
        print(f"  within {num_steps} steps, median, 95th percentile and most: ego {ego} m, a car {car} m")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", *DRIVERS], help="or whose outcomes to compare")
    if (what := parser.parse_args().what) == "speed":
        compare_speed(num_scenarios=10)
    else:
        compare_outcomes(what, num_scenarios=200)


if __name__ == "__main__":
    main()
