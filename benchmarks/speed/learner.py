"""One gradient step of the main job: as it runs, and as one whole minibatch in the default memory layout.

It needs no simulator, and uses CUDA when there is one.
"""

import argparse
import contextlib
import functools
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from framework.config.conf import check_conf
from framework.config.syntax import read_statements
from framework.core.devices import tf32
from framework.core.spaces import Spaces
from framework.data.chain import create_data_transformer
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore
from framework.run import configurables  # noqa: F401
from framework.training.algorithm import Algorithm, Setup, build_algorithm
from framework.training.allocator import reuse_freed_memory
from framework.training.config import TrainerConfig
from framework.training.logger import Logger

STEPS, SEQUENCES, REPEATS = 64, 18, 5
ROWS = STEPS * SEQUENCES
SPACES = Spaces(Dict(bev=Box(0, 255, (5, 84, 84), np.uint8), vel=Box(0, 1, (1,))), Box(-1, 1, (2,)), "CHW")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Variant(NamedTuple):
    name: str
    gin_params: tuple[str, ...]
    reuses_memory: bool


WHOLE = (f"TrainerConfig.micro_batch_size = {ROWS}", "ImpalaEncoder.channels_last = False")
VARIANTS = (
    Variant("as the trainer runs", (), reuses_memory=True),
    Variant("whole minibatch, default layout", WHOLE, reuses_memory=False),
    Variant("the same with the trainer's allocator settings", WHOLE, reuses_memory=True),
    Variant("the trainer's in bfloat16", ("ImpalaEncoder.bfloat16 = True",), reuses_memory=True),
)


def build(gin_params: tuple[str, ...]) -> Algorithm:
    one_step = "TrainerConfig.num_updates_per_train_iter = 1", "PPGAuxOptions.enabled = False"
    with check_conf(read_statements(Path("confs/ppg_metadrive.gin"), one_step + gin_params)).applied():
        return build_algorithm(
            Setup(TrainerConfig(), SPACES, create_data_transformer(None, SPACES, DEVICE), DEVICE)
        )


@torch.no_grad()
def make_rollout(algorithm: Algorithm, num_sequences: int = SEQUENCES) -> Rollout:
    """Return a rollout of pictures of random blocks, which compress about as well as roads do."""
    random, frames, num_rows = np.random.default_rng(0), ObservationStore(), STEPS * num_sequences
    blocks = random.integers(0, 256, (num_rows, 5, 7, 7), np.uint8).repeat(12, axis=2).repeat(12, axis=3)
    rows = frames.append({"bev": blocks, "vel": random.random((num_rows, 1), np.float32)})
    index = torch.from_numpy(rows).view(STEPS, num_sequences, 1)
    decisions = [algorithm.explore(algorithm.live_input(frames.read(step))) for step in index]
    extras = {key: torch.stack([each.extras[key] for each in decisions]).cpu() for key in decisions[0].extras}
    action = torch.stack([each.action for each in decisions]).cpu()
    reward, never = torch.randn(STEPS, num_sequences), torch.zeros(STEPS, num_sequences).bool()
    return Rollout(
        frames, index, index.roll(-1, 0), action, reward, never, never, extras, np.zeros(num_sequences, bool)
    )


@functools.cache
def prepare(variant: Variant, num_sequences: int) -> tuple[Algorithm, Rollout]:
    if variant.reuses_memory:
        reuse_freed_memory()
    torch.manual_seed(0)
    algorithm = build(variant.gin_params)
    return algorithm, make_rollout(algorithm, num_sequences)


def take_step(variant: Variant, num_sequences: int = SEQUENCES) -> tuple[float, np.ndarray]:
    """Take one gradient step, and return the samples a second and the flattened gradient."""
    algorithm, rollout = prepare(variant, num_sequences)
    logger = Logger()
    torch.manual_seed(0)
    with tf32(False, DEVICE):  # as in a run
        algorithm.update(rollout, 0, logger)
    gradient = torch.cat([each.grad.flatten() for each in algorithm.parameters() if each.grad is not None])
    return rollout.num_env_steps / logger.phase_seconds["policy"], gradient.cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_sequences", type=int, default=SEQUENCES, choices=range(1, SEQUENCES + 1))
    count = parser.parse_args().num_sequences
    # A process for each variant, because the allocator's settings cannot be taken back.
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {variant: stack.enter_context(ProcessPoolExecutor(1, spawn)) for variant in VARIANTS}
        first, *timed = (
            {
                variant: process.submit(take_step, variant, count).result()
                for variant, process in processes.items()
            }
            for _ in range(1 + REPEATS)
        )

    threads = torch.get_num_threads()
    print(f"{STEPS * count} samples on {DEVICE}, {threads} threads, {REPEATS} alternating repeats")
    ours, *others = VARIANTS
    for variant in VARIANTS:
        rates = sorted(step[variant][0] for step in timed)
        print(f"{variant.name}: {statistics.median(rates):.0f} samples/s ({rates[0]:.0f} to {rates[-1]:.0f})")
    for variant in others:
        ratio = statistics.median(step[ours][0] / step[variant][0] for step in timed)
        # Only the first step starts from equal weights.
        difference = np.linalg.norm(first[ours][1] - first[variant][1]) / np.linalg.norm(first[variant][1])
        print(f"against {variant.name}: {ratio:.2f}×, gradients apart by {difference:.1e} of their norm")


if __name__ == "__main__":
    main()
