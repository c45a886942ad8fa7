"""The memory plan beside the measured peak of all a run's processes."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from framework.monitor.memory import pss_bytes_by_process
from framework.monitor.metrics_file import read_metrics
from framework.monitor.progress import LOG_FILE

SAMPLE_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf")
    parser.add_argument("--gin_param", action="append", default=[])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--gin_param={each}" for each in args.gin_param]
        command = [sys.executable, "-m", "framework.train", "--conf", args.conf, "--root_dir", folder, *flags]
        peak_bytes = 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as trainer:
            while trainer.poll() is None:
                start = time.monotonic()
                peak_bytes = max(peak_bytes, sum(pss_bytes_by_process(trainer).values()))
                time.sleep(max(SAMPLE_SECONDS, 20 * (time.monotonic() - start)))
        if trainer.returncode:
            sys.exit("The trainer failed.")
        log, last = (Path(folder) / LOG_FILE).read_text(), list(read_metrics(Path(folder)))[-1]
        disk_bytes = sum(path.stat().st_size for path in Path(folder).glob("checkpoints/*"))

    print(*re.findall(r"(?:Memory|Disk): .*", log), sep="\n")
    print(f"measured: a peak of {peak_bytes / 1e9:.2f} GB, and {disk_bytes / 1e9:.2f} GB of checkpoints")
    saves = [float(seconds) for seconds in re.findall(r"Saved iteration \S+ in (\S+) s", log)]
    print(f"{len(saves)} saves took {sum(saves):.1f} s of {last['wall_seconds']:.0f} s")


if __name__ == "__main__":
    main()
