"""Kills, stops and starves real training runs, and checks that each has the promised result."""

import argparse
import contextlib
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.reliability.training_process import CONFS, TrainingProcess, wait_until

NUM_KILLS = 100
MAX_SMALL_DISK_BYTES = 1e9


def kill_at_random(folder: Path, expected: dict[str, Any], num_kills: int = NUM_KILLS) -> bool:
    """Kill and resume runs at random. Return whether all match unbroken runs and leave nothing behind."""
    moments, kills, verdicts = random.Random(0), Counter[str](), []
    shared_before, num_survivors = set(Path("/dev/shm").iterdir()), 0
    for number, conf in enumerate(itertools.cycle(expected)):
        training, status = TrainingProcess(conf, folder / f"killed-{number}"), -signal.SIGKILL
        while status == -signal.SIGKILL and kills.total() < num_kills:
            moment = moments.choices(["starting", "training", "saving"], [1, 2, 2])[0]
            trainer = training.start() if moment == "starting" else training.start_training()
            time.sleep(moments.uniform(0, 4 if moment == "starting" else 0.4))
            if moment == "saving":
                wait_until(trainer, training.is_saving)
            children = []
            with contextlib.suppress(psutil.NoSuchProcess):
                children = trainer.children(recursive=True)
                trainer.kill()
            if (status := training.finish(trainer)[0]) == -signal.SIGKILL:
                was_saving = moment != "starting" and training.is_saving()
                kills["saving" if was_saving else moment.replace("saving", "training")] += 1
                num_survivors += sum(map(_survives, children))
        verdicts.append(status in (0, -signal.SIGKILL) and _ends_as(training, expected[conf]))
        if kills.total() >= num_kills:
            break
    num_segments = len(set(Path("/dev/shm").iterdir()) - shared_before)
    print(f"kills: {dict(kills)}; {sum(verdicts)} of {len(verdicts)} runs equal an unbroken one")
    print(f"left behind: {num_survivors} processes, {num_segments} shared-memory segments")
    return all(verdicts) and not num_survivors and not num_segments


def interrupt(training: TrainingProcess, expected: Any, number: signal.Signals) -> bool:
    trainer, start = training.start_training(), time.monotonic()
    trainer.send_signal(number)
    status, _ = training.finish(trainer)
    return status == 128 + number and time.monotonic() - start < 30 and _ends_as(training, expected)


def harm_worker(training: TrainingProcess, expected: Any, number: signal.Signals, message: str) -> bool:
    trainer = training.start_training()
    next(worker for server in trainer.children() for worker in server.children()).send_signal(number)
    status, errors = training.finish(trainer)
    return status == 0 and message in errors and training.outcome() == expected


def raise_in_worker(root_dir: Path, is_lasting: bool) -> bool:
    fragile = (
        "create_environment.env_name = 'benchmarks.reliability.faulty_envs:FragilePendulum-v0'",
        f"suite_gym.load.env_kwargs = {{'share': {1 if is_lasting else 0.03}}}",
        "create_environment.max_failures = 20",
        "TrainerConfig.evaluate = False",
    )
    training = TrainingProcess("ppo_pendulum", root_dir, fragile)
    status, errors = training.finish()
    is_shown = all(part in errors for part in ("at step 70 of the episode with seed", "the pendulum broke"))
    return is_shown and status == is_lasting and any(root_dir.glob("checkpoints/*.pt"))


def cut_off_checkpoint(training: TrainingProcess, expected: Any) -> bool:
    training.finish()
    newest = max(training.checkpoints())
    newest.write_bytes(newest.read_bytes()[:-1000])
    status, errors = training.finish()
    return status == 0 and "is damaged" in errors and training.outcome() == expected


def fill_disk(training: TrainingProcess, expected: Any) -> bool:
    trainer, ballast = training.start_training(), training.root_dir.with_name("ballast")
    saved = {path: path.read_bytes() for path in training.checkpoints()}
    with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    status, errors = training.finish(trainer)
    ballast.unlink()
    is_clear = status == 1 and "No space left on device" in errors and "Traceback" not in errors
    is_unharmed = all(path.read_bytes() == content for path, content in saved.items())
    return is_clear and is_unharmed and _ends_as(training, expected)


def _ends_as(training: TrainingProcess, expected: Any) -> bool:
    return training.finish()[0] == 0 and training.outcome() == expected


def _survives(process: psutil.Process) -> bool:
    for _ in range(100):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
                continue
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "small_disk", type=Path, help="a folder on a disk that may be filled, as a 64 MB tmpfs"
    )
    small_disk = parser.parse_args().small_disk
    if shutil.disk_usage(small_disk).free > MAX_SMALL_DISK_BYTES:
        parser.error(f"{small_disk} has over 1 GB free. Give a folder on a small disk of its own.")

    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory(dir=small_disk) as small:
        folder, expected = Path(name), {}
        for conf in CONFS:
            (unbroken := TrainingProcess(conf, folder / conf)).finish()
            expected[conf] = unbroken.outcome()

        def fresh(parent: Path = folder) -> tuple[TrainingProcess, Any]:
            return TrainingProcess("ppo_pendulum", Path(tempfile.mkdtemp(dir=parent))), expected[
                "ppo_pendulum"
            ]

        faults: dict[str, Callable[[], bool]] = {
            "Ctrl-C": lambda: interrupt(*fresh(), signal.SIGINT),
            "SIGTERM": lambda: interrupt(*fresh(), signal.SIGTERM),
            "a killed worker": lambda: harm_worker(*fresh(), signal.SIGKILL, "was killed by signal 9"),
            "a hung worker": lambda: harm_worker(*fresh(), signal.SIGSTOP, "gave no answer"),
            "a worker that raises now and then": lambda: raise_in_worker(folder / "rarely", is_lasting=False),
            "a worker that keeps raising": lambda: raise_in_worker(folder / "always", is_lasting=True),
            "a cut-off checkpoint": lambda: cut_off_checkpoint(*fresh()),
            "a full disk": lambda: fill_disk(*fresh(Path(small))),
            f"{NUM_KILLS} kills": lambda: kill_at_random(folder, expected),
        }
        verdicts = []
        for fault, holds in faults.items():
            verdicts.append(holds())
            print(f"{fault}: {'as promised' if verdicts[-1] else 'BROKEN'}", flush=True)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
