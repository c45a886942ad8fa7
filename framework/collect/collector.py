"""Gathers rollouts from a batch of environments, and carries on when some of them stall or fail."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from framework.collect.batched import SimulatorBatch
from framework.collect.env_batch import EnvBatch
from framework.collect.episode import Episode, of_agents
from framework.collect.failures import EnvFailure, FailureLimit
from framework.collect.journal import Journal
from framework.collect.unroll import Decision, Unroll
from framework.data.rollout import Rollout
from framework.data.signals import STATE_KEY
from framework.data.store import ObservationStore, Tensors

__all__ = ["Collector", "Decision"]


@dataclass(frozen=True)
class InFlight:
    """A cheap snapshot of the episodes under way between two rollouts, which later steps do not change."""

    journal: Journal
    frames: ObservationStore  # the last rollout's, which nothing changes any more
    stack: np.ndarray
    simulator: Mapping[str, Any] | None = None  # the state of a batched simulator that can save it
    recurrent_state: np.ndarray | None = None  # [environment, state], of a policy with memory

    def state_dict(self) -> dict[str, Any]:
        frames = ObservationStore()
        stack = torch.from_numpy(frames.extend(self.frames, self.stack))
        state = {"journal": self.journal.state_dict(), "frames": frames.state_dict(), "stack": stack}
        if self.recurrent_state is not None:
            state["recurrent_state"] = torch.from_numpy(self.recurrent_state)
        return state | {"simulator": self.simulator} if self.simulator else state


Explore = Callable[[Tensors], Decision]


class Collector:
    """Steps a batch of environments under a policy, one rollout after another."""

    def __init__(
        self,
        envs: EnvBatch,
        stack_size: int,
        run_seed: int,
        episodes_started: Sequence[int],
        in_flight: Mapping[str, Any] | None = None,
        failures: FailureLimit | None = None,
        may_run_ahead: bool = False,
        difficulty: float | None = None,
        state_size: int = 0,
        num_seats: int = 1,
    ) -> None:
        """Rebuild the episodes `in_flight`, or start new ones.

        With `may_run_ahead`, environments do not wait for a stalled one. That changes no result.
        For a policy with memory, it holds `state_size` numbers for each episode, which start as zeros.
        `num_seats` rows make up a world, and start, fail and are rebuilt together.
        """
        size, self._num_seats = len(episodes_started), num_seats
        self._envs, self._failures, self._may_run_ahead = envs, failures or FailureLimit(), may_run_ahead
        self._journal, self._num_steps = Journal(run_seed, episodes_started), 0
        # The frames that the next step looks at: `stack_size` for each environment, oldest first.
        self._frames, self._stack = ObservationStore(), np.zeros((size, stack_size), np.int64)
        self._state = np.zeros((size, state_size), np.float32)
        if in_flight:
            self._journal.load_state_dict(in_flight["journal"])
            self._frames.load_state_dict(in_flight["frames"])
            self._stack = in_flight["stack"].numpy().copy()
            self._state[:] = in_flight["recurrent_state"].numpy() if state_size else 0
        self.set_difficulty(difficulty)
        self._cut_at_start: set[int] = set()
        self._simulator = envs if isinstance(envs, SimulatorBatch) else None  # which saves its own episodes
        if in_flight and self._simulator:
            self._simulator.load_state_dict(in_flight["simulator"])
        else:
            self._cut_at_start = self._restore(
                set(range(size)), unrecoverable=set() if in_flight else set(range(size))
            )

    def set_difficulty(self, difficulty: float | None) -> None:
        """Set the difficulty of the episodes that start from now on. Call it between rollouts."""
        self._journal.set_difficulty(difficulty)

    def collect(
        self, explore: Explore, length: int, on_step: Callable[[], None] = lambda: None
    ) -> tuple[Rollout, list[Episode]]:
        """Take `length` steps in each environment, and return the rollout and the episodes that ended.

        `explore` receives raw frames, [environment × stack, ...], and any state under `STATE_KEY`.
        """
        # The last rollout's size foretells the first frames of new episodes.
        frames = ObservationStore(
            max(self._stack.size + length * len(self._stack), len(self._frames)) * 51 // 50
        )
        self._frames, self._stack = frames, frames.extend(self._frames, self._stack)
        self._unroll = unroll = Unroll(
            length, *self._stack.shape, self._state.shape[1], self._envs.buffers.signals
        )
        self._is_decided = np.zeros(len(self._stack), bool)  # whether a row's next action is chosen
        self._lost_at: dict[int, int] = {}  # by row, the step at which its worker was last lost
        self._episodes: dict[tuple[int, int], Episode] = {}  # by the step that ended them, and their row
        while self._cut_at_start:
            unroll.cut(self._cut_at_start.pop())
        for step in range(length):
            while unroll.steps_taken.min() <= step:
                self._advance(explore)
            self._num_steps += 1
            on_step()
        self._journal.end_rollout()
        return unroll.rollout(frames), of_agents(self._episodes[place] for place in sorted(self._episodes))

    @property
    def episodes_started(self) -> list[int]:
        return list(self._journal.episodes_started)

    def in_flight(self) -> InFlight:
        simulator = self._simulator.state_dict() if self._simulator else None
        state = self._state.copy() if self._state.size else None
        return InFlight(self._journal.copy(), self._frames, self._stack, simulator, state)

    def _policy_input(self) -> Tensors:
        frames = self._frames.read(self._stack)
        return frames | {STATE_KEY: torch.tensor(self._state)} if self._state.size else frames

    def _advance(self, explore: Explore) -> None:
        """Step the environments that are ready, and record the steps that finish."""
        unroll, start = self._unroll, time.perf_counter()
        # In lock-step, one that has to repeat a failed step catches up before the others go on.
        is_due = unroll.steps_taken < (unroll.length if self._may_run_ahead else unroll.steps_taken.min() + 1)
        was_busy, is_ready = is_due & self._envs.is_busy, is_due & ~self._envs.is_busy
        steps = np.flatnonzero(np.bincount(unroll.steps_taken[is_ready])).tolist()
        actions = None
        for step in steps:
            is_there = is_ready & (unroll.steps_taken == step)
            if len(rows := np.flatnonzero(is_there & ~self._is_decided)):
                unroll.decide(step, rows, lambda: explore(self._policy_input()))
            actions = unroll.actions[step].copy() if actions is None else actions
            actions[is_there] = unroll.actions[step][is_there]
        self._is_decided |= is_ready

        # Running ahead of a stalled environment costs a network pass per remaining step, so wait that long.
        patience_seconds = math.inf
        if steps and self._may_run_ahead:
            patience_seconds = (time.perf_counter() - start) / len(steps) * (unroll.length - steps[0])
        actions = unroll.actions[0] if actions is None else actions
        try:
            ended = self._envs.step(actions, self._journal.next_seeds, is_ready, patience_seconds)
        except EnvFailure as failure:
            self._recover(failure, is_ready | was_busy)
        else:
            self._record(np.flatnonzero((is_ready | was_busy) & ~self._envs.is_busy), ended)

    def _record(self, rows: np.ndarray, ended: list[Episode]) -> None:
        if not len(rows):
            return
        unroll, buffers, stack = self._unroll, self._envs.buffers, self._stack[rows]
        is_all = len(rows) == len(self._stack)
        stepped = buffers.stepped if is_all else {key: each[rows] for key, each in buffers.stepped.items()}
        newest = self._frames.append(stepped, stack[:, -1])
        self._stack[rows] = next_stack = np.concatenate([stack[:, 1:], newest[:, None]], axis=1)
        self._journal.add(rows, unroll.actions)
        if self._state.size:
            self._state[rows] = unroll.exchange_state(rows, self._state[rows])
        unroll.record(rows, stack, next_stack, buffers)
        self._is_decided[rows] = False
        for episode in ended:
            self._episodes[unroll.steps_taken[episode.env_index], episode.env_index] = episode
        restarted = rows[(buffers.terminated | buffers.truncated)[rows]].tolist()
        # An agent's episode may end while that of its world goes on.
        for row in self._whole_worlds(it.env_index for it in ended) if self._num_seats > 1 else restarted:
            self._journal.start(row)
        if restarted:
            self._take_first_frames(restarted)

    def _whole_worlds(self, rows: Iterable[int]) -> set[int]:
        return {row - row % self._num_seats + seat for row in rows for seat in range(self._num_seats)}

    def _recover(self, failure: EnvFailure, was_stepping: np.ndarray) -> None:
        self._failures.note(failure, self._num_steps)
        # Where an episode ended and then the reset raised, the step stands, and that seed is skipped.
        unstarted = self._whole_worlds({episode.env_index for episode in failure.ended} & set(failure.raised))
        failed, steps_taken = self._whole_worlds([*failure.raised, *failure.lost]), self._unroll.steps_taken
        was_stepping[list(failed - unstarted)] = False
        self._record(np.flatnonzero(was_stepping), failure.ended)

        # An exception, or a second loss at one step, would only come again.
        unrecoverable = {
            *failure.raised,
            *(row for row in failure.lost if self._lost_at.get(row) == steps_taken[row]),
        }
        self._lost_at |= {row: steps_taken[row] for row in failure.lost}
        for row in self._restore(failed, unrecoverable, unstarted):
            self._unroll.cut(row)
            self._is_decided[row] = False

    def _restore(
        self, rows: set[int], unrecoverable: set[int], unstarted: Set[int] = frozenset()
    ) -> set[int]:
        """Rebuild these environments' episodes, or else start new ones. Return the rows with new ones."""
        while True:
            try:
                rebuilt = self._rebuild(rows - self._whole_worlds(unrecoverable))
                unrecoverable = self._whole_worlds(rows - rebuilt)
                if unrecoverable:
                    self._restart(sorted(unrecoverable), num_cut=len(unrecoverable - unstarted))
                return unrecoverable
            except EnvFailure as failure:
                self._failures.note(failure, self._num_steps)
                unrecoverable = unrecoverable | set(failure.raised) | (rows & set(failure.lost))
                rows = rows | self._whole_worlds([*failure.raised, *failure.lost])

    def _rebuild(self, rows: set[int]) -> set[int]:
        if not rows:
            return set()
        last_observations = {key: each.numpy() for key, each in self._frames.read(self._stack[:, -1]).items()}
        return self._journal.rebuild(self._envs, rows, last_observations)

    def _restart(self, rows: list[int], num_cut: int) -> None:
        seeds = {row: self._journal.start(row) for row in rows}
        self._envs.reset([seeds.get(row) for row in range(len(self._stack))])
        if len(self._frames) and num_cut:
            self._failures.warn(
                f"{num_cut // self._num_seats} of {len(self._stack) // self._num_seats} episodes in flight "
                "could not be rebuilt, and count as truncated. From here the run differs from an unbroken "
                "one."
            )
        self._take_first_frames(rows)

    def _take_first_frames(self, rows: list[int]) -> None:
        first_frames = {key: first[rows] for key, first in self._envs.buffers.started.items()}
        self._stack[rows] = self._frames.append(first_frames)[:, None]
        self._state[rows] = 0
