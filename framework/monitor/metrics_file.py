"""metrics.jsonl: one flushed line for each iteration."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from framework.errors import RunError

METRICS_FILE = "metrics.jsonl"


def read_metrics(root_dir: Path) -> list[dict[str, float]]:
    path = root_dir / METRICS_FILE
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def cut_metrics(root_dir: Path, num_lines: int) -> None:
    """Drop the lines of iterations after the checkpoint, which the run is about to redo."""
    path = root_dir / METRICS_FILE
    if path.exists():
        lines = path.read_bytes().splitlines(keepends=True)[:num_lines]
        os.truncate(path, sum(len(line) for line in lines if line.endswith(b"\n")))


def append_metrics(root_dir: Path, metrics: Mapping[str, float]) -> None:
    path = root_dir / METRICS_FILE
    # JSON has no NaN.
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    try:
        with path.open("a") as file:
            file.write(json.dumps(finite) + "\n")
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}.") from None
