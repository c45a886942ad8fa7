"""The memory of a real `dqn_highway_cnn` run, and the size and speed of replays filled with its frames."""

import argparse
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import psutil
import torch

from benchmarks.memory.recording import Playback
from framework.collect.collector import Collector, Decision
from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.data.replay import Replay
from framework.monitor.metrics_file import read_metrics

RUN_STEPS, RUN_CAPACITY, STEPS_PER_LINE = 5000, 2000, 500
CAPACITIES = (5000, 50_000, 500_000)
UNROLL_LENGTH, BATCH_SIZE, REPEATS = 5, 32, 2000


def run_and_record(root_dir: Path) -> None:
    lines = [
        "include 'dqn_highway_cnn.gin'",
        "import benchmarks.memory.recording",
        "create_environment.env_load_fn = @RecordedHighway",
        f"RecordedHighway.folder = {str(root_dir)!r}",
        f"Replay.capacity_transitions = {RUN_CAPACITY}",
        f"TrainerConfig.num_env_steps = {RUN_STEPS}",
    ]
    conf = root_dir / "recorded.gin"
    root_dir.mkdir(parents=True, exist_ok=True)
    conf.write_text("\n".join(lines))
    command = [
        sys.executable,
        "-m",
        "framework.train",
        "--conf",
        str(conf),
        "--root_dir",
        str(root_dir / "run"),
    ]
    # By block of steps: readings of the resident size of the trainer, and of all its children.
    readings: dict[int, list[tuple[int, int]]] = {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as trainer:
        while (steps := _steps_taken(root_dir / "run")) < RUN_STEPS - 100:
            if trainer.poll() is not None:
                sys.exit("The trainer ended early.")
            if steps:
                children = sum(child.memory_info().rss for child in trainer.children(recursive=True))
                readings.setdefault(steps // STEPS_PER_LINE, []).append((trainer.memory_info().rss, children))
            time.sleep(2)
    for block, sizes in readings.items():
        trainer_mb, children_mb = (statistics.median(each) / 1e6 for each in zip(*sizes, strict=True))
        print(f"from {block * STEPS_PER_LINE}: trainer {trainer_mb:.1f} MB, workers {children_mb:.1f} MB")


def _steps_taken(run_dir: Path) -> int:
    metrics = list(read_metrics(run_dir))
    return int(metrics[-1]["env_steps"]) if metrics else 0


def fill(recordings: list[Path], capacity: int) -> Replay:
    """Return a full replay buffer, and print its size. The collector compresses each repeat afresh."""
    size = len(recordings)
    buffers = StepBuffers.allocate(Playback.observation_space, size)
    envs = LocalBatch(map(Playback, recordings).__next__, range(size), buffers)
    if is_traced := capacity <= 50_000:  # tracing is slow
        tracemalloc.start()
    collector, replay = Collector(envs, 1, 0, [0] * size), Replay(size, capacity, prioritized=True)
    while len(replay) < replay.capacity:
        replay.add(collector.collect(lambda _: Decision(torch.zeros(size)), UNROLL_LENGTH)[0])
    traced = f", {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB allocated in all" if is_traced else ""
    tracemalloc.stop()
    print(f"{capacity:,} transitions: {replay.nbytes / 1e6:.1f} MB of frames and columns{traced}", flush=True)
    return replay


def time_sampling(replay: Replay) -> tuple[float, float]:
    """Return the seconds to sample a batch and update its priorities, without and with decoding."""
    start = time.perf_counter()
    sample = replay.sample(BATCH_SIZE, 1, 0)
    replay.update_priorities(sample.slots, torch.rand(BATCH_SIZE))
    drawn = time.perf_counter()
    for batch in (sample.first, sample.last):
        batch.read_frames()
    return drawn - start, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--root_dir", type=Path, default=Path("runs/replay"), help="a recording there is reused"
    )
    root_dir = parser.parse_args().root_dir
    if not root_dir.exists():
        run_and_record(root_dir)
    replays = {capacity: fill(sorted(root_dir.glob("*.recording")), capacity) for capacity in CAPACITIES}
    times = [{capacity: time_sampling(each) for capacity, each in replays.items()} for _ in range(REPEATS)]
    for capacity in CAPACITIES:
        drawn, decoded = (statistics.median(each[capacity][part] for each in times) * 1e3 for part in (0, 1))
        print(f"{capacity:,} transitions: a batch takes {drawn:.3f} ms, and {decoded:.3f} ms with decoding")


if __name__ == "__main__":
    main()
