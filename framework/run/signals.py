"""Ctrl-C, SIGTERM and SIGHUP, held back while stopping would leave an update half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from framework.core.errors import Interrupted

GRACE_SECONDS = 20


class StopSignals(contextlib.AbstractContextManager):
    """A context in which those signals raise `Interrupted`."""

    def __enter__(self) -> "StopSignals":
        self._holding = self._was_signalled = False
        self.is_urgent = False  # the grace is over, or a second Ctrl-C has come: there is no time to save
        self._held: int | None = None
        handled: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            handled += (signal.SIGHUP,)
        if threading.current_thread() is not threading.main_thread():  # Python gives it no signals
            handled = ()
        self._previous = {number: signal.signal(number, self._handle) for number in handled}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Defer a signal to the block's end, for at most `GRACE_SECONDS` or until a second Ctrl-C."""
        if self._holding:
            yield
            return
        self._holding, self._held = True, None
        try:
            yield
        finally:
            self._holding = False
            if self._held:
                signal.alarm(0)
        self.raise_held()

    def raise_held(self) -> None:
        """Raise a deferred signal now. Call it within `held`, at a point where stopping is safe."""
        if self._held:
            held, self._held = self._held, None
            signal.alarm(0)
            raise Interrupted(held)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._was_signalled and number in (signal.SIGTERM, signal.SIGHUP):
            return  # a scheduler signals every process, and torchrun, a sweep or a shell passes it on
        self.is_urgent, self._was_signalled = self._was_signalled, True
        if self.is_urgent or not self._holding:
            raise Interrupted(self._held or number)
        self._held = number
        signal.alarm(GRACE_SECONDS)
