"""The monitor of a rank that leaves the logging to the leader."""

from typing import Any

from framework.training.logger import Logger


class NullMonitor:
    def __init__(self) -> None:
        self._warnings: list[str] = []
        self.warn = self._warnings.append

    def take_warnings(self) -> list[str]:
        """Return and clear this rank's warnings, for the leader to show."""
        taken = self._warnings.copy()
        self._warnings.clear()
        return taken

    def begin_iteration(self, iteration: int) -> Logger:
        return Logger(warnings=self._warnings)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def _ignore(self, *arguments: Any, **options: Any) -> None: ...

    say = show_phase = end_iteration = add_evaluation = record = recall_findings = close = _ignore
