"""The episodes in flight, each as its seed and its actions, which is all that it takes to rebuild it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from framework.collect.curriculum import seed_with_difficulty
from framework.collect.env_batch import EnvBatch
from framework.collect.failures import EnvFailure
from framework.collect.seeding import training_seed
from framework.core import ranks
from framework.core.spaces import Arrays

MAX_REBUILT_STEPS = 20_000  # an endless episode must not take endless memory, nor hours to rebuild


class Journal:
    """Records the seed and actions of each environment's current episode, and replays them to rebuild it."""

    def __init__(self, run_seed: int, episodes_started: Sequence[int]) -> None:
        self._run_seed, self.episodes_started = run_seed, list(episodes_started)
        self._plain_next_seeds = np.array(
            [self._seed(row, count) for row, count in enumerate(episodes_started)], np.int64
        )
        self.set_difficulty(None)
        self._seeds = [0] * len(episodes_started)  # of the episodes in flight, once they start or are loaded
        self._actions: list[np.ndarray] = []  # of all environments, at each of the latest steps
        self._starts = np.zeros(len(episodes_started), np.int64)  # each episode's first index in `_actions`
        self._ends = self._starts.copy()  # the index of each episode's next step
        self._rollout_start = 0

    def set_difficulty(self, difficulty: float | None) -> None:
        """Set the difficulty of the episodes that start from now on."""
        self._difficulty = difficulty
        self.next_seeds: list[int] = self._with_difficulty(self._plain_next_seeds).tolist()

    def start(self, row: int) -> int:
        """Note that this environment starts an episode, and return its seed."""
        self._seeds[row], self._starts[row] = self.next_seeds[row], self._ends[row]
        self.episodes_started[row] += 1
        self._plain_next_seeds[row] = seed = self._seed(row, self.episodes_started[row])
        self.next_seeds[row] = self._with_difficulty(seed)
        return self._seeds[row]

    def add(self, rows: np.ndarray, rollout_actions: list[np.ndarray]) -> None:
        """Record that the environments `rows` have taken a step.

        The action arrays are kept and not copied, as environments that lag fill in their rows later.
        """
        self._actions += rollout_actions[len(self._actions) - self._rollout_start :]
        self._ends[rows] += 1

    def end_rollout(self) -> None:
        """Drop the steps that no episode in flight needs. One that grows too long gets a negative start."""
        first = max(0, int(self._starts.min()), len(self._actions) - MAX_REBUILT_STEPS)
        self._actions, self._starts, self._ends = (
            self._actions[first:],
            self._starts - first,
            self._ends - first,
        )
        self._rollout_start = len(self._actions)

    def copy(self) -> "Journal":
        """Return a copy whose `state_dict` later steps do not change."""
        kept = copy.copy(self)
        kept._actions, kept._starts, kept._seeds = list(self._actions), self._starts.copy(), list(self._seeds)
        return kept

    def state_dict(self) -> dict[str, Any]:
        return {
            "actions": torch.from_numpy(np.array(self._actions)),
            "starts": torch.from_numpy(self._starts),
            "seeds": self._seeds,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._actions, self._starts = list(state["actions"].numpy()), state["starts"].numpy().copy()
        by_counts = (self._seed(row, max(0, count - 1)) for row, count in enumerate(self.episodes_started))
        self._seeds = list(state.get("seeds", by_counts))
        self._ends[:] = self._rollout_start = len(self._actions)

    def rebuild(self, envs: EnvBatch, rows: Collection[int], last_observations: Arrays) -> set[int]:
        """Replay the episodes of `rows`, and return the rows that arrive at their last observation."""
        size = len(self._starts)
        is_live = np.isin(np.arange(size), list(rows)) & (self._starts >= 0)
        if not is_live.any():
            return set()
        envs.reset([seed if is_live[row] else None for row, seed in enumerate(self._seeds)])
        for step in range(self._starts[is_live].min(), self._ends[is_live].max()):
            is_due = is_live & (self._starts <= step) & (step < self._ends)
            try:
                ended = envs.step(self._actions[step], [None] * size, is_due)
            except EnvFailure as failure:
                if failure.lost:
                    raise
                # An episode that has gone another way may well refuse the old one's action.
                ended, is_live[failure.raised] = failure.ended, False
            is_live[[episode.env_index for episode in ended]] = False

        latest = envs.buffers.latest(slice(None))

        def has_arrived(row: int) -> bool:
            now = envs.buffers.started if self._starts[row] == self._ends[row] else latest
            return all(np.array_equal(now[key][row], last[row]) for key, last in last_observations.items())

        return set(filter(has_arrived, np.flatnonzero(is_live).tolist()))

    def _seed(self, row: int, episode_number: int) -> int:
        """Return an episode's seed, which does not depend on how many ranks share the environments."""
        return training_seed(self._run_seed, ranks.index() * len(self.episodes_started) + row, episode_number)

    def _with_difficulty(self, seed: Any) -> Any:
        return seed if self._difficulty is None else seed_with_difficulty(seed, self._difficulty)
