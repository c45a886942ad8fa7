"""Saves and loads tensors in files that carry a format version and checksums."""

import copy
import zipfile
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from framework.core.errors import RunError, UserError
from framework.core.files import replacing
from framework.core.migrations import FORMAT_VERSION, migrate_file
from framework.core.stored import Keys, require_keys


def save_tensors(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **_on_cpu(content)}, file)
        file.flush()
        if unloadable := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise RunError(
                f"{path} could not be loaded again, as it would hold {', '.join(sorted(unloadable))}. Keep "
                "only tensors and built-in values in an algorithm's state."
            )


def load_tensors(path: Path, remedy: str, keys: Keys | None = None) -> dict[str, Any]:
    """Load what `save_tensors` wrote, which must have `keys`. `remedy` is the advice if it is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            is_intact = archive.testzip() is None
        content = torch.load(path, map_location="cpu", weights_only=True) if is_intact else None
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, UnpicklingError, zipfile.BadZipFile):
        content = None
    return require_keys(migrate_file(content, path, remedy), keys or {}, path, remedy)


def load_weights(module: torch.nn.Module, state_dict: Mapping[str, Any], path: Path) -> None:
    try:
        module.load_state_dict(state_dict)
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit the network that the conf builds now. Restore the code of your encoder or "
            f"environment as it was, or train in another --root_dir. {error}"
        ) from None


def _on_cpu(value: Any) -> Any:
    """Return nested containers with their tensors on the CPU, so that any machine can load them."""
    if isinstance(value, dict):
        moved = copy.copy(value)  # a state dict has attributes too
        for key, each in value.items():  # not `update`, which a Counter takes for counting
            moved[key] = _on_cpu(each)
        return moved
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value
