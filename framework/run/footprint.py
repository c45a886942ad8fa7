"""Measures the bytes that one step takes in an observation store.

Pictures compress, so they are sampled, unless the environment declares their size.
"""

import contextlib
import math
import time
from dataclasses import dataclass

import numpy as np

from framework.collect.environment import Environments
from framework.collect.seeding import SEED_RANGES
from framework.core.errors import RunError
from framework.core.random_streams import random_streams_kept
from framework.core.spaces import leaf_spaces
from framework.data.packing import Compressed, choose_packing
from framework.data.store import ObservationStore
from framework.evaluation.actors import random_actor
from framework.run.experiment import Experiment

_MAX_STEPS, _MAX_SECONDS = 200, 2.0
_SPARE_FACTOR = 1.25  # a store keeps a quarter to spare
_SAVING_BYTES_PER_PLANE = 200  # the tables that find shared planes


@dataclass(frozen=True)
class Footprint:
    """The bytes that one step's observation takes: raw, in a store, in a checkpoint and while saving."""

    raw: int
    stored: float
    on_disk: float
    while_saving: float  # on top of `stored`


def measure_footprint(experiment: Experiment) -> Footprint:
    environments = experiment.environments
    entries = [
        (s.shape or (), np.dtype(s.dtype)) for s in leaf_spaces(environments.spaces.observation).values()
    ]
    raw = sum(math.prod(shape) * dtype.itemsize for shape, dtype in entries)
    if pictures := [each for entry in entries if isinstance(each := choose_packing(*entry), Compressed)]:
        if picture_bytes := environments.suite.picture_bytes:
            plain = raw - sum(math.prod(each.shape) * each.dtype.itemsize for each in pictures)
            on_disk = plain + picture_bytes
            tables = _SAVING_BYTES_PER_PLANE * sum(each.num_planes for each in pictures)
            return Footprint(raw, plain * _SPARE_FACTOR + picture_bytes, on_disk, on_disk + tables)
        # Training reports a failing environment, and may survive it.
        with experiment.conf.applied(), contextlib.suppress(RunError):
            return _sampled(environments, raw)
    return Footprint(raw, raw * _SPARE_FACTOR, raw, raw)


def _sampled(environments: Environments, raw: int) -> Footprint:
    """Measure the footprint of observations that random actions produce."""
    frames, seed = ObservationStore(), SEED_RANGES["train"][0]
    act, space = random_actor(environments.spaces.action, seed), environments.spaces.action
    with random_streams_kept(), environments.for_evaluation(1) as envs:
        envs.reset([seed] * environments.num_seats)
        now, deadline = envs.buffers.started, time.monotonic() + _MAX_SECONDS
        index, rows = frames.append(now), range(environments.num_seats)
        while len(frames) < _MAX_STEPS * len(rows) and time.monotonic() < deadline:
            actions = [act({key: array[row] for key, array in now.items()}) for row in rows]
            envs.step(np.array(actions, space.dtype), [seed + len(frames)] * len(rows))
            index = frames.append(now := envs.buffers.latest(slice(None)), index)
    columns = frames.state_dict()["columns"].values()
    on_disk = sum(getattr(each, "nbytes", 0) for column in columns for each in column.values()) / len(frames)
    num_planes = sum(len(column.get("lengths", ())) for column in columns) / len(frames)
    return Footprint(
        raw, frames.nbytes / len(frames), on_disk, on_disk + _SAVING_BYTES_PER_PLANE * num_planes
    )
