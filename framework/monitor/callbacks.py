"""Callbacks: the user's own code that receives each iteration's metrics."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import gin

from framework.core.annotations import Operational


class Callback:
    """Base class for a callback that has something to open or close. Override what you need.

    A method that raises gets one warning, and training goes on. Under torchrun only the first rank calls
    them.
    """

    def on_start(self, root_dir: Path) -> None:
        """Called with the run folder before the first iteration, also when a stopped run continues.

        Connect here, as the constructor also runs in a dry run. If this raises, the callback is left out.
        """

    def on_iteration(self, metrics: dict[str, float]) -> None:
        """Called with each line of metrics.jsonl, just after it is written.

        `metrics` always has 'iteration', 'env_steps' and 'wall_seconds'. Some keys, such as 'average_return'
        and 'eval_*', are not in every line. A continued run repeats the iterations since its last checkpoint.
        """

    def on_end(self) -> None:
        """Called when training stops, for whatever reason."""


AnyCallback = Callback | Callable[[dict[str, float]], None]


@gin.configurable
@dataclass(frozen=True)
class Logging:
    """What a run reports, beside metrics.jsonl and TensorBoard.

    Args:
        callbacks: `Callback` objects, or functions that stand for their `on_iteration`.
        quick_conf: a conf that learns the task within minutes. A run that will take days names it.
    """

    callbacks: Operational[Sequence[AnyCallback]] = ()
    quick_conf: Operational[str | None] = None


class CallbackList(Callback):
    """Calls several callbacks in order. One that raises gets a warning, and training goes on."""

    def __init__(self, callbacks: Sequence[AnyCallback], warn: Callable[[str], None]) -> None:
        self._callbacks, self._warn = callbacks, warn
        self._started: list[AnyCallback] = []
        self._failed: list[Callable[..., None]] = []

    def on_start(self, root_dir: Path) -> None:
        for callback in self._callbacks:
            if not isinstance(callback, Callback) or self._call(callback.on_start, root_dir):
                self._started.append(callback)

    def on_iteration(self, metrics: Mapping[str, float]) -> None:
        for callback in self._started:
            self._call(callback.on_iteration if isinstance(callback, Callback) else callback, dict(metrics))

    def on_end(self) -> None:
        for callback in self._started:
            if isinstance(callback, Callback):
                self._call(callback.on_end)

    def _call(self, method: Callable[..., None], *arguments: object) -> bool:
        """Return whether the call succeeded. A tracker that is down must not cost days of training."""
        try:
            method(*arguments)
        except Exception:
            if method not in self._failed:  # once is enough for a method that fails at every iteration
                self._failed.append(method)
                trace = traceback.format_exc().rstrip()
                self._warn(f"one of Logging.callbacks failed, and the run goes on:\n{trace}")
            return False
        return True
