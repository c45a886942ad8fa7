"""Each case's speed and memory as bars, with a dot for each seed."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_MEASURES = {"steps_per_second": "steps a second", "peak_gb": "peak memory, GB"}


def plot(runs: Sequence[dict[str, Any]], path: Path) -> None:
    cases, trainers = (list(dict.fromkeys(run[key] for run in runs)) for key in ("case", "trainer"))
    figure = Figure((3.2 * len(cases) + 1, 3), layout="constrained")
    for row, (key, label) in zip(
        figure.subplots(2, len(cases), sharey=True, squeeze=False), _MEASURES.items(), strict=True
    ):
        for axes, case in zip(row, cases, strict=True):
            for trainer, colour in zip(trainers, ("#0072b2", "#aaaaaa"), strict=True):
                values = [run[key] for run in runs if (run["case"], run["trainer"]) == (case, trainer)]
                axes.barh(trainer, statistics.median(values), color=colour)
                axes.plot(values, [trainer] * len(values), "k.")
            axes.set_title(f"{case}: {label}", fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
