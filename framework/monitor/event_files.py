"""TensorBoard's files. Its own writer has a thread, which dies with a traceback or hangs on a full disk."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from framework.errors import write_error

PREFIX = "events.out.tfevents"

_FOLDERS = ("train", "eval")


class EventFile:
    """It reaches the disk at `flush`."""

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
    return record(file_version="brain.Event:2", wall_time=time.time())


def record(**fields: Any) -> bytes:
    RecordWriter(content := io.BytesIO()).write(Event(**fields).SerializeToString())
    return content.getvalue()


def event_file_bytes(root_dir: Path) -> dict[str, int]:
    paths = (path for folder in _FOLDERS for path in (root_dir / folder).glob(f"{PREFIX}.*"))
    return {str(path.relative_to(root_dir)): path.stat().st_size for path in paths}


def cut_event_files(root_dir: Path, kept_bytes: Mapping[str, int]) -> None:
    """Go back to a checkpoint. TensorBoard's own purge would take one step for all tags, and ours differ."""
    for name, size in event_file_bytes(root_dir).items():
        if name not in kept_bytes:
            (root_dir / name).unlink()
        elif size > kept_bytes[name]:
            os.truncate(root_dir / name, kept_bytes[name])
