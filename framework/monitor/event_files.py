"""TensorBoard's event files: opening one, and cutting them back to a checkpoint."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from framework.core.errors import write_error

PREFIX = "events.out.tfevents"

_FOLDERS = ("train", "eval")


def open_writer(folder: Path, suffix: str = "") -> SummaryWriter:
    """Start an event file that TensorBoard reads after those already in `folder`."""
    # TensorBoard orders the files by their names, which tell the time in whole seconds.
    if any(folder.glob(f"{PREFIX}.{int(time.time())}.*")):
        time.sleep(1 - time.time() % 1)
    return SummaryWriter(str(folder), filename_suffix=suffix)


def add_summary(writer: Any, summary: Any, step: int | None = None) -> None:
    """Add a `Summary` message, for what a `SummaryWriter` has no method of its own."""
    writer.file_writer.add_summary(summary, step)


@contextlib.contextmanager
def reporting_write_errors(folder: Path) -> Iterator[None]:
    """Turn a full disk into one message. The writer's thread would also print a traceback for it."""
    print_traceback = threading.excepthook

    def unless_writer(failure: threading.ExceptHookArgs) -> None:
        if not type(failure.thread).__module__.startswith("tensorboard."):
            print_traceback(failure)

    threading.excepthook = unless_writer
    try:
        yield
    except OSError as error:
        raise write_error(folder, error) from None
    finally:
        threading.excepthook = print_traceback


def event_file_bytes(root_dir: Path) -> dict[str, int]:
    paths = (path for folder in _FOLDERS for path in (root_dir / folder).glob(f"{PREFIX}.*"))
    return {str(path.relative_to(root_dir)): path.stat().st_size for path in paths}


def cut_event_files(root_dir: Path, kept_bytes: Mapping[str, int]) -> None:
    """Cut the event files back to their sizes at a checkpoint, and delete newer ones.

    TensorBoard's own purge would take one step for all tags, and ours differ.
    """
    for name, size in event_file_bytes(root_dir).items():
        if name not in kept_bytes:
            (root_dir / name).unlink()
        elif size > kept_bytes[name]:
            os.truncate(root_dir / name, kept_bytes[name])
