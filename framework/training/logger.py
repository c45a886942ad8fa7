"""The logger to which an algorithm reports an update's scalars and progress."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Logger:
    """Gathers one iteration's scalars, histograms and phase times.

    Args:
        debug_summaries: whether to log the optional scalars, such as each term of a loss.
        summarize_action_distributions: whether to fill `histograms` in this iteration.
        on_progress: is called with a phase's name, its steps done and its total steps.
    """

    debug_summaries: bool = False
    summarize_action_distributions: bool = False  # set only in the iterations that TensorBoard shows
    on_progress: Callable[[str, int, int], None] = lambda phase, done, total: None

    phase_seconds: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, Tensor] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # of problems that do not stop the run
    # From an algorithm that puts work off to a later update, as PPG does.
    deferred_seconds: float = 0.0  # an estimate of all such work, for the time left
    next_update_is_long: bool = False  # it may outlast an interruption's grace, so the trainer saves first
    # From the trainer, in an iteration with evaluation.
    evaluation: dict[str, float] = field(default_factory=dict)
    evaluation_gif: bytes | None = None
    is_best_policy: bool = False
    _values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @contextlib.contextmanager
    def phase(self, name: str, total: int) -> Iterator[Callable[[], None]]:
        """Time a phase and show its progress. Call what this yields after each of its `total` steps."""
        start, done = time.perf_counter(), 0

        def advance() -> None:
            nonlocal done
            done += 1
            self.on_progress(name, done, total)

        self.on_progress(name, 0, total)
        yield advance
        self.phase_seconds[name] = self.phase_seconds.get(name, 0.0) + time.perf_counter() - start

    def scalar(self, tag: str, value: Tensor | float) -> None:
        """Log a number or a one-element tensor. Values logged under one tag in an iteration are averaged."""
        self._values[tag].append(float(value))

    def losses(self, terms: Mapping[str, Tensor], prefix: str = "") -> None:
        """Log a step's 'total' as `loss/<prefix>total`, and with `debug_summaries` its other terms too."""
        for name, term in terms.items():
            if name == "total" or self.debug_summaries:
                self.scalar(f"loss/{prefix}{name}", term)

    @property
    def scalars(self) -> dict[str, float]:
        return {tag: sum(values) / len(values) for tag, values in self._values.items()}
