"""Recorded episodes in Minari's format, read as rollouts whose actions are a teacher's advice."""

import functools
import hashlib
import importlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from framework.core.errors import UserError
from framework.core.spaces import Spaces, describe_misfit, entries_of, leaf_spaces
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore

_SETTING = "TrainerConfig.dataset"
_HELD_OUT_SHARE, _MAX_HELD_OUT_EPISODES, _MAX_HELD_OUT_STEPS = 0.1, 100, 2048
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
        self._entries, self._action_dtype = leaf_spaces(spaces.observation), spaces.action.dtype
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

    @functools.cached_property
    def digest(self) -> str:
        """A short hash of the episodes' lengths and of one's actions, which tells recordings apart."""
        actions = np.asarray(self._load_episode(int(self._training[0]))[1].actions)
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
            entries, episode = self._read_episode(int(number))
            # Each step's stack and then its next frame. An episode's first frame is repeated.
            windows = np.maximum(0, steps[:, None] + np.arange(1 - self._stack_size, 2))
            distinct, places = np.unique(windows, return_inverse=True)
            index = frames.append({key: each[distinct] for key, each in entries.items()})[
                places.reshape(windows.shape)
            ]
            columns = (
                episode.rewards.astype(np.float32),
                episode.terminations.astype(bool),
                episode.truncations.astype(bool),
            )
            actions = np.asarray(episode.actions, self._action_dtype)
            parts.append((index[:, :-1], index[:, 1:], *(each[steps] for each in (actions, *columns))))
        now, following, action, reward, terminated, truncated = (
            torch.from_numpy(np.concatenate(each)[:, None]) for each in zip(*parts, strict=True)
        )
        advice = {"teacher_action": action}
        return Rollout(
            frames, now, following, action, reward, terminated, truncated, advice, np.zeros(1, bool)
        )

    def _load_episode(self, number: int) -> tuple[dict[str, np.ndarray], Any]:
        try:
            episode = self._episodes[number]
        except _DAMAGE as error:
            raise _damaged(self._name, error) from None
        found = entries_of(self._episodes.observation_space, episode.observations)
        return {key: np.asarray(found[key], space.dtype) for key, space in self._entries.items()}, episode


def _open(name: str) -> Any:
    minari, folder = import_minari(), Path(name).expanduser()
    try:
        if folder.is_dir():
            return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        return minari.load_dataset(name, download=False)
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
