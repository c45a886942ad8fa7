"""Write report.html and report.csv for a run, a sweep or any folder of runs, even while they train."""

import argparse

from framework.core.cli import path, run_command
from framework.run.signals import StopSignals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.report", description=__doc__)
    parser.add_argument(
        "--root_dir", required=True, type=path, help="a run folder, or a folder with runs at any depth"
    )
    args = parser.parse_args()

    from framework.reports.writing import write_report

    with StopSignals():
        print(write_report(args.root_dir))


if __name__ == "__main__":
    run_command(main)
