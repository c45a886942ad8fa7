"""Trains a conf, scores it, and keeps what anyone needs to check that in benchmarks/results/<conf name>."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

KEPT = ("config.gin", "run.json", "metrics.jsonl", "policy.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", type=Path)
    parser.add_argument("--gin_param", action="append", default=[], help="a binding for the scoring")
    args = parser.parse_args()
    conf = args.conf
    root_dir, results = Path("runs/publish") / conf.stem, Path(__file__).parents[1] / "results" / conf.stem
    subprocess.run(
        [sys.executable, "-m", "framework.train", "--conf", conf, "--root_dir", root_dir], check=True
    )
    results.mkdir(parents=True, exist_ok=True)
    for name in KEPT:
        shutil.copy(root_dir / name, results)
    flags = ["--root_dir", str(results), "--num_episodes=100", "--baselines", "--json"]
    flags += [f"--gin_param={binding}" for binding in args.gin_param]
    scorecard = subprocess.check_output([sys.executable, "-m", "framework.evaluate", *flags])
    (results / "scorecard.json").write_bytes(scorecard)


if __name__ == "__main__":
    main()
