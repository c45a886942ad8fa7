"""Runs the CUDA tests and the learner benchmark, and then trains the main job in the twin until time is up.

The same command goes on where it stopped. It imports nothing that comes from the kit.
"""

import argparse
import contextlib
import importlib.util
import lzma
import os
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import CONF, KIT, ROOT
from framework.core.cli import add_gin_param, path, run_command
from framework.core.errors import RunError, UserError
from framework.run.signals import StopSignals

INSTALLED = ("torch", "numpy", "numba", "scipy", "tensorboard", "PIL", "pytest", "hypothesis")
TEST_FILES = (
    "tests/framework/run/test_devices.py",
    "tests/framework/data/test_buffers.py",
    "tests/framework/data/test_examples.py",
    "tests/framework/data/test_transformers.py",
    "tests/framework/networks/test_heads.py",
)
_STOPPING_SECONDS = 30  # a trainer that is told to stop saves and exits within it


def describe_machine(is_rehearsal: bool) -> str:
    """Return a line on the GPU and the versions. Raise `UserError` if the check cannot run here."""
    if missing := [name for name in INSTALLED if not importlib.util.find_spec(name)]:
        raise UserError(
            f"this Python lacks {', '.join(missing)}, which the kit does not carry. Install them."
        )
    import torch

    if not (is_rehearsal or torch.cuda.is_available()):
        raise UserError("torch sees no GPU. Check nvidia-smi, or give --rehearse to try all this on the CPU.")
    device = "A rehearsal on the CPU" if is_rehearsal else torch.cuda.get_device_name()
    return f"{device}, {os.cpu_count()} cores, Python {sys.version.split()[0]}, torch {torch.__version__}"


def unpack_kit(folder: Path) -> dict[str, str]:
    """Unpack the kit unless that is done, and return the environment variables that put it to use."""
    if not KIT.exists():
        raise UserError(f"{KIT} is missing. Make it with python -m benchmarks.gpu.pack, and copy it here.")
    if not (mark := folder / f"unpacked-{KIT.stat().st_size}").exists():
        try:
            with tarfile.open(KIT) as archive:
                archive.extractall(folder, filter="data")
        except (tarfile.TarError, lzma.LZMAError, EOFError):
            raise UserError(f"{KIT} is damaged. Copy it again.") from None
        mark.touch()
    return {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder / "packages"), *sys.path[1:]]),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }


def run_until(deadline: float, arguments: Sequence[str], environ: dict[str, str], log: Path) -> int | None:
    """Run Python with its output in `log` and on screen. Return its exit status, or None if time ran out."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return None
    command = [sys.executable, "-u", *arguments]
    # In sessions of their own, so that a signal reaches this process alone, which then stops them in order.
    with StopSignals(), subprocess.Popen(["tee", log], stdin=subprocess.PIPE, start_new_session=True) as tee:
        output = tee.stdin
        step = subprocess.Popen(
            command, cwd=ROOT, env=environ, stdout=output, stderr=output, start_new_session=True
        )
        try:
            return step.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _stop(step)


def _stop(step: subprocess.Popen) -> None:
    """Give a step time to save, and then end all that it has started. Those would hold on to the GPU."""
    step.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        step.wait(_STOPPING_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(step.pid, signal.SIGKILL)
    step.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.0, help="the time limit (default: %(default)s)")
    parser.add_argument("--root_dir", type=path, default=ROOT / "runs/gpu", help="(default: runs/gpu)")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with stand-ins for the GPU")
    add_gin_param(parser)
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes - _STOPPING_SECONDS
    print(machine := describe_machine(args.rehearse), flush=True)
    folder = (args.root_dir / "rehearsal" if args.rehearse else args.root_dir).resolve()
    environ = (
        os.environ | unpack_kit(folder / "kit") | ({"CUDA_VISIBLE_DEVICES": ""} if args.rehearse else {})
    )
    (folder / "machine.txt").write_text(f"{machine}\n")

    checks = {
        "tests": ["-m", "pytest", "-q", "-k", "fake or meta" if args.rehearse else "cuda", *TEST_FILES],
        "learner": ["-m", "benchmarks.speed.learner", *(["--num_sequences=1"] if args.rehearse else [])],
    }
    failed = []
    for name, arguments in checks.items():
        passed = folder / f"{name}.passed"
        if not (passed.exists() and passed.read_text() == machine):
            status = run_until(deadline, arguments, environ, log := folder / f"{name}.log")
            if status == 0:
                passed.write_text(machine)
            else:  # training goes ahead all the same, as time on a GPU is scarce
                failed.append(f"{name} {'ran out of time' if status is None else f'failed: see {log}'}")

    training = ["-m", "framework.train", f"--conf={CONF}", f"--root_dir={folder / CONF.stem}"]
    training += [f"--gin_param={each}" for each in args.gin_param]
    if run_until(deadline, training, environ, log := folder / "training.log"):
        failed.append(f"training failed: see {log}")
    if failed:
        raise RunError(f"{'; '.join(failed)}. The same command tries again, and skips what has passed.")
    print(f"The tests and the benchmark have passed. The same command trains on in {folder / CONF.stem}")


if __name__ == "__main__":
    run_command(main)
