"""Gathers rollouts from a batch of environments, and carries on when some of them fail."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.collect.batch import EnvBatch
from framework.collect.episode import Episode
from framework.collect.failures import Failures
from framework.collect.faults import Setback
from framework.collect.journal import Journal
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore, Tensors


@dataclass(frozen=True)
class Decision:
    """A policy's answer for a batch of environments."""

    action: Tensor  # as the environments take it
    extras: Tensors = field(default_factory=dict)  # whatever the algorithm wants back in the rollout


@dataclass(frozen=True)
class InFlight:
    """The episodes under way between two rollouts. It is quick to take, and later steps leave it alone."""

    journal: Journal
    frames: ObservationStore  # the last rollout's, which nothing changes any more
    stack: np.ndarray

    def state_dict(self) -> dict[str, Any]:
        frames = ObservationStore()
        stack = torch.from_numpy(frames.extend(self.frames, self.stack))
        return {"journal": self.journal.state_dict(), "frames": frames.state_dict(), "stack": stack}


Explore = Callable[[Tensors], Decision]


class Collector:
    def __init__(
        self,
        envs: EnvBatch,
        stack_size: int,
        run_seed: int,
        episodes_started: Sequence[int],
        in_flight: Mapping[str, Any] | None = None,
        failures: Failures | None = None,
    ) -> None:
        """Rebuild the episodes `in_flight`, or start new ones."""
        size = len(episodes_started)
        self._envs, self._failures = envs, failures or Failures()
        self._journal, self._num_steps = Journal(run_seed, episodes_started), 0
        # The frames that the next step looks at: `stack_size` for each environment, oldest first.
        self._frames, self._stack = ObservationStore(), np.zeros((size, stack_size), np.int64)
        self._is_cut = np.zeros(size, bool)  # since its last step, an episode was given up for a new one
        self._unstarted: set[int] = set()  # an episode ended well there, and then the reset raised
        if in_flight:
            self._journal.load_state_dict(in_flight["journal"])
            self._frames.load_state_dict(in_flight["frames"])
            self._stack = in_flight["stack"].numpy().copy()
        self._restore(set(range(size)), hopeless=set() if in_flight else set(range(size)))

    def collect(
        self, explore: Explore, length: int, on_step: Callable[[], None] = lambda: None
    ) -> tuple[Rollout, list[Episode]]:
        """Take `length` steps in each environment. `explore` receives raw frames."""
        buffers, frames = self._envs.buffers, ObservationStore()
        self._frames, self._stack = frames, frames.extend(self._frames, self._stack)
        steps: list[dict[str, np.ndarray]] = []
        decisions, episodes, follows_cut = [], [], np.zeros_like(self._is_cut)
        for _ in range(length):
            decision, ended = self._step(explore)
            if np.count_nonzero(self._is_cut):
                if steps:
                    steps[-1]["truncated"] |= self._is_cut & ~steps[-1]["terminated"]
                else:
                    follows_cut |= self._is_cut
                self._is_cut[:] = False
            stack = self._stack
            next_stack = np.column_stack([stack[:, 1:], frames.append(buffers.stepped, stack[:, -1])])
            outcome = {name: getattr(buffers, name).copy() for name in ("reward", "terminated", "truncated")}
            steps.append({"frame_index": stack, "next_frame_index": next_stack, **outcome})
            decisions.append(decision)

            self._stack = next_stack.copy()
            if rows := [episode.env_index for episode in ended]:
                self._take_first_frames(rows)
                for row in rows:
                    self._journal.start(row)
            if self._unstarted:  # with the next seed, as this one would only raise again
                self._restore(set(self._unstarted), hopeless=set(self._unstarted))
                self._unstarted.clear()
            episodes += ended
            on_step()

        self._journal.forget_finished()
        columns = {name: torch.from_numpy(np.stack([step[name] for step in steps])) for name in steps[0]}
        action = torch.stack([each.action for each in decisions]).cpu()
        extras = {key: torch.stack([each.extras[key] for each in decisions]).cpu() for key in decision.extras}
        return Rollout(frames, **columns, action=action, extras=extras, follows_cut=follows_cut), episodes

    @property
    def episodes_started(self) -> list[int]:
        return list(self._journal.episodes_started)

    def in_flight(self) -> InFlight:
        return InFlight(self._journal.copy(), self._frames, self._stack)

    def _step(self, explore: Explore) -> tuple[Decision, list[Episode]]:
        """One real step in each environment, whatever it takes."""
        decision = explore(self._frames.read(self._stack))
        ended: list[Episode] = []
        to_redo: set[int] = set()
        while True:
            actions = decision.action.cpu().numpy()
            try:
                is_active = np.isin(np.arange(len(actions)), list(to_redo)) if to_redo else None
                ended += self._envs.step(actions, self._journal.next_seeds, is_active)
                break
            except Setback as setback:
                self._failures.note(setback, self._num_steps)
                unstarted = {episode.env_index for episode in setback.ended} & set(setback.raised)
                raised = set(setback.raised) - unstarted
                # An exception, or a second loss at one step, would only come again.
                hopeless = raised | (to_redo & set(setback.lost))
                decided_on = self._stack[:, -1].copy()
                to_redo = self._restore(raised | set(setback.lost), hopeless)
                self._unstarted = (self._unstarted | unstarted) - to_redo
                ended = [episode for episode in ended + setback.ended if episode.env_index not in to_redo]
                if not to_redo:
                    break
                if restarted := np.flatnonzero(self._stack[:, -1] != decided_on).tolist():
                    decision = _with_rows(decision, explore(self._frames.read(self._stack)), restarted)
        self._journal.add(actions)
        self._num_steps += 1
        return decision, sorted(ended, key=lambda episode: episode.env_index)

    def _restore(self, rows: set[int], hopeless: set[int]) -> set[int]:
        """Rebuild these environments' episodes, or else start new ones. Returns all that it had to touch."""
        while True:
            try:
                hopeless = rows - self._rebuild(rows - hopeless)
                if hopeless:
                    self._restart(sorted(hopeless))
                return rows
            except Setback as setback:
                self._failures.note(setback, self._num_steps)
                hopeless = hopeless | set(setback.raised) | (rows & set(setback.lost))
                rows = rows | {*setback.raised, *setback.lost}

    def _rebuild(self, rows: set[int]) -> set[int]:
        if not rows:
            return set()
        last_observations = {key: each.numpy() for key, each in self._frames.read(self._stack[:, -1]).items()}
        return self._journal.rebuild(self._envs, rows, last_observations)

    def _restart(self, rows: list[int]) -> None:
        seeds = {row: self._journal.start(row) for row in rows}
        self._envs.reset([seeds.get(row) for row in range(len(self._stack))])
        if len(self._frames) and (num_cut := len(set(rows) - self._unstarted)):
            self._failures.warn(
                f"{num_cut} of {len(self._stack)} episodes in flight could not be rebuilt, and count as "
                "truncated. From here the run differs from an unbroken one."
            )
        self._take_first_frames(rows)
        self._is_cut[rows] = True

    def _take_first_frames(self, rows: list[int]) -> None:
        first_frames = {key: first[rows] for key, first in self._envs.buffers.started.items()}
        self._stack[rows] = self._frames.append(first_frames)[:, None]


def _with_rows(decision: Decision, other: Decision, rows: list[int]) -> Decision:
    def mix(ours: Tensor, theirs: Tensor) -> Tensor:
        return torch.stack([theirs[row] if row in rows else ours[row] for row in range(len(ours))])

    extras = {key: mix(each, other.extras[key]) for key, each in decision.extras.items()}
    return Decision(mix(decision.action, other.action), extras)
