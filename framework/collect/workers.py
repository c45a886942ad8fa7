"""A batch of environments in worker processes."""

import contextlib
import math
import multiprocessing
import os
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import gin
import gymnasium
import numpy as np

from framework.collect.episode import Episode
from framework.collect.failures import EnvFailure, join_failures
from framework.collect.shared import SharedBuffers
from framework.collect.worker import serve
from framework.config import registry
from framework.config.syntax import Import, parse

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
    """Shares `size` rows out among processes, which see gin as it is now. A world keeps its rows together.

    A worker that dies or hangs is lost, and the next reset of its environments replaces it.
    """

    def __init__(
        self,
        make_env: Callable[[], gymnasium.Env],
        observation_space: gymnasium.Space,
        size: int,
        num_workers: int,
        preload_modules: Sequence[str],
        timeout_seconds: float,
        info_keys: Sequence[str] = (),
        num_seats: int = 1,
    ) -> None:
        self._make_env, self._shared = make_env, SharedBuffers(observation_space, size, info_keys)
        self.buffers, self.is_busy = self._shared.view(), np.zeros(size, bool)
        self._busy: dict[Any, _Worker] = {}  # by connection
        self._timeout_seconds = timeout_seconds
        bounds = [i * (size // num_seats) // num_workers * num_seats for i in range(num_workers + 1)]
        self._shares = list(map(range, bounds, bounds[1:]))
        self._workers: dict[range, _Worker] = {}

        # No conf has to import the framework's own configurables, but a worker must know them to read it.
        modules = registry.defining_modules()
        ours = "".join(f"import {name}\n" for name in sorted(modules) if name.startswith("framework."))
        self._gin_text = ours + gin.config_str()
        self._needs_script = "__main__" in {*modules, *preload_modules}
        imports = [each.module for each in parse(self._gin_text, "gin") if isinstance(each, Import)]
        self._preload_modules = [serve.__module__, *imports, *preload_modules]
        try:
            self._start(self._shares)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int | None]) -> None:
        shares = [rows for rows in self._shares if any(seeds[row] is not None for row in rows)]
        if lost := [rows for rows in shares if rows not in self._workers]:
            self._start(lost)
        self._call(shares, "reset", seeds)

    def step(
        self,
        actions: np.ndarray,
        next_seeds: Sequence[int | None],
        is_active: np.ndarray | None = None,
        patience_seconds: float = math.inf,
    ) -> list[Episode]:
        is_active = np.ones(len(actions), bool) if is_active is None else is_active
        shares = [rows for rows in self._shares if is_active[rows.start : rows.stop].any()]
        replies = self._call(
            shares, "step", actions, next_seeds, is_active, patience_seconds=patience_seconds
        )
        return [episode for ended in replies for episode in ended]

    def render(self) -> list[np.ndarray | None]:
        return self._call(self._shares[:1], "render")[0]

    def readings(self) -> dict[str, float]:
        return self._call(self._shares[:1], "readings")[0]

    def close(self) -> None:
        workers, self._workers = list(self._workers.values()), {}
        try:
            for worker in workers:
                _send(worker, "close", ())
            deadline = time.monotonic() + _CLOSE_SECONDS
            for worker in workers:
                worker.process.join(max(0.0, deadline - time.monotonic()))
        finally:
            _kill(workers)

    def _start(self, shares: list[range]) -> None:
        _start_forkserver(self._preload_modules)
        context = multiprocessing.get_context("forkserver")
        for rows in shares:
            ours, theirs = context.Pipe()
            arguments = theirs, self._gin_text, self._make_env, rows, self._shared
            process = context.Process(target=serve, args=arguments)
            with contextlib.nullcontext() if self._needs_script else _script_hidden():
                process.start()
            theirs.close()
            self._workers[rows] = _Worker(process, ours, rows)
        self._replies(shares, max(self._timeout_seconds, _MIN_START_SECONDS))

    def _call(
        self, shares: list[range], method: str, *per_env: Any, patience_seconds: float = math.inf
    ) -> list[Any]:
        for rows in shares:
            _send(self._workers[rows], method, [values[rows.start : rows.stop] for values in per_env])
        return self._replies(shares, self._timeout_seconds, patience_seconds)

    def _replies(
        self, asked: list[range], timeout_seconds: float, patience_seconds: float = math.inf
    ) -> list[Any]:
        """Return the replies of the workers just asked, and of any other that is ready, in row order."""
        self._busy |= {self._workers[rows].connection: self._workers[rows] for rows in asked}
        replies: dict[range, Any] = {}
        if not asked and self._busy:
            self._receive_some(replies, timeout_seconds, is_deadline=True)
        # The wait restarts at every reply, as workers share cores.
        seconds, is_deadline = min(patience_seconds, timeout_seconds), timeout_seconds <= patience_seconds
        while not replies.keys() >= set(asked) and self._receive_some(replies, seconds, is_deadline):
            pass
        if any(isinstance(reply, EnvFailure) for reply in replies.values()):
            while self._busy:
                self._receive_some(replies, timeout_seconds, is_deadline=True)
        self.is_busy[:] = False
        for worker in self._busy.values():
            self.is_busy[worker.rows] = True

        replies = {rows: replies[rows] for rows in self._shares if rows in replies}
        if failures := {rows: reply for rows, reply in replies.items() if isinstance(reply, EnvFailure)}:
            _kill([self._workers.pop(rows) for rows, failure in failures.items() if failure.lost])
            ended = [episode for reply in replies.values() if isinstance(reply, list) for episode in reply]
            raise join_failures(list(failures.values()), ended)
        return list(replies.values())

    def _receive_some(self, replies: dict[range, Any], seconds: float, is_deadline: bool) -> bool:
        """Wait `seconds` for replies, and return whether any came. At a deadline, silent workers are lost."""
        ready = wait(list(self._busy), seconds)
        for worker in map(self._busy.pop, ready):
            replies[worker.rows] = _receive(worker)
        while is_deadline and not ready and self._busy:
            _, worker = self._busy.popitem()
            replies[worker.rows] = EnvFailure(
                f"{worker} gave no answer for {seconds:g} seconds. If the simulator is only slow, raise "
                "create_environment.timeout_seconds.",
                lost=worker.rows,
            )
        return bool(ready)


def _kill(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.connection.close()


def _start_forkserver(modules: list[str]) -> None:
    """Start the process that workers fork from. It imports `modules`, so that they share that memory."""
    forkserver.set_forkserver_preload([*modules, "framework.collect.freeze"])
    saved = dict(os.environ)
    os.environ.update(_WORKER_ENVIRON)
    try:
        forkserver.ensure_running()
    finally:
        for name in _WORKER_ENVIRON:
            del os.environ[name]
        os.environ.update(saved)


@contextlib.contextmanager
def _script_hidden() -> Iterator[None]:
    """Keep a new worker from importing the user's script, which would start its training all over again."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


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
        return EnvFailure(f"{worker} {how}.{hint}", lost=worker.rows)
    if isinstance(reply, Exception) and not isinstance(reply, EnvFailure):
        raise reply
    return reply
