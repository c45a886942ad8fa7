"""Times phasedrive and Stable-Baselines3 in turn, with the same cores, network, batches and epochs."""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.memory.peaks import run_for_peak_bytes
from benchmarks.tables import write_tables
from framework.monitor.metrics_file import read_metrics

# The mean return of the last 10 training episodes that counts as having learnt the task.
TARGETS = {"cartpole_ppo": 475, "cartpole_dqn": 200, "pendulum_sac": -200, "birdeye_ppo": None}
TRAINERS = ("phasedrive", "Stable-Baselines3")


def measure(case: str, trainer: str, seed: int, gin_params: Sequence[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        conf = Path(__file__).with_name(f"{case}.gin")
        settings = (f"--gin_param={each}" for each in (f"TrainerConfig.random_seed={seed}", *gin_params))
        ours = ["framework.train", f"--conf={conf}", f"--root_dir={folder}", *settings]
        theirs = ["benchmarks.peer.sb3", case, folder, str(seed)]
        peak_bytes = run_for_peak_bytes([sys.executable, "-m", *(ours if trainer == TRAINERS[0] else theirs)])
        first, *_, last = lines = list(read_metrics(Path(folder)))
    target = TARGETS[case]
    reached = (
        line["wall_seconds"] for line in lines if target and line.get("average_return", -math.inf) >= target
    )
    # The first iteration also starts the environments and warms torch up.
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "wall_seconds"))
    return {
        "case": case,
        "trainer": trainer,
        "seed": seed,
        "steps_per_second": steps / seconds,
        "peak_gb": peak_bytes / 1e9,
        "seconds_to_target": next(reached, None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peer", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--gin_param", action="append", default=[], help="a setting for phasedrive")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/peer.json"))
    args = parser.parse_args()

    # Cases that do not run now keep their figures.
    earlier = json.loads(args.output.read_text()) if args.output.exists() else []
    runs = [run for run in earlier if run["case"] not in args.cases]
    for case in args.cases:
        for seed in args.seeds:
            for trainer in TRAINERS:
                runs.append(measure(case, trainer, seed, args.gin_param))
                print(json.dumps(runs[-1]), flush=True)
    args.output.parent.mkdir(exist_ok=True)
    args.output.write_text(json.dumps(runs, indent=1) + "\n")
    write_tables()


if __name__ == "__main__":
    main()
