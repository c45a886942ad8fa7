"""What every command line shares: exit statuses and error messages."""

import argparse
import importlib.util
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from framework.errors import RunError, UserError
from framework.training.signals import Interrupted


def add_gin_param(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_param",
        action="append",
        default=[],
        metavar="'NAME=VALUE'",
        help="a binding that overrides the conf; repeatable",
    )


def path(text: str) -> Path:
    """The type of a path flag. The shell leaves the ~ of --flag=~/x alone, and an unset variable is empty."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def run_command(command: Callable[[], None]) -> NoReturn:
    """Run `command` and exit: 0 done, 2 a user's mistake, 1 a failure, 128 + signal when interrupted."""
    try:
        _refuse_shadowed_packages()
        command()
    except UserError as error:
        _exit(2, f"error: {error.message}")
    except RunError as error:
        _exit(1, f"error: {error}")
    except Interrupted as interruption:
        _exit(128 + interruption.signal_number, "Interrupted.")
    except KeyboardInterrupt:
        _exit(128 + signal.SIGINT, "Interrupted.")
    sys.exit(0)


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _refuse_shadowed_packages() -> None:
    installed = Path(__file__).resolve().parents[1]
    for name in ("algorithms", "envs"):
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:
            continue
        origin = Path(spec.origin).resolve()
        found = origin.parent if spec.submodule_search_locations else origin
        if found != installed / name:
            raise UserError(
                f"{found} hides phasedrive's own '{name}' package. Rename it, or run from another folder."
            )
