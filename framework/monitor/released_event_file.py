"""The event writer that `event_files` was released with. It rests on TensorBoard's private `RecordWriter`.

The trainer never imports it, so a change in TensorBoard can reach only the programs that do.
"""

import io
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from framework.core.errors import write_error
from framework.monitor.event_files import PREFIX


class EventFile:
    """A new event file in `folder`. Summaries stay in memory until `flush`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{PREFIX}.{time.time():.6f}"  # readers go by the order of names
        self._pending = [file_header()]

    def add(self, summary: Any, step: int) -> None:
        self._pending.append(record(summary=summary, step=step, wall_time=time.time()))

    def flush(self) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.writelines(self._pending)
        except OSError as error:
            raise write_error(self._path, error) from None
        self._pending = []


def file_header() -> bytes:
    """Return the record with which an event file begins."""
    return record(file_version="brain.Event:2", wall_time=time.time())


def record(**fields: Any) -> bytes:
    """Return an `Event` message with these fields, framed as an event file holds it."""
    RecordWriter(content := io.BytesIO()).write(Event(**fields).SerializeToString())
    return content.getvalue()
