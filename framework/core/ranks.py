"""Collective operations between the ranks of a torchrun job. In a single process they are no-ops.

Every rank must make the same communicating calls in the same order. A single process is the leader.
"""

import contextlib
import importlib
import os
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from framework.core import devices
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
    """Return how many of `total` items this rank gets when dealt round-robin after `first` others."""
    return len(range((index() - first) % count(), total, count()))


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, if torchrun started this one. The leader alone reports a shared error."""
    global _group
    if not dist.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if num_gpus := devices.num_gpus():
        if int(os.environ["LOCAL_WORLD_SIZE"]) > num_gpus:
            raise UserError(f"this machine has {num_gpus} GPUs. Lower torchrun's --nproc_per_node to that.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Optimisers import this. Imported later, its default arguments would keep the group and so Gloo's
    # threads alive, and one that is still busy when Python exits aborts the process.
    importlib.import_module("torch.distributed.nn")
    store, rank, size = next(dist.rendezvous("env://"))  # type: ignore[attr-defined]
    store = dist.PrefixStore(_name_of_attempt(store, rank, size), store)  # type: ignore[attr-defined]
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if num_gpus else "gloo", store=store, rank=rank, world_size=size
    )
    _group = dist.group.WORLD
    try:
        yield
    except BaseException as error:
        if not is_shared(error):
            raise
        gather(None)  # the first to leave makes torchrun stop the rest
        dist.destroy_process_group()
        raise error if is_leader() else SystemExit(1) from None
    else:
        gather(None)
        dist.destroy_process_group()
    finally:
        _group = None


def _name_of_attempt(store: Any, rank: int, size: int) -> str:
    """Agree on a new name for this attempt's keys, as torchrun's store still holds the last one's addresses.

    Machines may count restarts differently, so each rank calls with a token, and the leader answers to it.
    """
    token = uuid.uuid4().hex
    if rank:
        store.set(f"caller/{rank}", token)
        name = store.get(f"answer/{token}").decode()
        store.set(f"{name}/heard/{rank}", "")
        return name
    for other in range(1, size):
        while not store.check([f"{token}/heard/{other}"]):
            store.set(f"answer/{store.get(f'caller/{other}').decode()}", token)
            time.sleep(0.02)
    return token


def set_timeout(seconds: float) -> None:
    """Set how long a rank waits for the others in a collective operation before it fails."""
    global _group
    if _group:
        _group = dist.new_group(timeout=timedelta(seconds=seconds))


def gather(value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    values = [value] * count()
    if _group:
        with _in_contact():
            dist.all_gather_object(values, value, _group)
    return values


def add_up(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all ranks in place, and return it."""
    if _group:
        with _in_contact():
            dist.all_reduce(tensor, group=_group)
    return tensor


def stack(tensor: Tensor) -> Tensor:
    """Return every rank's tensor stacked along a new first axis, [rank, ...]."""
    rows = tensor.new_zeros(count(), *tensor.shape)
    rows[index()] = tensor
    return add_up(rows)


def pool_moments(variance: Tensor, mean: Tensor, weight: float) -> tuple[Tensor, Tensor, float]:
    """Return the variance, the mean and the weight of all ranks' samples together, given this rank's."""
    if not _group:
        return variance, mean, weight
    weights, variances, means = stack(torch.stack([torch.full_like(mean, weight), variance, mean])).unbind(1)
    shares = weights / weights.sum(0)
    pooled_mean = (shares * means).sum(0)
    pooled_variance = (shares * (variances + (means - pooled_mean) ** 2)).sum(0)
    return pooled_variance, pooled_mean, weights.sum(0).flatten()[0].item()


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Synchronise the ranks after the block, and raise on all of them an error that any one met in it.

    This covers `UserError`, `RunError` and `Interrupted`. The block must make no collective calls.
    """
    global _shared_error
    error = None
    try:
        yield
    except (UserError, RunError, Interrupted) as caught:
        if not _group:
            raise
        error = caught
        if isinstance(error, RunError):  # its message numbers environments within this rank
            error.args = f"rank {index()}: {error.args[0]}", *error.args[1:]
    if errors := [each for each in gather(error) if each]:
        _shared_error = errors[0]
        raise _shared_error


def is_shared(error: BaseException) -> bool:
    """Return whether all ranks are handling `error`, and so can still make collective calls."""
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
