"""Time and memory when a job grows tenfold, in each of several directions."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.memory.peaks import run_for_peak_bytes
from framework.monitor.metrics_file import read_metrics

FEW_UPDATES = "TrainerConfig.num_updates_per_train_iter = 2"
# Each has its conf, its settings with {} for the size, and its smaller size.
JOBS = {
    "environments": (
        "ppo_cartpole",
        ["create_environment.num_parallel_environments = {}", "TrainerConfig.num_env_steps = {}000"],
        36,
    ),
    "replay capacity": (
        "dqn_cartpole",
        ["Replay.capacity_transitions = {}", "TrainerConfig.num_env_steps = {}", "Replay.prioritized = True"],
        50_000,
    ),
    "run length": ("ppo_cartpole", ["TrainerConfig.num_env_steps = {}"], 50_000),
    # Fill the cache first, or the first job of each size counts that too.
    "twin": (
        "ppo_metadrive_twin",
        [
            "create_environment.num_parallel_environments = {}",
            "suite_metadrive.load.num_scenarios = {}",
            "TrainerConfig.num_env_steps = {}000",
        ],
        200,
    ),
}


def measure(conf: str, settings: Sequence[str]) -> tuple[float, float]:
    """Train a conf, and return its wall time in seconds and its peak memory in megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            f"--conf=confs/{conf}.gin",
            f"--root_dir={folder}",
            *(f"--gin_param={it}" for it in settings),
        ]
        peak_bytes = run_for_peak_bytes([sys.executable, "-m", "framework.train", *flags])
        return list(read_metrics(Path(folder)))[-1]["wall_seconds"], peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    for name in parser.parse_args().jobs:
        conf, settings, size = JOBS[name]
        # The small job runs on both sides of the large one, as the machine's speed drifts.
        before, (more_seconds, more_megabytes), after = (
            measure(conf, [FEW_UPDATES, *(each.format(size * factor) for each in settings)])
            for factor in (1, 10, 1)
        )
        seconds, megabytes = map(statistics.fmean, zip(before, after, strict=True))
        print(
            f"| {name}, from {size:,} | {seconds:.1f} to {more_seconds:.1f} s: {more_seconds / seconds:.1f}× "
            f"| {megabytes:.0f} to {more_megabytes:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
