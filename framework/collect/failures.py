"""How many failures of its environments a run puts up with."""

from collections.abc import Callable

from framework.collect.faults import Setback
from framework.errors import RunError

WINDOW_STEPS = 10_000  # of each environment


class Failures:
    def __init__(self, limit: int = 0, warn: Callable[[str], None] = print) -> None:
        self._limit, self.warn = limit, warn
        self._steps: list[int] = []

    def note(self, setback: Setback, step: int) -> None:
        """Report a failure, or raise if it is one too many."""
        self._steps = [*(each for each in self._steps if each > step - WINDOW_STEPS), step]
        if not self._limit:
            raise RunError(str(setback))
        if (count := len(self._steps)) > self._limit:
            raise RunError(
                f"{setback}\nThat makes {count} failures within {WINDOW_STEPS:,} steps of each environment, "
                "so the run stops. Remove their cause, or raise create_environment.max_failures."
            )
        self.warn(f"{setback}\nThe run goes on: this is failure {count} of {self._limit} allowed.")
