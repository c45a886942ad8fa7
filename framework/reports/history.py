"""Reads what the report needs from a run's metrics.jsonl: curves, latest values and phase times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson

from framework.core.run_files import METRICS_FILE
from framework.monitor.metrics_file import read_iterations

VALIDATION_RETURN, TRAINING_RETURN = "eval_average_return", "average_return"
MAX_POINTS = 120  # of a curve: about one for every four pixels

_PLOTTED = re.compile(r"(eval_)?average_return|average_episode_length|(?!eval_)[^/]+_rate")
_PHASE = re.compile(r"time/(.+)_seconds")

Curve = Mapping[str, np.ndarray]  # "env_steps", "wall_seconds" and "value"


@dataclass(frozen=True)
class History:
    iteration: int = 0
    env_steps: int = 0
    wall_seconds: float = 0.0
    latest: Mapping[str, float] = field(default_factory=dict)  # of the plotted and the validation metrics
    curves: Mapping[str, Curve] = field(default_factory=dict)
    phase_seconds: Mapping[str, float] = field(default_factory=dict)

    @property
    def scored_by(self) -> str | None:
        return next((key for key in (VALIDATION_RETURN, TRAINING_RETURN) if key in self.latest), None)

    @property
    def score(self) -> float | None:
        return self.latest[self.scored_by] if self.scored_by else None

    @property
    def validation(self) -> dict[str, float]:
        return {key: value for key, value in self.latest.items() if key.startswith("eval_")}


def read_history(folder: Path) -> History:
    lines = _read_lines(folder)
    if not lines:
        return History()

    def column(key: str) -> np.ndarray:
        """Return a metric's value in each line, with NaN where it is missing or null."""
        return np.fromiter((line.get(key) for line in lines), float, len(lines))

    axes = {key: column(key) for key in ("iteration", "env_steps", "wall_seconds")}
    if lacking := [key for key, values in axes.items() if not np.isfinite(values).all()]:
        raise ValueError(f"a line has no {lacking[0]}")
    latest, curves, phase_seconds = {}, {}, {}
    for key in {key: None for layout in dict.fromkeys(map(tuple, lines)) for key in layout}:
        if phase := _PHASE.fullmatch(key):
            seconds = column(key)
            phase_seconds[phase[1]] = float(seconds[np.isfinite(seconds)].sum())
        elif _PLOTTED.fullmatch(key) or key.startswith("eval_"):
            values = column(key)
            if (is_known := np.isfinite(values)).any():
                latest[key] = float(values[is_known][-1])
                if _PLOTTED.fullmatch(key):
                    curve = axes | {"value": values}
                    curves[key] = {axis: _thin(each[is_known]) for axis, each in curve.items()}
    iteration, env_steps, wall_seconds = (float(values[-1]) for values in axes.values())
    return History(int(iteration), int(env_steps), wall_seconds, latest, curves, phase_seconds)


def _read_lines(folder: Path) -> list[dict[str, float]]:
    """Parse metrics.jsonl with orjson, which is several times faster. Parsing is most of a report's time."""
    try:
        with (folder / METRICS_FILE).open("rb", buffering=2**20) as file:
            return [orjson.loads(line) for line in file if line.endswith(b"\n")]
    except (FileNotFoundError, orjson.JSONDecodeError):  # the usual reader allows more, and names a bad line
        return list(read_iterations(folder))


def _thin(values: np.ndarray) -> np.ndarray:
    """Downsample to at most `MAX_POINTS` bin means. Every nth value would be noisy, and miss a collapse."""
    edges = np.linspace(0, len(values), min(len(values), MAX_POINTS) + 1).round().astype(int)
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)
