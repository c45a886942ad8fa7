"""What this machine, or the container within it, can still give a run."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
from torch import nn

from framework.core.errors import UserError

_TRAINING_COPIES = 4  # weights, gradients, and two for Adam
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: its controller, the limit's file, and the memory that cannot be dropped.
_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def free_host_bytes() -> int:
    return min([psutil.virtual_memory().available, *_free_in_control_groups()])


def free_shared_bytes() -> int:
    """Return the free space for shared memory, in /dev/shm or the temporary folder.

    Where /dev/shm is too small, as in a container, multiprocessing maps a temporary file instead.
    """
    return max(
        shutil.disk_usage(each).free for each in ("/dev/shm", tempfile.gettempdir()) if Path(each).is_dir()
    )


def free_device_bytes(device: torch.device) -> int:
    """Return the GPU's free memory, plus what this process has reserved already."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


def free_disk_bytes(folder: Path) -> int:
    """Return the free space on the disk of `folder`, which need not exist yet."""
    return shutil.disk_usage(
        next(each for each in (folder, *folder.absolute().parents) if each.exists())
    ).free


@contextlib.contextmanager
def weights_that_fit() -> Iterator[None]:
    """Raise `UserError` if a network built in the block is too large to train in the free memory.

    A layer registers its weights before it touches their memory, so the refusal comes in time.
    """
    free_bytes, sizes = free_host_bytes(), []
    refusal = UserError(
        f"the network, with its gradients and optimiser, does not fit the {free_bytes / 1e9:.1f} GB of free "
        "memory. Make the encoder smaller."
    )

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        sizes.append(parameter.nbytes)
        if _TRAINING_COPIES * sum(sizes) > free_bytes:
            raise refusal

    with nn.modules.module.register_module_parameter_registration_hook(count):
        try:
            yield
        except (RuntimeError, TypeError) as error:
            # A size past 64 bits overflows before anything is allocated.
            if isinstance(error, torch.OutOfMemoryError) or not re.search("allocate|[Oo]verflow", str(error)):
                raise
            raise refusal from None


def _free_in_control_groups() -> list[int]:
    """Return the bytes left under the limit of each control group that holds this process."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    paths = {controller: Path(path) for _, controller, path in (line.split(":", 2) for line in lines)}
    free = []
    for controller, limit_file, kinds in _VERSIONS:
        for group in (paths[controller], *paths[controller].parents) if controller in paths else ():
            folder = _GROUPS / controller / group.relative_to("/")
            if (folder / limit_file).exists() and (
                limit := (folder / limit_file).read_text().strip()
            ) != "max":
                statistics = folder / "memory.stat"  # which some sandboxes lack
                used = dict(
                    map(str.split, statistics.read_text().splitlines() if statistics.exists() else ())
                )
                free.append(int(limit) - sum(int(used.get(kind, 0)) for kind in kinds))
    return free
