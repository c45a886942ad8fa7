"""Kills one conf's run at seeded moments, and checks that it ends as an unbroken one does."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.reliability.faults import NUM_KILLS, kill_at_random
from benchmarks.reliability.training_process import CONFS, TrainingProcess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", choices=CONFS)
    parser.add_argument("--num_kills", type=int, default=NUM_KILLS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (unbroken := TrainingProcess(args.conf, Path(folder) / "unbroken")).finish()
        sys.exit(not kill_at_random(Path(folder), {args.conf: unbroken.outcome()}, args.num_kills))


if __name__ == "__main__":
    main()
