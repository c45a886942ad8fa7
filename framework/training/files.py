"""Files that appear whole or not at all, and that say which format they have."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO

import torch

from framework.errors import RunError, UserError, write_error

# One number for run.json, checkpoints and the policy file. docs/run-folder.md describes the format.
FORMAT_VERSION = 1


class DamagedFileError(UserError):
    pass


def write_atomically(path: Path, content: bytes) -> None:
    with _replacing(path) as file:
        file.write(content)


def save_tensors(path: Path, content: Mapping[str, Any]) -> None:
    with _replacing(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)
        file.flush()
        if unloadable := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise RunError(
                f"{path} could not be loaded again, as it would hold {', '.join(sorted(unloadable))}. Keep "
                "only tensors and built-in values in an algorithm's state."
            )


def load_tensors(path: Path, remedy: str) -> dict[str, Any]:
    """Load what `save_tensors` wrote. `remedy` is what the user can do if the file is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            is_intact = archive.testzip() is None
        content = torch.load(path, map_location="cpu", weights_only=True) if is_intact else None
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, UnpicklingError, zipfile.BadZipFile):
        content = None
    return check_version(content, path, remedy)


def remove_partial_files(folder: Path) -> None:
    """A kill during a save leaves one."""
    for path in folder.glob(".*.partial"):
        path.unlink()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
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
    """Or a power cut could undo the renaming, after an older file has been removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def load_weights(module: torch.nn.Module, state_dict: Mapping[str, Any], path: Path) -> None:
    try:
        module.load_state_dict(state_dict)
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit the network that the conf builds now. Restore the code of your encoder or "
            f"environment as it was, or train in another --root_dir. {error}"
        ) from None


def check_version(content: Any, path: Path, remedy: str) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise DamagedFileError(f"{path} is damaged, or is not phasedrive's. {remedy}")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade phasedrive."
        )
    return content
