"""Recorded episodes in Minari's format, read as rollouts whose actions are a teacher's advice."""

import functools
import hashlib
import importlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space

from framework.collect.contract import category_bounds
from framework.core.errors import UserError
from framework.core.migrations import task_of_dataset
from framework.core.spaces import PLAIN_KEY, Arrays, Spaces, describe_misfit, entries_of, leaf_spaces
from framework.data.rollout import Rollout
from framework.data.signals import TEACHER_ACTION
from framework.data.store import ObservationStore

_SETTING = "TrainerConfig.dataset"
_HELD_OUT_SHARE, _MAX_HELD_OUT_EPISODES, _MAX_HELD_OUT_STEPS = 0.1, 100, 2048
_ROUNDING = 1e-5  # by which an action may pass its bounds
_DAMAGE = (OSError, ValueError, LookupError, AssertionError, TypeError)  # what Minari makes of a bad file

Piece = tuple[int, np.ndarray]  # an episode's number, and some of its steps


def import_minari() -> Any:
    try:
        importlib.import_module("h5py")
        return importlib.import_module("minari")
    except ImportError:
        raise UserError(
            "recordings need Minari. In phasedrive's folder, run: pip install '.[minari]'"
        ) from None


class Dataset:
    """A local Minari dataset, of which one episode at a time is in memory. A tenth is held out.

    Args:
        name: its folder, or its id among Minari's local datasets.
        spaces: what the algorithm reads. The dataset may have further entries.
    """

    def __init__(self, name: str, spaces: Spaces, stack_size: int, seed: int) -> None:
        self._name, self._stack_size, self._seed = name, stack_size, seed
        self._entries, self._action_space = leaf_spaces(spaces.observation), spaces.action
        self._episodes = _open(name)
        if misfit := describe_misfit(
            spaces,
            Spaces(self._episodes.observation_space, self._episodes.action_space),
            "this run",
            "the dataset",
        ):
            raise UserError(f"the dataset {name} does not fit: {misfit}. Record it with this conf.", _SETTING)
        count = len(self._episodes)
        if count < 2:
            raise UserError(
                f"{name} needs two episodes or more, as some are held out. Record more.", _SETTING
            )
        try:
            described = self._episodes.storage.get_episode_metadata(range(count))
            self._lengths = np.array([each["total_steps"] for each in described], np.int64)
        except _DAMAGE as error:
            raise _damaged(name, error) from None
        # Not by the run's seed, so that runs can be compared by their held-out loss.
        order = np.random.default_rng(0).permutation(count)
        num_held_out = min(max(1, round(_HELD_OUT_SHARE * count)), _MAX_HELD_OUT_EPISODES)
        self._held_out, self._training = order[:num_held_out], order[num_held_out:]
        self.num_steps = int(self._lengths[self._training].sum())  # in one pass
        self._read_episode = functools.lru_cache(maxsize=1)(self._load_episode)

    def __str__(self) -> str:
        return (
            f"{self._name}: {self.num_steps:,} steps in {len(self._training):,} episodes, and "
            f"{len(self._held_out)} held out"
        )

    @property
    def task(self) -> dict[str, Any] | None:
        """The `describe_task` of its recording. Another program's dataset names its environment at most."""
        metadata = self._episodes.storage.metadata
        if (task := task_of_dataset(metadata)) or not (spec := metadata.get("env_spec")):
            return task
        return {
            "configurables": [],
            "settings": {"create_environment.env_name": repr(json.loads(spec)["id"])},
        }

    @functools.cached_property
    def digest(self) -> str:
        """A short hash of the episodes' lengths and of one's actions, which tells recordings apart."""
        self._read_episode(number := int(self._training[0]))  # which checks it
        actions = np.asarray(self._episodes[number].actions)
        return hashlib.sha256(self._lengths.tobytes() + actions.tobytes()).hexdigest()[:8]

    def read(self, first: int, count: int) -> Rollout:
        """Return `count` steps, [count, 1], from step `first` of endless passes over shuffled episodes."""
        return self._rollout(self._pieces(first, count))

    @functools.cached_property
    def held_out(self) -> Rollout:
        """Steps spread evenly over the episodes that `read` never gives."""
        stride = -(-int(self._lengths[self._held_out].sum()) // _MAX_HELD_OUT_STEPS)
        return self._rollout((each, np.arange(0, self._lengths[each], stride)) for each in self._held_out)

    def _pieces(self, first: int, count: int) -> Iterator[Piece]:
        first_pass, skipped = divmod(first, self.num_steps)
        for number in itertools.count(first_pass):
            order = np.random.default_rng([self._seed, number]).permutation(self._training)
            ends = self._lengths[order].cumsum()
            for place in range(int(np.searchsorted(ends, skipped, side="right")), len(order)):
                length = self._lengths[order[place]]
                steps = np.arange(max(0, skipped - (ends[place] - length)), length)[:count]
                yield order[place], steps
                if not (count := count - len(steps)):
                    return
            skipped = 0

    def _rollout(self, pieces: Iterable[Piece]) -> Rollout:
        frames, parts = ObservationStore(), []
        for number, steps in pieces:
            entries, columns = self._read_episode(int(number))
            # Each step's stack and then its next frame. An episode's first frame is repeated.
            windows = np.maximum(0, steps[:, None] + np.arange(1 - self._stack_size, 2))
            distinct, places = np.unique(windows, return_inverse=True)
            index = frames.append({key: each[distinct] for key, each in entries.items()})[
                places.reshape(windows.shape)
            ]
            parts.append((index[:, :-1], index[:, 1:], *(each[steps] for each in columns)))
        now, following, action, reward, terminated, truncated = (
            torch.from_numpy(np.concatenate(each)[:, None]) for each in zip(*parts, strict=True)
        )
        steps_taken = frames, now, following, action, reward, terminated, truncated
        return Rollout(*steps_taken, {}, np.zeros(1, bool), {TEACHER_ACTION: action})

    def _load_episode(self, number: int) -> tuple[Arrays, list[np.ndarray]]:
        """Return an episode's observations, and its actions, rewards, terminations and truncations."""
        try:
            episode = self._episodes[number]
            found = entries_of(self._episodes.observation_space, episode.observations)
        except _DAMAGE as error:
            raise _damaged(f"episode {number} of {self._name}", error) from None
        length, flag = int(self._lengths[number]), Discrete(2)
        try:
            entries = {
                key: _checked(found[key], f"observations['{key}']", space, length + 1)
                for key, space in self._entries.items()
            }
            return entries, [
                _checked(episode.actions, "actions", self._action_space, length, is_bounded=True),
                _checked(episode.rewards, "rewards", Box(-np.inf, np.inf, ()), length),
                _checked(episode.terminations, "terminations", flag, length).astype(bool),
                _checked(episode.truncations, "truncations", flag, length).astype(bool),
            ]
        except (ValueError, TypeError) as error:
            raise UserError(
                f"episode {number} of the dataset {self._name} is faulty: {error}. Correct it, or record the "
                "dataset again.",
                _SETTING,
            ) from None


def _checked(stored: Any, name: str, space: Space, num_rows: int, is_bounded: bool = False) -> np.ndarray:
    """Return a column as [row, *the space's shape], or raise `ValueError` with what is wrong with it.

    A Box's bounds count only if `is_bounded`, as many simulators' observations exceed their own.
    """
    values, shape = np.asarray(stored), space.shape or ()
    if values.shape[:1] != (num_rows,):
        raise ValueError(f"its {name} have {len(np.atleast_1d(values))} rows, and its steps need {num_rows}")
    if [each for each in values.shape[1:] if each != 1] != [each for each in shape if each != 1]:
        raise ValueError(f"its {name} have the shape {values.shape[1:]}, and their space has {shape}")
    values = values.reshape(num_rows, *shape)
    # Whole numbers are finite, and pictures are too large to scan for nothing.
    if isinstance(space, Box) and not is_bounded and values.dtype.kind in "iu":
        return values.astype(space.dtype, copy=False)
    is_wrong = ~np.isfinite(values)
    if not isinstance(space, Box):
        low, high = category_bounds(space).get(PLAIN_KEY, (0, 1))
        is_wrong |= (values < low) | (values > high) | (values % 1 != 0)
    elif is_bounded:
        is_wrong |= (values < space.low - _ROUNDING) | (values > space.high + _ROUNDING)
    if is_wrong.any():
        place = tuple(np.argwhere(is_wrong)[0])
        raise ValueError(f"row {place[0]} of its {name} has {values[place]}, which is not within {space}")
    return values.astype(space.dtype, copy=False)


def _open(name: str) -> Any:
    minari, folder = import_minari(), Path(name).expanduser()
    try:
        folder = folder if folder.is_dir() else minari.storage.get_dataset_path(name)
        if not folder.is_dir():
            raise FileNotFoundError
        folder = folder / "data" if (folder / "data").is_dir() else folder
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not metadata.keys() >= {"observation_space", "action_space"}:
            # Minari would build the environment to learn them, and so run whatever code the file names.
            raise ValueError("its metadata lacks its spaces")
        return minari.MinariDataset(folder)
    except FileNotFoundError:
        raise UserError(
            f"there is no dataset '{name}'. Give a folder that framework.record wrote, or the id of one of "
            "Minari's local datasets.",
            _SETTING,
        ) from None
    except (*_DAMAGE, ImportError) as error:
        raise _damaged(name, error) from None


def _damaged(name: str, error: Exception) -> UserError:
    return UserError(
        f"Minari cannot read {name} ({error}). Give another dataset, or record it again.", _SETTING
    )
