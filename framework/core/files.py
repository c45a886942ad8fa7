"""Files that appear whole or not at all, and that say which format they have."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from framework.core.errors import UserError, write_error

# One number for run.json, checkpoints and the policy file. docs/run-folder.md describes the format.
FORMAT_VERSION = 1


class DamagedFileError(UserError):
    pass


def cache_folder() -> Path:
    """Return the user's folder for what can be made again, under XDG_CACHE_HOME."""
    return platformdirs.user_cache_path("phasedrive")


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Delete the temporary files that a kill during a save leaves in `folder`."""
    for path in folder.glob(".*.partial"):
        path.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield an open file that is flushed to the disk and takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch's writer hides it
        if not isinstance(cause, OSError):
            raise
        raise write_error(path, cause) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _sync_folder(folder: Path) -> None:
    """Flush a folder to the disk, so that a power cut cannot undo a rename after an older file is removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_version(content: Any, path: Path, remedy: str) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise DamagedFileError(f"{path} is damaged, or is not phasedrive's. {remedy}")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade phasedrive."
        )
    return content


@contextlib.contextmanager
def output_file(target: Path, flag: str, *suffixes: str) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `target` only if the block succeeds."""
    if target.suffix.lower() not in suffixes:
        raise UserError(f"{flag} must end in {' or '.join(suffixes)}, and {target} does not.")
    partial = target.with_name(f".partial-{os.getpid()}{target.suffix}")
    try:
        if target.is_dir():
            raise UserError(f"{target} is a folder. Give {flag} the name of a file.")
        with contextlib.suppress(FileExistsError):  # if it is a file, the next line says so
            target.parent.mkdir(parents=True)
        partial.touch()
    except OSError as error:
        raise UserError(f"cannot write {target}: {error.strerror}. Give another {flag}.") from None
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
