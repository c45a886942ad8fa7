"""A sweep's progress: a live table on a terminal, and plain lines elsewhere."""

import contextlib
import time
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from framework.core.console import warn
from framework.core.formatting import format_number
from framework.monitor.metrics_file import read_last_metrics
from framework.sweeps.trials import Trial

_REFRESH_SECONDS, _LINE_SECONDS = 0.5, 15.0
_MAX_ROWS = 16


class ProgressTable(contextlib.AbstractContextManager):
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stderr=False)
        self._num_jobs, self._next_showing = 0, 0.0

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def warn(self, text: str) -> None:
        self._live.stop()  # the next showing starts it again
        warn(text)

    def begin(self, num_jobs: int, num_left: int) -> None:
        self._num_jobs = num_jobs
        if 0 < num_left < num_jobs:
            self.say(f"{num_jobs - num_left:,} of {num_jobs:,} trials are there already.")

    def done(self, trial: Trial, iteration: int) -> None:
        score, steps = trial.score(iteration), read_last_metrics(trial.folder).get("env_steps", 0)
        when = "after" if iteration == trial.setting.last_iteration else "at a pause after"
        self.say(f"{trial.label}: {trial.measure.label} {_number(score)} {when} {steps:,} steps")

    def show(self, running: Sequence[tuple[Trial, int]], num_waiting: int) -> None:
        if time.monotonic() < self._next_showing:
            return
        is_live = self._console.is_interactive
        self._next_showing = time.monotonic() + (_REFRESH_SECONDS if is_live else _LINE_SECONDS)
        num_ended = self._num_jobs - len(running) - num_waiting
        counts = f"{num_ended:,} ended, {len(running):,} running, {num_waiting:,} waiting"
        table, notes = Table.grid(padding=(0, 2)), []
        for trial, last in running[:_MAX_ROWS]:
            line = read_last_metrics(trial.folder)
            iteration = line.get("env_steps", 0) / trial.setting.steps_per_iteration  # counting full ones
            score = _number(line.get("average_return"))
            figures = f"{iteration / last:.0%}, return {score}"
            table.add_row(Text(trial.label), ProgressBar(last, iteration, width=20), figures)
            notes.append(f"{trial.label}: {figures}")
        if is_live:
            self._live.start()
            self._live.update(Group(Text(counts), table), refresh=True)
        else:
            self.say(" | ".join([counts, *notes]))


def _number(value: float | None) -> str:
    return "-" if value is None else format_number(value, 1)
