"""The pictures of the comparison with Stable-Baselines3."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from framework.evaluation.intervals import rate_interval

_COLOURS = "#0072b2", "#aaaaaa"
_MEASURES = {"steps_per_second": "steps a second", "peak_gb": "peak memory, GB"}


def plot(runs: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw each case's speed and memory as bars, with a dot for each seed."""
    cases, trainers = (list(dict.fromkeys(run[key] for run in runs)) for key in ("case", "trainer"))
    figure = Figure((3.2 * len(cases) + 1, 3), layout="constrained")
    for row, (key, label) in zip(
        figure.subplots(2, len(cases), sharey=True, squeeze=False), _MEASURES.items(), strict=True
    ):
        for axes, case in zip(row, cases, strict=True):
            for trainer, colour in zip(trainers, _COLOURS, strict=True):
                values = [run[key] for run in runs if (run["case"], run["trainer"]) == (case, trainer)]
                axes.barh(trainer, statistics.median(values), color=colour)
                axes.plot(values, [trainer] * len(values), "k.")
            axes.set_title(f"{case}: {label}", fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def plot_race(points: Sequence[dict[str, Any]], path: Path) -> None:
    """Draw each trainer's success against its minutes of training, within a band of 95% intervals."""
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for trainer, colour in zip(dict.fromkeys(each["trainer"] for each in points), _COLOURS, strict=True):
        own = [each for each in points if each["trainer"] == trainer]
        arrivals = [[place < each["successes"] for place in range(each["episodes"])] for each in own]
        minutes = [each["seconds"] / 60 for each in own]
        axes.plot(
            minutes, list(map(statistics.fmean, arrivals)), "o-", color=colour, label=trainer, clip_on=False
        )
        lows, highs = zip(*map(rate_interval, arrivals), strict=True)
        axes.fill_between(minutes, lows, highs, color=colour, alpha=0.15, lw=0)
    axes.set(
        xlabel="minutes of training on 2 cores", ylabel="success on MetaDrive itself", xlim=0, ylim=(0, 1)
    )
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.legend(loc="upper left", frameon=False, ncols=2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
