"""The peak memory of a command."""

import subprocess
import sys
import time
from collections.abc import Sequence

import psutil

from framework.monitor.memory import pss_bytes_by_process

_SAMPLE_SECONDS, _REST_FACTOR = 0.2, 50


def run_for_peak_bytes(command: Sequence[str]) -> int:
    """Run a command, and return the peak proportional set size of all its processes together."""
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            start = time.thread_time()
            peak_bytes = max(peak_bytes, sum(pss_bytes_by_process(process).values()))
            time.sleep(max(_SAMPLE_SECONDS, _REST_FACTOR * (time.thread_time() - start)))
    if process.returncode:
        sys.exit(f"{command} failed.")
    return peak_bytes
