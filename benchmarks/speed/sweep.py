"""Times a sweep of two CartPole trials, side by side and one after the other, start-up included."""

import statistics
import subprocess
import sys
import tempfile
import time

REPEATS = 3
ONE_AT_A_TIME = "Sweep.cores_per_trial = 2"


def time_sweep(*gin_params: str) -> float:
    two_trials = "Sweep.grid = {'GAMMA': [0.98, 0.99]}", "Sweep.seeds = 1", "Sweep.max_cores = 2"
    flags = [f"--gin_param={each}" for each in (*two_trials, *gin_params)]
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "framework.sweep", "--conf=confs/sweep_cartpole.gin", f"--root_dir={folder}", *flags]
        start = time.monotonic()
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - start


def main() -> None:
    ratios = []
    for _ in range(REPEATS):
        in_turn, side_by_side = time_sweep(ONE_AT_A_TIME), time_sweep()
        ratios.append(in_turn / side_by_side)
        print(f"in turn {in_turn:.1f} s, side by side {side_by_side:.1f} s: {ratios[-1]:.2f}×", flush=True)
    print(f"median: {statistics.median(ratios):.2f}×")


if __name__ == "__main__":
    main()
