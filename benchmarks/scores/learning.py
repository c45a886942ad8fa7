"""Trains confs under several seeds, and scores each greedy policy on test episodes."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from framework.monitor.metrics_file import read_metrics

SCORES = ("mean_return", "mean_route_completion", "success_rate", "crash_rate", "mean_speed")


def train_and_score(conf: Path, seed: int, root_dir: Path, num_episodes: int) -> dict[str, Any]:
    def run(module: str, *arguments: object) -> bytes:
        return subprocess.check_output(
            [sys.executable, "-m", module, "--root_dir", root_dir, *map(str, arguments)]
        )

    run("framework.train", "--conf", conf, "--gin_param", f"TrainerConfig.random_seed = {seed}")
    metrics = list(read_metrics(root_dir))
    last = metrics[-1]
    scores = json.loads(run("framework.evaluate", "--num_episodes", num_episodes, "--json"))
    return {
        "steps": last["env_steps"],
        "seconds": last["wall_seconds"],
        "peak_gb": max(line["memory/total_gb"] for line in metrics),
        "training_return": last["average_return"],
        **{name: scores[name] for name in SCORES if name in scores},
        "standard_error": statistics.stdev(scores["returns"]) / num_episodes**0.5,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("confs", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--num_episodes", type=int, default=100)
    parser.add_argument(
        "--root_dir", type=Path, default=Path("runs/learning"), help="finished runs there are reused"
    )
    args = parser.parse_args()

    def show(label: str, result: dict[str, Any]) -> None:
        print(f"{label:<24}", ", ".join(f"{name} {value:.6g}" for name, value in result.items()), flush=True)

    for conf in args.confs:
        results = []
        for seed in args.seeds:
            results.append(
                train_and_score(conf, seed, args.root_dir / f"{conf.stem}-{seed}", args.num_episodes)
            )
            show(f"{conf.stem} seed {seed}", results[-1])
        show(
            f"{conf.stem} median",
            {name: statistics.median(each[name] for each in results) for name in results[0]},
        )


if __name__ == "__main__":
    main()
