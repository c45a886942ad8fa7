"""Times `python -m framework.report` on many runs as long as the main job's, made from one short real run."""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from framework.core.run_files import METRICS_FILE
from framework.monitor.metrics_file import read_metrics

_EVAL_INTERVAL = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_runs", type=int, default=200)
    parser.add_argument("--num_seeds", type=int, default=4, help="of each setting")
    parser.add_argument("--num_iterations", type=int, default=4000)
    parser.add_argument("--num_keys", type=int, default=60, help="in each line of metrics")
    parser.add_argument("--root_dir", type=Path, help="where to keep the runs, which are then reused")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root_dir = args.root_dir or Path(scratch) / "runs"
        if not root_dir.exists():
            real = Path(scratch) / "real"
            brief = "--gin_param=TrainerConfig.num_iterations=2", "--gin_param=TrainerConfig.evaluate=True"
            _command("train", "--conf=confs/ppo_cartpole.gin", f"--root_dir={real}", *brief)
            for index in range(args.num_runs):
                setting, seed = divmod(index, args.num_seeds)
                folder = root_dir / f"setting={setting},seed={seed}"
                _copy_settings(real, folder, round(0.5 + setting / 1000, 3), seed, args.num_iterations)
                _stretch_metrics(real, folder, setting, index, args.num_iterations, args.num_keys)

        start = time.perf_counter()
        _command("report", f"--root_dir={root_dir}")
        seconds = time.perf_counter() - start
        sizes = [path.stat().st_size for path in root_dir.glob(f"*/{METRICS_FILE}")]
        print(
            f"{len(sizes)} runs with {sum(sizes) / 1e9:.2f} GB of metrics: {seconds:.1f} s, "
            f"for a page of {(root_dir / 'report.html').stat().st_size / 1e6:.1f} MB"
        )


def _command(module: str, *flags: str) -> None:
    subprocess.run(
        [sys.executable, "-m", f"framework.{module}", *flags], check=True, stdout=subprocess.DEVNULL
    )


def _copy_settings(real: Path, folder: Path, td_lambda: float, seed: int, num_iterations: int) -> None:
    folder.mkdir(parents=True)
    record = json.loads((real / "run.json").read_text())
    record |= {"random_seed": seed, "last_iteration": num_iterations}
    record["learning_settings"]["PPOLoss.td_lambda"] = str(td_lambda)
    (folder / "run.json").write_text(json.dumps(record))
    conf = re.sub(r"(?<=td_lambda = ).*", str(td_lambda), (real / "config.gin").read_text())
    (folder / "config.gin").write_text(conf)


def _stretch_metrics(
    real: Path, folder: Path, setting: int, index: int, num_iterations: int, num_keys: int
) -> None:
    """Write a long metrics file from the real run's last line, with noise and a return that rises."""
    *_, last = read_metrics(real)
    evaluation = {key: last.pop(key) for key in list(last) if key.startswith("eval_")}
    del last["time/evaluate_seconds"]
    last |= {f"health/padding_reading_{number}": 1.0 for number in range(num_keys - len(last))}
    rng = np.random.default_rng(index)
    values = np.array(list(last.values())) * rng.uniform(0.8, 1.2, (num_iterations, len(last)))
    ceiling = np.random.default_rng(setting).uniform(100, 450) * rng.uniform(0.9, 1.1)
    seconds_each = sum(value for key, value in last.items() if re.fullmatch("time/.*_seconds", key))
    wall_seconds = np.cumsum(seconds_each * rng.uniform(1, 1.1, num_iterations))
    with (folder / METRICS_FILE).open("w") as file:
        for iteration, row, seconds in zip(itertools.count(1), values.tolist(), wall_seconds):
            line = dict(zip(last, row, strict=True))
            line |= {"iteration": iteration, "env_steps": 500 * iteration, "wall_seconds": seconds}
            line["average_return"] *= (
                ceiling * np.tanh(3 * iteration / num_iterations) / last["average_return"]
            )
            if iteration % _EVAL_INTERVAL == 0:
                line |= evaluation | {"eval_average_return": line["average_return"]}
            file.write(json.dumps(line) + "\n")


if __name__ == "__main__":
    main()
