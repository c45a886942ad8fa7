"""The processes that share one run under torchrun. A process alone is the leader, and nothing here acts.

Every rank must make the same calls in the same order, but for `count`, `index` and `is_leader`.
"""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from framework.core.errors import Interrupted, RunError, UserError

T = TypeVar("T")

# Not torch's default group, which may be that of a program that only loads a policy.
_group: Any = None
_shared_error: BaseException | None = None


def count() -> int:
    return _group.size() if _group else 1


def count_on_machine() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if _group else 1


def index() -> int:
    return _group.rank() if _group else 0


def is_leader() -> bool:
    return index() == 0


def share_of(total: int, first: int = 0) -> int:
    """How many of `total` things this rank gets when they are dealt out in turn, after `first` others."""
    return len(range((index() - first) % count(), total, count()))


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, if torchrun started this one. The leader alone reports a shared error."""
    global _group
    if not dist.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if num_gpus := torch.cuda.device_count():
        if int(os.environ["LOCAL_WORLD_SIZE"]) > num_gpus:
            raise UserError(f"this machine has {num_gpus} GPUs. Lower torchrun's --nproc_per_node to that.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if num_gpus else "gloo")
    _group = dist.group.WORLD
    try:
        yield
    except BaseException as error:
        if not is_shared(error):
            raise
        gather(None)  # the first to leave makes torchrun stop the rest
        raise error if is_leader() else SystemExit(1) from None
    else:
        gather(None)
        dist.destroy_process_group()
    finally:
        _group = None


def set_timeout(seconds: float) -> None:
    """How long a rank waits for the others before it gives them up."""
    global _group
    if _group:
        _group = dist.new_group(timeout=timedelta(seconds=seconds))


def gather(value: T) -> list[T]:
    """Every rank's value, in their order."""
    values = [value] * count()
    if _group:
        with _in_contact():
            dist.all_gather_object(values, value, _group)
    return values


def add_up(tensor: Tensor) -> Tensor:
    """The sum over ranks, in place."""
    if _group:
        with _in_contact():
            dist.all_reduce(tensor, group=_group)
    return tensor


def stack(tensor: Tensor) -> Tensor:
    """Every rank's tensor, along a new first axis."""
    rows = tensor.new_zeros(count(), *tensor.shape)
    rows[index()] = tensor
    return add_up(rows)


def pool_moments(variance: Tensor, mean: Tensor, share: float | None = None) -> tuple[Tensor, Tensor]:
    """Those of all ranks' samples. `share` is this rank's part of them, where the parts are not equal."""
    if not _group:
        return variance, mean
    weight = torch.full_like(mean, 1 / count() if share is None else share)
    weights, variances, means = stack(torch.stack([weight, variance, mean])).unbind(1)
    pooled_mean = (weights * means).sum(0)
    return (weights * (variances + (means - pooled_mean) ** 2)).sum(0), pooled_mean


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """For a block without calls to the others. They meet after it, and one's error is everyone's."""
    global _shared_error
    error = None
    try:
        yield
    except (UserError, RunError, Interrupted) as caught:
        if not _group:
            raise
        error = caught
        if isinstance(error, RunError):  # it counts environments within the rank
            error.args = f"rank {index()}: {error.args[0]}", *error.args[1:]
    if errors := [each for each in gather(error) if each]:
        _shared_error = errors[0]
        raise _shared_error


def is_shared(error: BaseException) -> bool:
    """Whether all ranks are handling it, and so can still work together."""
    return not _group or error is _shared_error


@contextlib.contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            f"rank {index()} lost contact with another, which has died or was silent for "
            f"TrainerConfig.rank_timeout_seconds. The same command goes on from the last checkpoint. {error}"
        ) from None
