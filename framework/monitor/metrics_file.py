"""metrics.jsonl, with one flushed line for each iteration, and health.jsonl, with one for each finding."""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import UserError, write_error
from framework.core.run_files import HEALTH_FILE, METRICS_FILE  # noqa: F401

_TAIL_BYTES = 1 << 16


def read_metrics(root_dir: Path) -> Iterator[dict[str, float]]:
    return read_lines(root_dir / METRICS_FILE)


def read_last_metrics(root_dir: Path) -> dict[str, float]:
    """Return the last complete line of metrics, or {} if there is none. It reads only the file's end."""
    with (
        contextlib.suppress(FileNotFoundError, IndexError, ValueError),
        (root_dir / METRICS_FILE).open("rb") as file,
    ):
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return json.loads(file.read().split(b"\n")[-2])
    return {}


def cut_metrics(root_dir: Path, num_lines: int) -> None:
    """Drop the lines of iterations after the checkpoint, which the run is about to redo."""
    path = root_dir / METRICS_FILE
    if path.exists():
        lines = path.read_bytes().splitlines(keepends=True)[:num_lines]
        os.truncate(path, sum(len(line) for line in lines if line.endswith(b"\n")))


def append_metrics(root_dir: Path, metrics: Mapping[str, float]) -> None:
    # JSON has no NaN.
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    append_line(root_dir / METRICS_FILE, finite)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a JSON Lines file's complete lines. The last may be half written, or cut off by a kill."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.endswith(b"\n") and line.strip():
                    yield json.loads(line)
            except ValueError:
                raise UserError(f"line {number} of {path} is not JSON. Remove that line.") from None


def append_line(path: Path, content: Mapping[str, Any]) -> None:
    try:
        with path.open("a") as file:
            file.write(json.dumps(content) + "\n")
    except OSError as error:
        raise write_error(path, error) from None
