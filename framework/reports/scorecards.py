"""Scorecards: those that `framework.evaluate --json` wrote, and how a score is labelled and shown."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from framework.core.formatting import format_number


@dataclass(frozen=True)
class Scorecard:
    policy: str
    actions: str
    env_steps: int
    num_episodes: int
    means: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]  # a mean of one episode has no interval
    units: Mapping[str, str]


def read_scorecard(path: Path) -> Scorecard:
    scores = json.loads(path.read_bytes())
    intervals = scores["intervals"]
    return Scorecard(
        str(scores["policy"]),
        str(scores["actions"]),
        int(scores["env_steps"]),
        int(scores["episodes"]),
        means={key: float(scores[key]) for key in intervals},
        intervals={key: (float(ends[0]), float(ends[1])) for key, ends in intervals.items() if ends},
        units={key: str(unit) for key, unit in scores["units"].items()},
    )


def label(key: str) -> str:
    return key.removeprefix("eval_").removeprefix("average_").removeprefix("mean_").replace("_", " ")


def format_score(value: float, key: str, unit: str = "") -> str:
    return f"{value:.1%}" if key.endswith("_rate") or unit == "%" else format_number(value)
