"""Environments that raise, die or hang, and how many such failures a run survives."""

from collections.abc import Callable, Sequence

from framework.collect.episode import Episode
from framework.core.errors import RunError

WINDOW_STEPS = 10_000  # of each environment


class EnvFailure(RunError):
    """Some environments of a batch failed, and need a reset. The others did what was asked."""

    def __init__(
        self,
        message: str,
        raised: Sequence[int] = (),
        lost: Sequence[int] = (),
        ended: Sequence[Episode] = (),
    ) -> None:
        super().__init__(message)
        self.raised = list(raised)  # the rows whose own code raised an exception
        self.lost = list(lost)  # those whose worker died or hung
        self.ended = list(ended)  # the episodes that ended, also where the next reset then raised


def join_failures(failures: Sequence[EnvFailure], ended: Sequence[Episode] = ()) -> EnvFailure:
    """Merge simultaneous failures into one, with the first one's message, as the rest are usually alike."""
    more = f"\n{len(failures) - 1} more failed at the same time." if len(failures) > 1 else ""
    return EnvFailure(
        f"{failures[0]}{more}",
        [row for each in failures for row in each.raised],
        [row for each in failures for row in each.lost],
        [*ended, *(episode for each in failures for episode in each.ended)],
    )


class FailureLimit:
    """Counts environment failures, and stops the run when over `limit` fall within `WINDOW_STEPS`."""

    def __init__(self, limit: int = 0, warn: Callable[[str], None] = print) -> None:
        self._limit, self.warn = limit, warn
        self._steps: list[int] = []

    def note(self, failure: EnvFailure, step: int) -> None:
        """Report a failure, or raise if it is one too many."""
        self._steps = [*(each for each in self._steps if each > step - WINDOW_STEPS), step]
        if not self._limit:
            raise RunError(str(failure))
        if (count := len(self._steps)) > self._limit:
            raise RunError(
                f"{failure}\nThat makes {count} failures within {WINDOW_STEPS:,} steps of each environment, "
                "so the run stops. Remove their cause, or raise create_environment.max_failures."
            )
        self.warn(f"{failure}\nThe run goes on: this is failure {count} of {self._limit} allowed.")
