"""What a health check reads and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass

Metrics = Mapping[str, float]  # one line of metrics.jsonl


@dataclass(frozen=True)
class Finding:
    """A problem that a health check reports.

    Args:
        code: a short identifier, such as 'kl_spike'. A run reports each code once.
        seen: a sentence on what was observed.
        cause: the text that follows "Likely cause:".
        remedy: the text that follows "Try:".
    """

    code: str
    seen: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"[{self.code}] {self.seen}\n  Likely cause: {self.cause}\n  Try: {self.remedy}"


class Streak:
    """Counts for how many readings, environment steps and episodes in a row a condition has held."""

    def __init__(self) -> None:
        self.readings = self.steps = self.episodes = 0
        self._before = (0, 0)

    def update(self, holds: bool, metrics: Metrics) -> "Streak":
        now = int(metrics["env_steps"]), int(metrics["num_episodes"])
        if not holds:
            self._before = now
        self.readings = self.readings + 1 if holds else 0
        self.steps, self.episodes = now[0] - self._before[0], now[1] - self._before[1]
        return self
