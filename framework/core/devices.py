"""The GPUs that torch can really use, and how they compute."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from framework.core.errors import RunError, UserError

_OR_CPU = "To train on the CPU, set the environment variable CUDA_VISIBLE_DEVICES to nothing."


def num_gpus() -> int:
    """Return the number of usable GPUs. Under a driver that is too old, torch counts some that are not."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def training_device() -> torch.device:
    """Return the GPU if there is one. Raise `UserError` if this build of torch has no code for it."""
    if not num_gpus():
        return torch.device("cpu")
    capability, built_for = torch.cuda.get_device_capability(), torch.cuda.get_arch_list()
    if torch.version.cuda and not any(_runs_on(each, capability) for each in built_for):
        build = "for CUDA 12.6" if capability < (7, 5) else "for a later CUDA"
        raise UserError(
            f"torch for CUDA {torch.version.cuda} cannot run on the {torch.cuda.get_device_name()} "
            f"(compute capability {capability[0]}.{capability[1]}). Install torch's build {build}, as "
            f"PyTorch's installation guide shows. {_OR_CPU}"
        )
    return torch.device("cuda")


def driver_warnings() -> list[str]:
    if num_gpus() or not torch.cuda.device_count():
        return []
    return [
        f"this machine's GPU is unusable, so the run is on the CPU. Install an NVIDIA driver for CUDA "
        f"{torch.version.cuda}, or a build of torch for the CUDA version that nvidia-smi shows."
    ]


@contextlib.contextmanager
def tf32(is_allowed: bool, device: torch.device) -> Iterator[None]:
    """Say whether a GPU may round to TF32 in the block. By default cuDNN's convolutions do.

    torch has an older switch, `allow_tf32`, and a newer, `fp32_precision`. Where they disagree, reading the
    older raises, as `torch.backends.cudnn.flags` does. So both are set, and only the newer is read.
    """
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    switches = [(cudnn, [cudnn.conv, cudnn.rnn]), (matmul, [matmul])] if device.type == "cuda" else []
    with contextlib.ExitStack() as stack:
        for backend, operations in switches:
            for operation in operations:
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            stack.callback(setattr, backend, "allow_tf32", operations[0].fp32_precision == "tf32")
            backend.allow_tf32 = is_allowed
            for operation in operations:
                operation.fp32_precision = "tf32" if is_allowed else "ieee"
        yield


@contextlib.contextmanager
def reporting_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        if isinstance(error, torch.AcceleratorError) and "out of memory" not in str(error):
            raise
        raise RunError(
            "the GPU is out of memory. Stop its other jobs, which nvidia-smi lists, choose another with "
            "CUDA_VISIBLE_DEVICES, or shrink the encoder."
        ) from None


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code, 'sm_80', runs on later cards of its generation, and 'compute_80' on all later ones."""
    built = divmod(int(re.sub(r"\D", "", architecture)), 10)
    return built <= capability and (architecture.startswith("compute") or built[0] == capability[0])
