"""Trains a conf, scores it, and keeps what anyone needs to check that in benchmarks/results/<conf name>."""

import argparse
import math
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.tables import write_tables
from framework.monitor.metrics_file import read_iterations, write_metrics

KEPT = ("config.gin", "run.json", "policy.pt")  # as they are
MAX_LINES = 128  # of metrics. A report draws no more points, and the checkout must stay small.


def merge_lines(lines: Sequence[dict[str, float]]) -> list[dict[str, float]]:
    """Merge neighbours down to `MAX_LINES`. Times add up, memory keeps its peak, and else the last counts."""
    size, merged = math.ceil(len(lines) / MAX_LINES), []
    for first in range(0, len(lines), size):
        joined: dict[str, float] = {}
        for line in lines[first : first + size]:
            for key, value in line.items():
                if key.startswith("time/") and key.endswith("_seconds"):
                    value += joined.get(key, 0)
                elif key.startswith("memory/"):
                    value = max(value, joined.get(key, 0))
                joined[key] = value
        merged.append(joined)
    return merged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", type=Path)
    parser.add_argument("--root_dir", type=Path, help="a run of the conf, to publish as it stands")
    parser.add_argument("--num_episodes", type=int, default=100)
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--gin_param", action="append", default=[], help="a binding for the scoring")
    parser.add_argument("--grid", action="append", default=[], help="as evaluate's")
    args = parser.parse_args()
    conf = args.conf
    root_dir, results = args.root_dir, Path(__file__).parents[1] / "results" / conf.stem
    if not root_dir:
        root_dir = Path("runs/publish") / conf.stem
        command = [sys.executable, "-m", "framework.train", "--conf", conf, "--root_dir", root_dir]
        subprocess.run(command, check=True)
    results.mkdir(parents=True, exist_ok=True)
    for name in KEPT:
        shutil.copy(root_dir / name, results)
    write_metrics(results, merge_lines(list(read_iterations(root_dir))))
    flags = ["--root_dir", str(results), f"--num_episodes={args.num_episodes}", "--json"]
    flags += ["--baselines"] * args.baselines + [f"--gin_param={binding}" for binding in args.gin_param]
    flags += [f"--grid={each}" for each in args.grid]
    scorecard = subprocess.check_output([sys.executable, "-m", "framework.evaluate", *flags])
    (results / "scorecard.json").write_bytes(scorecard)
    write_tables()


if __name__ == "__main__":
    main()
