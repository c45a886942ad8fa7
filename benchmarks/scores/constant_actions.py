"""How far constant actions get on the test episodes that score a run of benchmarks/curves.gin."""

import itertools
import statistics
from pathlib import Path

import gymnasium

from envs.metadrive import load
from framework.collect.seeding import evaluation_seeds
from framework.config.conf import check_conf
from framework.config.syntax import read_statements
from framework.run import configurables  # noqa: F401

# Any more steering leaves the road sooner, and without throttle the car stands still.
STEERING = (-1.0, -0.1, -0.03, -0.01, 0.0, 0.01, 0.03, 0.1, 1.0)
THROTTLE = (0.1, 0.4, 1.0)


def route_completion(env: gymnasium.Env, seed: int, action: tuple[float, float]) -> float:
    env.reset(seed=seed, options={"split": "test"})
    while True:
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return info["route_completion"]


def main() -> None:
    with (
        check_conf(read_statements(Path(__file__).parents[1] / "curves.gin")).applied(),
        load("BirdEye") as env,
    ):
        for action in itertools.product(STEERING, THROTTLE):
            mean = statistics.fmean(
                route_completion(env, seed, action) for seed in evaluation_seeds("test", 20)
            )
            print(f"steering {action[0]:>5}, throttle {action[1]}: route completion {mean:.3f}", flush=True)


if __name__ == "__main__":
    main()
