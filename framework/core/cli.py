"""What every command line shares: flags, output, exit statuses and error messages."""

import argparse
import contextlib
import importlib.util
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn, TextIO

from framework.core.console import guard_screen
from framework.core.errors import Interrupted, RunError, UserError, require_linux


def add_gin_param(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_param",
        action="append",
        default=[],
        metavar="'NAME=VALUE'",
        help="a binding that overrides the conf; repeatable",
    )


def add_conf_flags(parser: argparse.ArgumentParser, root_dir_help: str, dry_run_help: str) -> None:
    parser.add_argument("--conf", required=True, type=path, action="append", help="a gin file: yours or ours")
    parser.add_argument("--root_dir", type=path, help=root_dir_help)
    add_gin_param(parser)
    parser.add_argument("--dry_run", action="store_true", help=dry_run_help)
    add_import_flags(parser)


def one_conf(parser: argparse.ArgumentParser, args: argparse.Namespace) -> Path:
    if len(args.conf) > 1:
        parser.error("give one --conf. To combine several, write a conf that includes them.")
    return args.conf[0]


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root_dir", required=True, type=path, help="the run folder")
    add_policy_choice(parser)


def add_policy_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        default="last",
        metavar="last|best|FILE",
        help="the last one saved (the default), the best on validation episodes, or a checkpoint",
    )
    add_import_flags(parser)


def add_import_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_mutually_exclusive_group()
    for flag, is_allowed, meaning in (
        ("--allow_imports", True, "let a stored run import Python modules that you have not trained with"),
        ("--no_imports", False, "refuse a stored run that names any Python modules but ours"),
    ):
        flags.add_argument(flag, dest="allow_imports", action="store_const", const=is_allowed, help=meaning)


def add_episode_flags(parser: argparse.ArgumentParser, num_episodes: int) -> None:
    parser.add_argument(
        "--num_episodes", type=int, default=num_episodes, help="how many (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the first one's; the next has the next (default: 0)"
    )
    parser.add_argument("--sample", action="store_true", help="draw actions as training does, not greedily")
    add_gin_param(parser)


def add_fast_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fast", action="store_true", help="in our compiled simulator, and not in the original"
    )


def path(text: str) -> Path:
    """Parse a path flag. Expand `~`, which the shell leaves alone in --flag=~/x, and refuse an empty path."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


@contextlib.contextmanager
def only_output() -> Iterator[TextIO]:
    """Yield standard output for the result alone, and send all other prints, also C's, to standard error."""
    descriptor = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    yield (result := io.StringIO())
    try:
        with contextlib.suppress(BrokenPipeError), os.fdopen(descriptor, "w", errors="replace") as output:
            output.write(result.getvalue())
    except OSError as error:
        raise RunError(f"cannot write the result: {error.strerror}.") from None


def run_command(command: Callable[[], None]) -> NoReturn:
    """Run `command` and exit: 0 done, 2 a user's mistake, 1 a failure, 128 + signal when interrupted."""
    guard_screen()
    try:
        require_linux()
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
    installed = Path(__file__).resolve().parents[2]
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
