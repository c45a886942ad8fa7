"""One gradient step of the recipe: as it runs, and as one whole minibatch in the default memory layout.

It needs no simulator, and uses CUDA when there is one.
"""

import statistics
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from framework import configurables  # noqa: F401
from framework.config.conf import check_conf
from framework.config.syntax import read_statements
from framework.data.chain import create_data_transformer
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore
from framework.monitor.report import Report
from framework.spaces import Spaces
from framework.training.algorithm import Algorithm, Setup, build_algorithm
from framework.training.allocator import reuse_freed_memory
from framework.training.config import TrainerConfig

STEPS, SEQUENCES, REPEATS = 64, 18, 5
ROWS = STEPS * SEQUENCES
SPACES = Spaces(Dict(bev=Box(0, 255, (5, 84, 84), np.uint8), vel=Box(0, 1, (1,))), Box(-1, 1, (2,)), "CHW")
VARIANTS = {
    "whole, default layout": [
        f"TrainerConfig.micro_batch_size = {ROWS}",
        "ImpalaEncoder.channels_last = False",
    ],
    "as the recipe runs": [],
}


def build(gin_params: list[str], device: torch.device) -> Algorithm:
    one_step = ["TrainerConfig.num_updates_per_train_iter = 1", "PPGAuxOptions.enabled = False"]
    with check_conf(read_statements(Path("confs/ppg_metadrive.gin"), one_step + gin_params)).applied():
        return build_algorithm(
            Setup(TrainerConfig(), SPACES, create_data_transformer(None, SPACES, device), device)
        )


@torch.no_grad()
def make_rollout(algorithm: Algorithm) -> Rollout:
    """Pictures of random blocks, which compress about as well as roads do."""
    random, frames = np.random.default_rng(0), ObservationStore()
    blocks = random.integers(0, 256, (ROWS, 5, 7, 7), np.uint8).repeat(12, axis=2).repeat(12, axis=3)
    rows = frames.append({"bev": blocks, "vel": random.random((ROWS, 1), np.float32)})
    index = torch.from_numpy(rows).view(STEPS, SEQUENCES, 1)
    decisions = [algorithm.explore(algorithm.live_input(frames.read(step))) for step in index]
    extras = {key: torch.stack([each.extras[key] for each in decisions]).cpu() for key in decisions[0].extras}
    action = torch.stack([each.action for each in decisions]).cpu()
    reward, never = torch.randn(STEPS, SEQUENCES), torch.zeros(STEPS, SEQUENCES).bool()
    return Rollout(frames, index, index.roll(-1, 0), action, reward, never, never, extras)


def time_step(algorithm: Algorithm, rollout: Rollout) -> float:
    report = Report()
    torch.manual_seed(0)
    algorithm.update(rollout, 0, report)
    return report.phase_seconds["policy"]


def gradient(algorithm: Algorithm) -> torch.Tensor:
    return torch.cat([each.grad.flatten() for each in algorithm.parameters() if each.grad is not None])


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    reuse_freed_memory()  # as the trainer does; both variants run under it
    torch.manual_seed(0)
    plain, tuned = algorithms = [build(gin_params, device) for gin_params in VARIANTS.values()]
    tuned.load_state_dict(plain.state_dict())
    rollout = make_rollout(plain)

    for algorithm in algorithms:  # from equal weights; it also warms them up
        time_step(algorithm, rollout)
    difference = (gradient(tuned) - gradient(plain)).norm() / gradient(plain).norm()
    seconds = [[time_step(algorithm, rollout) for algorithm in algorithms] for _ in range(REPEATS)]

    print(f"{ROWS} samples on {device}, {torch.get_num_threads()} threads, {REPEATS} alternating repeats")
    for name, algorithm, times in zip(VARIANTS, algorithms, zip(*seconds, strict=True), strict=True):
        rates = sorted(ROWS / each for each in times)
        print(
            f"{name:<22} micro-batch {algorithm.micro_batch_size:>5}: "
            f"{statistics.median(rates):.0f} samples/s ({rates[0]:.0f} to {rates[-1]:.0f})"
        )
    print(f"median ratio {statistics.median(slow / fast for slow, fast in seconds):.2f}×")
    print(f"the gradients differ by {difference:.1e} of their norm")


if __name__ == "__main__":
    main()
