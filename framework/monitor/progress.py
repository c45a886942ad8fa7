"""Progress: a live display on a terminal, and plain lines elsewhere and in the log file."""

import contextlib
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from framework.core.console import warn
from framework.core.formatting import format_number
from framework.core.run_files import LOG_FILE
from framework.monitor.memory import MemoryGauge

_REFRESH_SECONDS = 0.5
_LINE_SECONDS = 10.0
_LONG_SECONDS, _DAY_SECONDS = 600, 86_400


@dataclass
class Status:
    iteration: int
    last_iteration: int
    env_steps: int
    phase: str = "starting environments"
    steps_per_second: float | None = None
    average_return: float | None = None
    end_time: float | None = None  # an estimate, on the clock of time.monotonic()
    counts_updates: bool = False  # until an iteration has ended, the estimates know only collection
    difficulty: float | None = None
    initial_policy: str | None = None

    def position(self) -> str:
        return (
            f"iteration {self.iteration:,}/{self.last_iteration:,} | {self.env_steps:,} steps | {self.phase}"
        )

    def figures(self, memory_bytes: int) -> str:
        speed = "-" if self.steps_per_second is None else f"{self.steps_per_second:,.0f}"
        score = "-" if self.average_return is None else format_number(self.average_return, 1)
        left = "-" if self.end_time is None else format_duration(self.end_time - time.monotonic())
        if self.end_time is not None and not self.counts_updates:
            left = f"over {left}"
        score += "" if self.difficulty is None else f" at difficulty {self.difficulty:.2f}"
        score += f", from {Path(self.initial_policy).name}" if self.initial_policy else ""
        return f"{speed} steps/s | return {score} | memory {memory_bytes / 1e9:.2f} GB | time left {left}"


class Progress:
    """Shows `status` from a thread of its own, so that the display lives through long phases."""

    def __init__(self, root_dir: Path, status: Status, memory: MemoryGauge) -> None:
        self._status, self._memory = status, memory
        self._log = root_dir / LOG_FILE
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stderr=False)
        self._stopped, self._screen_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep_showing, daemon=True)

    def start(self) -> None:
        if self._console.is_interactive:
            self._live.start()
        self._thread.start()

    def say(self, line: str, on_screen: bool = True) -> None:
        # The metrics and the checkpoints report a full disk, and this thread must outlive it.
        with contextlib.suppress(OSError), self._log.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
        if on_screen:
            self._console.print(line, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}", on_screen=False)
        with self._screen_lock:
            was_live = self._live.is_started
            self._live.stop()  # or its next refresh would erase the warning's last lines
            warn(text)
            if was_live:
                self._live.start()

    def say_status(self, on_screen: bool = True) -> None:
        self.say(f"{self._status.position()} | {self._status.figures(self._memory.total_bytes)}", on_screen)

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._live.stop()

    def _keep_showing(self) -> None:
        status, next_line = self._status, 0.0
        while not self._stopped.wait(_REFRESH_SECONDS):
            self._memory.refresh()
            if self._console.is_interactive:
                bar = ProgressBar(status.last_iteration, status.iteration, width=60)
                figures = Text(status.figures(self._memory.total_bytes))
                with self._screen_lock:
                    self._live.update(Group(Text(status.position()), figures, bar), refresh=True)
            if time.monotonic() >= next_line and status.phase != "finished":
                self.say_status(on_screen=not self._console.is_interactive)
                next_line = time.monotonic() + _LINE_SECONDS


def forecast(seconds_left: float, quick_conf: str | None) -> str | None:
    """Return a line on how long the run will take, or None if it soon ends."""
    if seconds_left < _LONG_SECONDS:
        return None
    line = f"On this machine the run will take about {format_duration(seconds_left)} more."
    if quick_conf and seconds_left >= _DAY_SECONDS:
        line += f" For a policy within minutes, train {quick_conf}."
    return f"{line} You can stop it at any time, and the same command goes on."


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"
