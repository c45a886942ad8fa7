"""highway-env's compiled stepping beside its own: the speed of both, and how closely the one follows."""

import argparse
import statistics
import time

import numpy as np

from envs import highway
from envs.highway.env import HighwayTask

TASKS = ("highway-v0", "intersection-v0", "roundabout-v0", "merge-v0", "parking-v0", "racetrack-v0")


def drive(env: HighwayTask, seed: int) -> tuple[list[complex], float]:
    """Return the ego's places in an episode of random actions, and the seconds that it took."""
    start = time.process_time()
    env.reset(seed=seed)
    env.action_space.seed(seed)
    places, has_ended = [], False
    while not has_ended:
        has_ended = any(env.step(env.action_space.sample())[2:4])
        places.append(complex(*env.simulator.vehicle.position))
    return places, time.process_time() - start


def compare(name: str, num_episodes: int) -> str:
    envs = [highway.load(name, stock_stepping=each) for each in (True, False)]
    stock, fast = ([drive(env, seed) for seed in range(num_episodes)] for env in envs)
    stock_speed, fast_speed = (
        sum(len(places) for places, _ in episodes) / sum(seconds for _, seconds in episodes)
        for episodes in (stock, fast)
    )
    gaps_m = [
        np.abs(np.subtract(theirs, ours)).max() if len(theirs) == len(ours) else np.inf
        for (theirs, _), (ours, _) in zip(stock, fast, strict=True)
    ]
    return (
        f"{name}: {stock_speed:.1f} and {fast_speed:.0f} steps/s, {fast_speed / stock_speed:.0f}×; "
        f"an episode's largest gap is {statistics.median(gaps_m):.0e} m in the median, "
        f"and {max(gaps_m):.0e} m at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--num_episodes", type=int, default=10)
    args = parser.parse_args()
    for name in args.tasks:
        print(compare(name, args.num_episodes), flush=True)


if __name__ == "__main__":
    main()
