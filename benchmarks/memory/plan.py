"""Compares the memory plan with the measured peak of all a run's processes."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.memory.peaks import run_for_peak_bytes
from framework.core.run_files import LOG_FILE
from framework.monitor.metrics_file import read_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf")
    parser.add_argument("--gin_param", action="append", default=[])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--gin_param={each}" for each in args.gin_param]
        command = [sys.executable, "-m", "framework.train", "--conf", args.conf, "--root_dir", folder, *flags]
        peak_bytes = run_for_peak_bytes(command)
        log, last = (Path(folder) / LOG_FILE).read_text(), list(read_metrics(Path(folder)))[-1]
        disk_bytes = sum(path.stat().st_size for path in Path(folder).glob("checkpoints/*"))

    print(*re.findall(r"(?:Memory|Disk): .*", log), sep="\n")
    print(f"measured: a peak of {peak_bytes / 1e9:.2f} GB, and {disk_bytes / 1e9:.2f} GB of checkpoints")
    saves = [float(seconds) for seconds in re.findall(r"Saved iteration \S+ in (\S+) s", log)]
    print(f"{len(saves)} saves took {sum(saves):.1f} s of {last['wall_seconds']:.0f} s")


if __name__ == "__main__":
    main()
