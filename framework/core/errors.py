"""The failures that a command reports in one message."""

import difflib
import platform
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input.

    `setting` picks the conf's line to show: 'Name.parameter' for a binding, '@Name' for a reference.
    """

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        # gin appends its call stack to str(error); this attribute stays clean.
        self.message = message
        self.setting = setting


class RunError(Exception):
    """A failure while running, whose message says all that a traceback would."""


class NonFiniteError(RunError):
    """A NaN or infinity stopped the run. Its arguments are what was seen, the likely cause and a remedy."""

    def __str__(self) -> str:
        seen, cause, remedy = self.args
        return f"{seen}\n  Likely cause: {cause}\n  Try: {remedy}"


class NonFiniteStepError(NonFiniteError):
    """An environment gave a non-finite observation or reward, which nothing has learnt from yet."""


def write_error(path: object, error: OSError) -> RunError:
    return RunError(
        f"cannot write {path}: {error.strerror}. Earlier checkpoints are unharmed: make room, and the same "
        "command goes on from the latest."
    )


def require_linux() -> None:
    if platform.system() != "Linux":
        raise UserError(
            f"phasedrive runs on Linux, and this is {platform.system()}. Use a Linux container or WSL."
        )


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name nearest to `name`, or lists a few if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(valid)}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    closest = difflib.get_close_matches(name.lower(), by_lower, n=8, cutoff=0)
    return f"Valid names include: {', '.join(by_lower[key] for key in closest)}." if closest else ""


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP stopped the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
