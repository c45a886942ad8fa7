"""Trials as tasks of a Ray cluster that is already running."""

import logging
import math
import signal
import socket
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from framework.core.errors import RunError, UserError
from framework.sweeps.definition import Sweep
from framework.sweeps.launch import Launch
from framework.sweeps.pools import Process, make_budget

try:
    import ray
except ImportError:
    raise UserError("--ray_address needs Ray. In phasedrive's folder, run: pip install '.[ray]'") from None

_CONNECT_SECONDS, _POLL_SECONDS = 5, 0.1


class RayPool:
    def __init__(self, address: str, options: Sweep, num_trials: int, trial_bytes: float) -> None:
        _connect(address)
        total = ray.cluster_resources()
        options = replace(options, cores_per_trial=options.cores_per_trial or 1)
        num_cores, num_gpus = int(total.get("CPU", 0)), int(total.get("GPU", 0))
        self.budget = make_budget(options, num_trials, trial_bytes, num_cores, num_gpus, math.inf)
        needs = {"CPU": self.budget.cores_per_trial, "GPU": self.budget.gpus_per_trial, "memory": trial_bytes}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(all(node.get(name, 0) >= need for name, need in needs.items()) for node in nodes):
            raise UserError(  # Ray would wait for one for ever
                f"no machine of the cluster has a trial's {needs['CPU']} cores, {needs['GPU']:g} GPU and "
                f"{trial_bytes / 1e9:.2f} GB. Lower Sweep.cores_per_trial, or the trial's memory."
            )

    def start(self, launch: Launch, slot: int) -> Process:
        task = ray.remote(_run).options(
            num_cpus=launch.num_cores,
            num_gpus=self.budget.gpus_per_trial,
            memory=int(launch.memory_bytes) or None,
            max_retries=0,  # the sweep counts them, and says so
        )
        return _Task(task.remote(launch, self.budget.gpus_per_trial > 0))


class _Task:
    def __init__(self, reference: Any) -> None:
        self._reference = reference

    def poll(self) -> int | None:
        if not ray.wait([self._reference], timeout=0)[0]:
            return None
        try:
            return ray.get(self._reference)
        except ray.exceptions.TaskCancelledError:
            return 128 + signal.SIGTERM
        except ray.exceptions.RayTaskError as error:
            raise RunError(
                f"a machine of the cluster cannot start a trial: {error.cause}. Each needs phasedrive, and "
                "the sweep's folder and the working folder under the same paths."
            ) from None
        except ray.exceptions.RayError:  # its worker or its machine is gone
            return -signal.SIGKILL

    def terminate(self) -> None:
        ray.cancel(self._reference)  # by force, Ray would kill the trial before it has saved


def _run(launch: Launch, has_gpu: bool) -> int:
    # Ray cancels through this handler, which a cluster started in the background lacks.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = launch.start({} if has_gpu else {"CUDA_VISIBLE_DEVICES": ""})
    try:
        while process.poll() is None:  # a cancellation does not interrupt wait()
            time.sleep(_POLL_SECONDS)
    finally:
        process.terminate()
        process.wait()
    return process.returncode


def _connect(address: str) -> None:
    """Connect to a running cluster. Never start one, nor wait out Ray's retries at a wrong address."""
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.port:
                raise ValueError("it has no port")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"there is no Ray cluster at '{address}': {error}. Start one with 'ray start --head', and give "
            "--ray_address the host:port that it prints."
        ) from None
