"""Where trials run, and how many at a time."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import psutil

from framework.core import devices, threads
from framework.core.errors import UserError
from framework.run.resources import free_host_bytes
from framework.sweeps.definition import Sweep
from framework.sweeps.launch import Launch


@dataclass(frozen=True)
class Budget:
    num_slots: int  # trials at a time, if memory allows
    memory_bytes: float
    cores_per_trial: int
    gpus_per_trial: float

    def __str__(self) -> str:
        gpus = f" and {self.gpus_per_trial:g} GPU" if self.gpus_per_trial else ""
        cores = f"{self.cores_per_trial} core{'s' * (self.cores_per_trial > 1)}"
        memory = f", within {self.memory_bytes / 1e9:.1f} GB" if math.isfinite(self.memory_bytes) else ""
        return f"up to {self.num_slots:,} at a time, with {cores}{gpus} each{memory}"


class Process(Protocol):
    def poll(self) -> int | None:
        """Return the exit status, negative if the process was lost, or None while it runs."""

    def terminate(self) -> None: ...


class Pool(Protocol):
    budget: Budget

    def start(self, launch: Launch, slot: int) -> Process: ...


def make_budget(
    options: Sweep, num_trials: int, trial_bytes: float, num_cores: int, num_gpus: int, memory_bytes: float
) -> Budget:
    """Divide cores, GPUs and memory among trials. More trials at once come before more cores for each."""
    num_cores = min(num_cores, options.max_cores or num_cores)
    num_gpus = num_gpus if options.max_gpus is None else min(num_gpus, options.max_gpus)
    memory_bytes = min(memory_bytes, (options.max_memory_gb or math.inf) * 1e9)
    gpus_per_trial = min(1, num_gpus) if options.gpus_per_trial is None else options.gpus_per_trial
    if (options.cores_per_trial or 1) > num_cores:
        raise UserError(f"Sweep.cores_per_trial is more than the sweep has. Lower it to {num_cores}.")
    if gpus_per_trial and not num_gpus:
        raise UserError("the sweep has no GPU. Remove Sweep.gpus_per_trial.")
    if trial_bytes > memory_bytes:
        raise UserError(
            f"a trial needs {trial_bytes / 1e9:.2f} GB of memory, and the sweep has {memory_bytes / 1e9:.2f} "
            "GB. Raise Sweep.max_memory_gb if you set it, or lower the trial's environments or buffers."
        )
    by_gpus = num_gpus * math.floor(1 / gpus_per_trial) if gpus_per_trial else num_trials
    num_slots = min(num_trials, by_gpus, num_cores // (options.cores_per_trial or 1))
    by_memory = int(min(num_slots, memory_bytes / max(1, trial_bytes)))
    cores_per_trial = options.cores_per_trial or num_cores // by_memory
    return Budget(min(num_slots, num_cores // cores_per_trial), memory_bytes, cores_per_trial, gpus_per_trial)


class LocalPool:
    """Runs trials on this machine. Each slot has cores of its own, which the trial's workers inherit."""

    def __init__(self, options: Sweep, num_trials: int, trial_bytes: float) -> None:
        # Idle ones first, so that two sweeps on one machine avoid each other.
        busy = {core for core, percent in enumerate(psutil.cpu_percent(0.1, percpu=True)) if percent > 50}
        self._cores = sorted(os.sched_getaffinity(0), key=lambda core: core in busy)[: threads.num_cores()]
        self._gpus = _visible_gpus()[: options.max_gpus]
        self.budget = make_budget(
            options, num_trials, trial_bytes, len(self._cores), len(self._gpus), free_host_bytes()
        )

    def start(self, launch: Launch, slot: int) -> Process:
        gpu = self._gpus[slot % len(self._gpus)] if self.budget.gpus_per_trial else ""
        process = launch.start({"CUDA_VISIBLE_DEVICES": gpu})
        os.sched_setaffinity(process.pid, self._cores[slot * launch.num_cores :][: launch.num_cores])
        return process


def _visible_gpus() -> Sequence[str]:
    count, named = devices.num_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]
