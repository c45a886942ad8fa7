"""Collection from environments that stall now and then: running ahead, against lock-step."""

import time
from pathlib import Path

import torch

from framework.collect.collector import Collector
from framework.data.rollout import Rollout
from framework.run.experiment import Experiment, load_experiment

NUM_ENVIRONMENTS, UNROLL_LENGTH, NUM_UNROLLS = 36, 64, 5


@torch.no_grad()
def time_unrolls(experiment: Experiment, may_run_ahead: bool) -> tuple[list[float], list[Rollout]]:
    algorithm, seconds, rollouts = experiment.algorithm, [], []
    with experiment.environments.for_training() as envs:
        collector = Collector(envs, 1, 0, [0] * NUM_ENVIRONMENTS, may_run_ahead=may_run_ahead)
        torch.manual_seed(0)
        for _ in range(NUM_UNROLLS):
            start = time.perf_counter()
            rollout, _ = collector.collect(
                lambda it: algorithm.explore(algorithm.live_input(it)), UNROLL_LENGTH
            )
            seconds.append(time.perf_counter() - start)
            rollouts.append(rollout)
    return seconds, rollouts


def main() -> None:
    settings = [
        "create_environment.env_name = 'benchmarks.reliability.faulty_envs:StallingCartPole-v0'",
        f"create_environment.num_parallel_environments = {NUM_ENVIRONMENTS}",
        f"create_environment.num_workers = {NUM_ENVIRONMENTS}",
    ]
    experiment = load_experiment(Path("confs/ppo_cartpole.gin"), settings)
    torch.set_num_threads(experiment.num_threads)
    (in_step, expected), (ahead, rollouts) = (time_unrolls(experiment, each) for each in (False, True))
    for name, seconds in (("in lock-step", in_step), ("running ahead", ahead)):
        print(f"{name}: {', '.join(f'{each:.1f}' for each in seconds)} s")
    is_same = all(
        a.extras["log_prob"].equal(b.extras["log_prob"]) for a, b in zip(rollouts, expected, strict=True)
    )
    print(f"{sum(in_step) / sum(ahead):.2f}× faster, with {'the same' if is_same else 'OTHER'} rollouts")


if __name__ == "__main__":
    main()
