"""Which suites resume exactly: episodes in flight are rebuilt in new environments, and then driven on."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from framework.collect.collector import Collector, Decision
from framework.collect.environment import Environments
from framework.collect.failures import FailureLimit
from framework.run.experiment import load_experiment

NUM_ENVIRONMENTS, NUM_RESUMES, STEPS_BETWEEN = 4, 5, 60


def count_exact(environments: Environments) -> tuple[int, int]:
    """Return how many resumes were exact, and how many episodes ended on the way."""
    num_exact = num_episodes = 0
    with environments.for_training() as envs:
        unbroken = Collector(envs, 1, 0, [0] * environments.size)
        _drive(unbroken, environments, seed=0)
        for seed in range(1, NUM_RESUMES + 1):
            started, in_flight = unbroken.episodes_started, unbroken.in_flight().state_dict()
            expected = _drive(unbroken, environments, seed)
            with environments.for_training() as new_envs:
                resumed = Collector(new_envs, 1, 0, started, in_flight, FailureLimit())
                num_exact += all(map(torch.equal, expected, _drive(resumed, environments, seed)))
            num_episodes += int(expected[1].sum())
    return num_exact, num_episodes


def _drive(collector: Collector, environments: Environments, seed: int) -> Sequence[torch.Tensor]:
    space = environments.spaces.action
    space.seed(seed)

    def explore(frames: object) -> Decision:
        actions = np.array([space.sample() for _ in range(environments.size)])
        if actions.shape[1:] == (2,):  # a car: fast and nearly straight, so that it meets traffic
            actions = (actions * [0.05, 0.4] + [0, 0.6]).astype(np.float32)
        return Decision(torch.from_numpy(actions))

    rollout, _ = collector.collect(explore, STEPS_BETWEEN)
    return rollout.reward, rollout.ended, *rollout.frames.read(rollout.next_frame_index).values()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("confs", nargs="+", type=Path)
    parser.add_argument("--gin_param", action="append", default=[])
    args = parser.parse_args()
    for conf in args.confs:
        size = f"create_environment.num_parallel_environments = {NUM_ENVIRONMENTS}"
        experiment = load_experiment(conf, [size, *args.gin_param])
        with experiment.conf.applied():
            num_exact, num_episodes = count_exact(experiment.environments)
        print(
            f"{conf.stem} ({experiment.environments.name}): {num_exact} of {NUM_RESUMES} resumes exact, "
            f"over {num_episodes} episode ends",
            flush=True,
        )


if __name__ == "__main__":
    main()
