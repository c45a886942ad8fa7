"""The memory of a trainer and its workers."""

import contextlib
import time

import psutil

# Reading a process's page tables takes milliseconds, so the gauge waits this many times as long in between.
_REST_FACTOR = 100


def pss_bytes_by_process(root: psutil.Process) -> dict[int, int]:
    """Return the proportional set sizes of `root` and its descendants, by process id.

    These split each shared page among its users, and so can be added up.
    """
    sizes = {}
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # it has just ended
            sizes[process.pid] = process.memory_full_info().pss
    return sizes


class MemoryGauge:
    def __init__(self) -> None:
        self.trainer_bytes = self.largest_worker_bytes = self.total_bytes = 0
        self._next_reading = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Take a new reading if one is due."""
        if time.monotonic() < self._next_reading:
            return
        start, trainer = time.thread_time(), psutil.Process()
        sizes = pss_bytes_by_process(trainer)
        self.total_bytes, self.trainer_bytes = sum(sizes.values()), sizes.pop(trainer.pid, 0)
        # Workers are children of the fork server, whose own size would hide the start of a leak.
        servers = {child.pid for child in trainer.children()}
        self.largest_worker_bytes = max((sizes[pid] for pid in sizes.keys() - servers), default=0)
        self._next_reading = time.monotonic() + _REST_FACTOR * (time.thread_time() - start)
