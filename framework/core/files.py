"""Files that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock
import platformdirs

from framework.core.errors import UserError, write_error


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


@contextlib.contextmanager
def output_file(target: Path, flag: str, *suffixes: str) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `target` only if the block succeeds."""
    if target.suffix.lower() not in suffixes:
        raise UserError(f"{flag} must end in {' or '.join(suffixes)}, and {target} does not.")
    if target.is_dir():
        raise UserError(f"{target} is a folder. Give {flag} the name of a file.")
    with scratch_folder(target, flag) as folder:
        yield (partial := folder / f"partial{target.suffix}")
        partial.replace(target)


@contextlib.contextmanager
def scratch_folder(target: Path, flag: str) -> Iterator[Path]:
    """Yield a temporary folder beside `target`, and remove any there that a killed command left."""
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.suppress(FileExistsError):  # if it is a file, the next lines say so
                target.parent.mkdir(parents=True)
            for lock in list(target.parent.glob(".partial-*/lock")):
                with contextlib.suppress(OSError), filelock.FileLock(lock, blocking=False):  # Timeout is one
                    shutil.rmtree(lock.parent)
            made = tempfile.TemporaryDirectory(None, ".partial-", target.parent, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made)).absolute()
            stack.enter_context(filelock.FileLock(folder / "lock"))
        except OSError as error:
            raise UserError(f"cannot write {target}: {error.strerror}. Give another {flag}.") from None
        yield folder
