"""metrics.jsonl, with one flushed line for each iteration, and health.jsonl, with one for each finding."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import UserError, write_error
from framework.core.files import write_atomically
from framework.core.run_files import METRICS_FILE
from framework.core.stored import METRICS_LINE, Keys, require_keys

_TAIL_BYTES = 1 << 16
_ITERATION = re.compile(rb'"iteration": *(\d+)')


def read_metrics(root_dir: Path) -> Iterator[dict[str, float]]:
    return read_lines(root_dir / METRICS_FILE)


def read_iterations(root_dir: Path) -> Iterator[dict[str, float]]:
    """Yield the metrics of a run of ours, where a line that names no iteration is damaged."""
    return read_lines(root_dir / METRICS_FILE, METRICS_LINE)


def read_last_metrics(root_dir: Path) -> dict[str, float]:
    """Return the last complete line of metrics, or {} if there is none. It reads only the file's end."""
    with (
        contextlib.suppress(FileNotFoundError, IndexError, ValueError),
        (root_dir / METRICS_FILE).open("rb") as file,
    ):
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return json.loads(file.read().split(b"\n")[-2])
    return {}


def cut_metrics(root_dir: Path, iteration: int) -> list[int]:
    """Drop the lines after `iteration`, which the run is about to redo. Return the iterations with none."""
    path, kept, size = root_dir / METRICS_FILE, set[int](), 0
    if path.exists():
        with path.open("rb") as file:
            for line in file if iteration else ():
                # A damaged line among the kept ones stays, for `read_iterations` to name.
                number = int(found[1]) if (found := _ITERATION.search(line)) else None
                if not line.endswith(b"\n") or (iteration in kept if number is None else number > iteration):
                    break
                kept.add(number or 0)
                size += len(line)
        os.truncate(path, size)
    return [number for number in range(1, iteration + 1) if number not in kept]


def write_metrics(root_dir: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(root_dir / METRICS_FILE, "".join(f"{json.dumps(each)}\n" for each in lines).encode())


def append_metrics(root_dir: Path, metrics: Mapping[str, float]) -> None:
    # JSON has no NaN.
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    append_line(root_dir / METRICS_FILE, finite)


def read_lines(path: Path, keys: Keys | None = None) -> Iterator[dict[str, Any]]:
    """Yield a JSON Lines file's complete lines. The last may be half written, or cut off by a kill."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.endswith(b"\n") and line.strip():
                    where = f"line {number} of {path}"
                    yield require_keys(json.loads(line), keys or {}, where, "Remove that line.")
            except ValueError:
                raise UserError(f"line {number} of {path} is not JSON. Remove that line.") from None


def append_line(path: Path, content: Mapping[str, Any]) -> None:
    try:
        with path.open("a") as file:
            file.write(json.dumps(content) + "\n")
    except OSError as error:
        raise write_error(path, error) from None
