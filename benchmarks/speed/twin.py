"""Times the twin beside our MetaDrive, in turn, while IDM drives the dense task from a full cache."""

import argparse
import statistics
import time

import numpy as np

from envs import metadrive
from envs.metadrive.observations import OBSERVATIONS
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.simulator import TwinSimulator
from framework.collect.batched import SimulatorBatch
from framework.core.spaces import Spaces

NUM_ENVIRONMENTS, NUM_SCENARIOS, REPEATS = 1024, 2000, 3


def twin_steps_per_second(name: str, num_threads: int, num_steps: int) -> float:
    """Count simulator steps, each with its observation, and with the resets that fall among them."""
    task = metadrive.load(name, num_scenarios=NUM_SCENARIOS)
    twin = TwinSimulator(task, MetaDriveTwin(), idm_drives=True)
    twin.start(NUM_ENVIRONMENTS, num_threads, lambda *progress: None)
    batch = SimulatorBatch(twin, name, Spaces(task.observation_space, task.action_space), NUM_ENVIRONMENTS)
    seeds, actions = np.arange(NUM_ENVIRONMENTS), np.zeros((NUM_ENVIRONMENTS, 2))
    batch.reset(seeds.tolist())
    batch.step(actions, seeds.tolist())  # compiles
    start = time.perf_counter()
    for step in range(num_steps):
        batch.step(actions, (seeds + step * NUM_ENVIRONMENTS).tolist())
    seconds = time.perf_counter() - start
    batch.close()
    return num_steps * NUM_ENVIRONMENTS / seconds


def metadrive_steps_per_second(name: str, num_scenarios: int = 6) -> float:
    with metadrive.load(name) as env:
        env.reset(seed=0)  # starts the engine
        start, count = time.perf_counter(), 0
        for scenario in range(num_scenarios):
            _, info = env.reset(seed=scenario, options={"driver": "IDM"})
            while "episode_metrics" not in info:
                info, count = env.step(np.zeros(2))[4], count + 1
        return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observation", choices=list(OBSERVATIONS), default="Objects")
    parser.add_argument("--num_steps", type=int, default=800, help="of each environment in the twin")
    args = parser.parse_args()
    name = args.observation
    runs = [
        (metadrive_steps_per_second(name), *(twin_steps_per_second(name, n, args.num_steps) for n in (1, 2)))
        for _ in range(REPEATS)
    ]
    for label, rates in zip(
        ("our MetaDrive", "twin, 1 thread", "twin, 2 threads"), zip(*runs, strict=True), strict=True
    ):
        print(f"{label}: {', '.join(f'{rate:,.0f}' for rate in rates)} steps/s")
    print(f"one thread against our MetaDrive: {statistics.median(one / ours for ours, one, _ in runs):.0f}×")
    print(f"two threads against one: {statistics.median(two / one for _, one, two in runs):.2f}×")


if __name__ == "__main__":
    main()
