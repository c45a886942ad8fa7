"""Scorecards: those that `framework.evaluate --json` wrote, and how a score is labelled and shown."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from framework.config.snapshot import differing_keys, value_in
from framework.core.formatting import format_number
from framework.core.run_files import ORIGINAL_SIMULATOR
from framework.evaluation.play_command import play_command


@dataclass(frozen=True)
class Scorecard:
    policy: str
    actions: str
    env_steps: int
    num_episodes: int
    means: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]  # a mean of one episode has no interval
    units: Mapping[str, str]
    changes: Sequence[str] = ()  # how its task differs from the run's
    conditions: Sequence[tuple[Mapping[str, str], "Scorecard"]] = ()  # each cell of a grid, with its settings
    places: Sequence["Place"] = ()
    causes: Sequence["Cause"] = ()


@dataclass(frozen=True)
class Place:
    """The failures on one kind of road."""

    name: str
    num_episodes: int  # that came there
    failure_rate: float
    interval: tuple[float, ...]
    failures: Mapping[str, int]  # by outcome


@dataclass(frozen=True)
class Cause:
    """The failures with one cause."""

    name: str
    num_episodes: int
    examples: Sequence["Example"]


@dataclass(frozen=True)
class Example:
    seed: int
    command: str  # that replays it
    shapes: Mapping[str, str]  # SVG paths by kind, in metres, with the car heading up


def read_scorecard(path: Path, learning_settings: Mapping[str, str] | None = None) -> Scorecard:
    """Read a scorecard. Given its run's settings, also say where it was scored under others."""
    scores = json.loads(path.read_bytes())
    return replace(_scorecard(scores, learning_settings), causes=list(_causes(scores, path.parent)))


def _causes(scores: Mapping[str, Any], root_dir: Path) -> Iterator[Cause]:
    for name, group in scores.get("causes", {}).items():
        examples = []
        for seed, sketch in zip(map(int, group["seeds"]), group["sketches"], strict=False):
            command = play_command(root_dir, seed, scores["play_flags"], f"failure_{seed}.mp4")
            examples.append(Example(seed, command, {kind: _svg_path(it) for kind, it in sketch.items()}))
        yield Cause(name, len(group["seeds"]), examples)


def _svg_path(polylines: Sequence[Sequence[Sequence[float]]]) -> str:
    return "".join("M" + " ".join(f"{-left:g},{-ahead:g}" for ahead, left in each) for each in polylines)


def _scorecard(scores: Mapping[str, Any], learning_settings: Mapping[str, str] | None = None) -> Scorecard:
    intervals, simulator = scores["intervals"], scores.get("simulator", ORIGINAL_SIMULATOR)
    changes = _changes(scores["task"], learning_settings) if scores.get("task") and learning_settings else []
    changes += [f"simulator: {simulator}, and not the original"] * (simulator != ORIGINAL_SIMULATOR)
    return Scorecard(
        str(scores["policy"]),
        str(scores["actions"]),
        int(scores["env_steps"]),
        int(scores["episodes"]),
        means={key: float(scores[key]) for key in intervals},
        intervals={key: (float(ends[0]), float(ends[1])) for key, ends in intervals.items() if ends},
        units={key: str(unit) for key, unit in scores["units"].items()},
        changes=changes,
        conditions=[
            ({str(key): str(each) for key, each in cell["settings"].items()}, _scorecard(cell))
            for cell in scores.get("conditions", ())
        ],
        places=[
            Place(
                name,
                int(each["episodes"]),
                float(each["failure_rate"]),
                tuple(map(float, each["interval"])),
                {outcome: int(count) for outcome, count in each["failures"].items()},
            )
            for name, each in scores.get("places", {}).items()
        ],
    )


def _changes(task: Mapping[str, Any], learning_settings: Mapping[str, str]) -> list[str]:
    scored = task["settings"]
    trained = {
        key: each
        for key, each in learning_settings.items()
        if key.rpartition(".")[0] in task["configurables"]
    }
    return [
        f"{key}: {value_in(scored, key)}, where the run has {value_in(trained, key)}"
        for key in differing_keys([scored, trained])
    ]


def label(key: str) -> str:
    return key.removeprefix("eval_").removeprefix("average_").removeprefix("mean_").replace("_", " ")


def format_score(value: float, key: str, unit: str = "") -> str:
    return f"{value:.1%}" if key.endswith("_rate") or unit == "%" else format_number(value)
