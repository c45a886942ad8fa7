"""Faults: settings under which an environment works, but gives wrong results.

Nothing trains with one. A stored run that has one must still open, so the trainer collects them and decides.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from framework.core.errors import UserError

_collected: ContextVar[list[UserError] | None] = ContextVar("collected", default=None)


def report_fault(message: str, setting: str | None = None) -> None:
    """Raise `UserError`, unless faults are being collected."""
    if (collected := _collected.get()) is None:
        raise UserError(message, setting)
    collected.append(UserError(message, setting))


@contextlib.contextmanager
def collecting_faults() -> Iterator[list[UserError]]:
    """Yield a list that gains the block's faults. Nested blocks share it."""
    collected = _collected.get()
    token = _collected.set(collected := [] if collected is None else collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
