"""Splits the time of the twin's recipe among the twin, the network's passes and everything else."""

import contextlib
import tempfile
import time
from collections import defaultdict
from typing import Any
from unittest import mock

import framework
from algorithms.ppo import PPOAlgorithm
from envs.metadrive.twin.simulator import TwinSimulator
from framework.monitor.monitor import Monitor
from framework.training.learner import Learner

FIRST_ITERATION, LAST_ITERATION = 31, 60  # by when the episodes are at all stages
PARTS: dict[str, list[tuple[type, str]]] = {
    "the twin": [(TwinSimulator, "step"), (TwinSimulator, "reset"), (TwinSimulator, "episode_metrics")],
    "acting": [(PPOAlgorithm, "explore")],
    "learning": [(Learner, "step"), (Learner, "predict")],
    "reading": [(PPOAlgorithm, "stored_input")],  # within learning, but no pass of the network
}


def main() -> None:
    seconds, starts = defaultdict[str, float](float), {}

    def timed(part: str, method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            start, result = time.perf_counter(), method(*arguments, **options)
            seconds[part] += time.perf_counter() - start
            return result

        return call

    def begin_iteration(monitor: Monitor, iteration: int, begin: Any = Monitor.begin_iteration) -> Any:
        starts[iteration] = time.perf_counter(), dict(seconds)
        return begin(monitor, iteration)

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Monitor, "begin_iteration", begin_iteration))
        for part, methods in PARTS.items():
            for owner, name in methods:
                stack.enter_context(mock.patch.object(owner, name, timed(part, getattr(owner, name))))
        brief = [f"TrainerConfig.num_iterations = {LAST_ITERATION}", "TrainerConfig.num_checkpoints = 1"]
        framework.train_policy(
            "confs/ppo_metadrive_twin.gin", folder, [*brief, "create_environment.difficulty = None"]
        )

    (start, before), (end, after) = starts[FIRST_ITERATION], starts[LAST_ITERATION]
    shares = {part: (after[part] - before[part]) / (end - start) for part in PARTS}
    shares["learning"] -= shares.pop("reading")
    shares["everything else"] = 1 - sum(shares.values())
    print(", ".join(f"{part} {share:.1%}" for part, share in shares.items()))


if __name__ == "__main__":
    main()
