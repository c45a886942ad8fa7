"""A batch of environments in worker processes."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import gin
import gymnasium
import numpy as np

from framework.collect.episode import Episode
from framework.collect.shared import SharedBuffers
from framework.collect.worker import serve
from framework.config.syntax import Import, parse
from framework.errors import RunError

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_WORKER_ENVIRON = dict.fromkeys(_THREAD_COUNTS, "1") | {"CUDA_VISIBLE_DEVICES": ""}
_CLOSE_SECONDS = 3.0
_MIN_START_SECONDS = 120.0


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    connection: Connection
    rows: range

    def __str__(self) -> str:
        first, last = self.rows[0], self.rows[-1]
        return (
            f"the worker of environment {first}"
            if first == last
            else f"the worker of environments {first} to {last}"
        )


class WorkerBatch:
    """Shares `size` environments out among processes, which see gin as it is now."""

    def __init__(
        self,
        make_env: Callable[[], gymnasium.Env],
        observation_space: gymnasium.Space,
        size: int,
        num_workers: int,
        preload_modules: Sequence[str],
        timeout_seconds: float,
    ) -> None:
        shared = SharedBuffers(observation_space, size)
        self.buffers = shared.view()
        self._timeout_seconds = timeout_seconds
        self._workers: list[_Worker] = []

        # No conf has to import the framework's own configurables, but a worker must know them to read it.
        gin_text = f"import framework.configurables\n{gin.config_str()}"
        imports = [each.module for each in parse(gin_text, "gin") if isinstance(each, Import)]
        _start_forkserver([serve.__module__, *imports, *preload_modules])
        context = multiprocessing.get_context("forkserver")
        try:
            for index in range(num_workers):
                rows = range(index * size // num_workers, (index + 1) * size // num_workers)
                ours, theirs = context.Pipe()
                process = context.Process(target=serve, args=(theirs, gin_text, make_env, rows, shared))
                process.start()
                theirs.close()
                self._workers.append(_Worker(process, ours, rows))
            self._replies(max(timeout_seconds, _MIN_START_SECONDS))
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> None:
        self._call("reset", seeds)

    def step(self, actions: np.ndarray, next_seeds: Sequence[int | None]) -> list[Episode]:
        return [episode for ended in self._call("step", actions, next_seeds) for episode in ended]

    def render(self) -> list[np.ndarray | None]:
        return self._call("render")[0]

    def close(self) -> None:
        try:
            for worker in self._workers:
                _send(worker, "close", ())
            deadline = time.monotonic() + _CLOSE_SECONDS
            for worker in self._workers:
                worker.process.join(max(0.0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.process.kill()
            for worker in self._workers:
                worker.process.join()
                worker.connection.close()
            self._workers = []

    def _call(self, method: str, *per_env: Any) -> list[Any]:
        for worker in self._workers:
            _send(worker, method, [values[worker.rows.start : worker.rows.stop] for values in per_env])
        return self._replies(self._timeout_seconds)

    def _replies(self, timeout_seconds: float) -> list[Any]:
        """Each worker's reply, in their order. The deadline restarts at every reply, as they share cores."""
        waiting: dict[Any, _Worker] = {worker.connection: worker for worker in self._workers}
        replies = {}
        while waiting:
            ready = wait(list(waiting), timeout_seconds)
            if not ready:
                raise RunError(
                    f"{next(iter(waiting.values()))} gave no answer for {timeout_seconds:g} seconds. If the "
                    "simulator is only slow, raise create_environment.timeout_seconds."
                )
            for connection in ready:
                replies[connection] = _receive(waiting.pop(connection))
        return [replies[worker.connection] for worker in self._workers]


def _start_forkserver(modules: list[str]) -> None:
    """Workers fork from one process that has imported the simulator, and so share its memory."""
    forkserver.set_forkserver_preload([*modules, "framework.collect.freeze"])
    saved = dict(os.environ)
    os.environ.update(_WORKER_ENVIRON)
    try:
        forkserver.ensure_running()
    finally:
        for name in _WORKER_ENVIRON:
            del os.environ[name]
        os.environ.update(saved)


def _send(worker: _Worker, method: str, arguments: Sequence[Any]) -> None:
    with contextlib.suppress(OSError):  # a dead worker is reported when its reply is missed
        worker.connection.send((method, arguments))


def _receive(worker: _Worker) -> Any:
    try:
        reply = worker.connection.recv()
    except (EOFError, OSError):
        worker.process.join(_CLOSE_SECONDS)
        code = worker.process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        hint = " The system does that when memory runs out." if code == -9 else ""
        raise RunError(f"{worker} {how}.{hint}") from None
    if isinstance(reply, Exception):
        raise reply
    return reply
