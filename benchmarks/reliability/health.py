"""Trains healthy confs, on which no health check should fire, and measures what the checks cost."""

import argparse
import subprocess
import sys
from pathlib import Path

from framework.core.run_files import HEALTH_FILE
from framework.monitor.metrics_file import read_lines, read_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("confs", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--gin_param", action="append", default=[])
    parser.add_argument("--root_dir", type=Path, default=Path("runs/health"), help="finished runs are reused")
    args = parser.parse_args()

    for conf in args.confs:
        for seed in args.seeds:
            root_dir = args.root_dir / f"{conf.stem}-{seed}"
            flags = [f"--gin_param={each}" for each in (*args.gin_param, f"TrainerConfig.random_seed={seed}")]
            command = [sys.executable, "-m", "framework.train", "--conf", conf, "--root_dir", root_dir]
            subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
            metrics = list(read_metrics(root_dir))
            share = sum(line["time/health_seconds"] for line in metrics) / metrics[-1]["wall_seconds"]
            codes = [line["code"] for line in read_lines(root_dir / HEALTH_FILE)]
            print(
                f"{conf.stem} seed {seed}: return {metrics[-1].get('average_return', 0):.1f}, "
                f"checks took {share:.2%}, findings: {', '.join(codes) or 'none'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
