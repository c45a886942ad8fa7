"""The main loop of a worker process."""

import fcntl
import multiprocessing
import os
import random
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import gin
import gymnasium
import numpy as np

from framework.collect.failures import EnvFailure
from framework.collect.shared import SharedBuffers
from framework.collect.world_batch import local_batch
from framework.core.console import guard_screen
from framework.core.errors import RunError, UserError


def serve(
    connection: Connection,
    gin_text: str,
    make_env: Callable[[], gymnasium.Env],
    rows: range,
    shared: SharedBuffers,
) -> None:
    """Run a `LocalBatch`, and answer each (method, arguments) message with its result or its error."""
    _die_with_trainer()
    guard_screen()  # an environment may print
    try:
        gin.parse_config(gin_text)
        batch = local_batch(make_env, rows, shared.view())
        result: Any = None
        while True:
            connection.send(result)
            method, arguments = connection.recv()
            if method == "reset":  # for environments that draw from the global generators
                first_seed = next(seed for seed in arguments[0] if seed is not None)
                random.seed(first_seed)
                np.random.seed(first_seed)
            try:
                result = getattr(batch, method)(*arguments)
            except EnvFailure as failure:
                result = failure
            if method == "close":
                return
    except (UserError, RunError) as error:
        connection.send(error)
    except Exception:
        connection.send(RunError(f"the worker of environment {rows[0]} failed:\n{traceback.format_exc()}"))


def _die_with_trainer() -> None:
    # Ctrl-C and schedulers signal the whole process group, but the trainer decides when workers stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The kernel kills this process when the trainer's end of the sentinel pipe closes. Unlike a watching
    # thread, that also works while a simulator hangs inside C code.
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    fcntl.fcntl(trainer.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(trainer.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(trainer.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not trainer.is_alive():
        os._exit(1)
