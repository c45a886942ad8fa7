"""Files that appear whole or not at all, and that say which format they have."""

import contextlib
import io
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from framework.errors import RunError, UserError

# One number for run.json, checkpoints and the policy file. docs/run-folder.md describes the format.
FORMAT_VERSION = 1


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}. Earlier files are unharmed.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def save_tensors(path: Path, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    buffer.seek(0)
    if unloadable := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise RunError(
            f"{path} could not be loaded again, as it would hold {', '.join(sorted(unloadable))}. Keep only "
            "tensors and built-in values in an algorithm's state."
        )
    write_atomically(path, buffer.getbuffer())


def load_tensors(path: Path, remedy: str) -> dict[str, Any]:
    """Load what `save_tensors` wrote. `remedy` is what the user can do if the file is damaged."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, pickle.UnpicklingError):
        content = None
    return check_version(content, path, remedy)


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
        raise UserError(f"{path} is damaged, or is not phasedrive's. {remedy}")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade phasedrive."
        )
    return content
