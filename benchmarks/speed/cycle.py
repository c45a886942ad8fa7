"""The time and memory of one cycle of the main job: 16 iterations and the auxiliary phase."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from framework.core.run_files import LOG_FILE
from framework.monitor.memory import pss_bytes_by_process
from framework.monitor.metrics_file import read_metrics

ITERATIONS = 16
SAMPLE_SECONDS = 3


def main() -> None:
    peak_bytes, worker_bytes = 0, {}  # the workers' sizes after each iteration
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "framework.train", "--conf", "confs/ppg_metadrive.gin", "--root_dir", folder]
        with psutil.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as trainer:
            metrics: list[dict[str, float]] = []
            while len(metrics) < ITERATIONS:
                time.sleep(SAMPLE_SECONDS)
                if trainer.poll() is not None:
                    sys.exit("The trainer ended early.")
                metrics, sizes = list(read_metrics(Path(folder))), pss_bytes_by_process(trainer)
                peak_bytes = max(peak_bytes, sum(sizes.values()))
                # Workers are the forkserver's children.
                workers = [worker for child in trainer.children() for worker in child.children()]
                worker_bytes[len(metrics)] = [sizes.get(worker.pid, 0) for worker in workers]
            trainer.terminate()
        log = (Path(folder) / LOG_FILE).read_text()

    cycle = metrics[:ITERATIONS]
    print(*re.findall(r"Memory: .*|Saved iteration .*", log), sep="\n")
    print(f"peak memory of all processes: {peak_bytes / 1e9:.2f} GB of proportional set size")
    for iteration in (1, 4, 8, 12, 16):
        sizes_mb = [size / 1e6 for size in worker_bytes[iteration]]
        print(
            f"after iteration {iteration:>2}, {cycle[iteration - 1]['num_episodes']:>3} episodes: "
            f"{len(sizes_mb)} workers of {statistics.fmean(sizes_mb):.1f} MB (largest {max(sizes_mb):.1f})"
        )
    print(f"auxiliary buffer when full: {cycle[-1]['memory/aux_buffer_gb'] * 1e3:.0f} MB")
    for phase in ("collect", "policy", "aux_reference", "aux"):
        print(f"{phase:<14}{sum(line.get(f'time/{phase}_seconds', 0) for line in cycle):>6.0f} s")
    print(f"{'whole cycle':<14}{cycle[-1]['wall_seconds']:>6.0f} s, with the start of the workers")


if __name__ == "__main__":
    main()
