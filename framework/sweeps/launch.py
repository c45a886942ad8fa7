"""The process of one trial."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock

from framework.core.cli import run_command
from framework.core.imports import allowing_imports

_PR_SET_PDEATHSIG = 1
_HANDOVER_SECONDS = 40  # a trainer whose sweep was killed saves and leaves within 30


@dataclass(frozen=True)
class Launch:
    """What a machine needs to know to run a trial."""

    conf_file: Path
    root_dir: Path
    pause_iteration: int
    working_dir: Path  # where the user's own modules lie
    num_cores: int
    memory_bytes: float

    @property
    def error_file(self) -> Path:
        return self.conf_file.with_suffix(".err")

    def start(self, environ: Mapping[str, str]) -> subprocess.Popen:
        """Start the trial in its own session, so that it gets signals from the sweep, not the terminal."""
        arguments = (self.conf_file, self.root_dir, self.pause_iteration, os.getpid())
        with self.error_file.open("w") as errors:
            return subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, arguments)],
                cwd=self.working_dir,
                env={**os.environ, "OMP_NUM_THREADS": str(self.num_cores), **environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )


def main() -> None:
    conf_file, root_dir = map(Path, sys.argv[1:3])
    pause_iteration, parent = map(int, sys.argv[3:])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        return

    from framework.core.run_files import LOCK_FILE
    from framework.run.experiment import load_experiment
    from framework.run.trainer import train

    with contextlib.suppress(filelock.Timeout), filelock.FileLock(root_dir / LOCK_FILE, _HANDOVER_SECONDS):
        pass
    with allowing_imports(True):  # the sweep has opened the trial's teacher and initial policy
        train(load_experiment(conf_file), root_dir, pause_iteration)


if __name__ == "__main__":
    run_command(main)
