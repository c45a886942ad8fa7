"""A rollout being collected, in which environments may be at different steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from framework.collect.env_batch import StepBuffers
from framework.core.errors import UserError
from framework.data.rollout import Rollout
from framework.data.signals import NEXT_STATE_KEY, STATE_KEY
from framework.data.store import ObservationStore, Tensors


@dataclass(frozen=True)
class Decision:
    """The actions that `Algorithm.explore` chose for a batch of environments, and extras to keep."""

    action: Tensor  # [environment, *action shape], as the environments take it
    extras: Tensors = field(default_factory=dict)  # each [environment, ...]; returned in `Rollout.extras`
    next_state: Tensor | None = None  # [environment, state], from a recurrent policy
    signals: Tensors = field(default_factory=dict)  # from the trainer, such as a teacher's advice


class Unroll:
    """The decisions and results of one rollout while it is being collected."""

    def __init__(
        self, length: int, size: int, stack_size: int, state_size: int, info_keys: Iterable[str]
    ) -> None:
        self.length = length
        self.steps_taken = np.zeros(size, np.int64)
        self.actions: list[np.ndarray] = []  # for each step that some environment has come to
        self._decisions: list[Decision] = []
        self._random_states: list[list[Tensor]] = []  # before each decision
        self._frame_index, self._next_frame_index = np.zeros((2, length, size, stack_size), np.int64)
        self._reward = np.zeros((length, size), np.float32)
        self._signals = {key: np.zeros_like(self._reward) for key in info_keys}
        self._terminated, self._truncated = np.zeros((2, length, size), bool)
        self._follows_cut = np.zeros(size, bool)
        self._state, self._next_state = np.zeros((2, length, size, state_size), np.float32)
        if state_size:
            self._signals |= {STATE_KEY: self._state, NEXT_STATE_KEY: self._next_state}

    def decide(self, step: int, rows: np.ndarray, explore: Callable[[], Decision]) -> None:
        """Choose the actions of `rows` at `step`, as they would be if all environments were at that step.

        `explore` always sees the whole batch, as rounding depends on its size. For those that come late, it
        draws the same random numbers again.
        """
        if step == len(self._decisions):
            self._random_states.append(_random_state())
            self._decisions.append(explore())
            self.actions.append(self._decisions[step].action.cpu().numpy().copy())
            self._keep_next_state(step, rows, self._decisions[step])
            return
        latest = _random_state()
        _set_random_state(self._random_states[step])
        early, late = self._decisions[step], explore()
        _set_random_state(latest)
        extras, signals = (
            {key: _with_rows(each, theirs[key], rows) for key, each in ours.items()}
            for ours, theirs in ((early.extras, late.extras), (early.signals, late.signals))
        )
        self._decisions[step] = Decision(_with_rows(early.action, late.action, rows), extras, None, signals)
        self.actions[step][rows] = late.action.cpu().numpy()[rows]
        self._keep_next_state(step, rows, late)

    def _keep_next_state(self, step: int, rows: np.ndarray, decision: Decision) -> None:
        if not self._state.size:
            return
        if decision.next_state is None or decision.next_state.shape != self._state.shape[1:]:
            raise UserError(
                "the algorithm has a memory, but its explore does not return the new state. Give the "
                "Decision a next_state, as in ActorCritic, or set TrainerConfig.memory_ctor to None."
            )
        self._next_state[step, rows] = decision.next_state.cpu().numpy()[rows]

    def exchange_state(self, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Note the state with which `rows` began the step that they are in, and return that after it."""
        at = self.steps_taken[rows], rows
        self._state[at] = state
        return self._next_state[at]

    def record(
        self, rows: np.ndarray, stack: np.ndarray, next_stack: np.ndarray, buffers: StepBuffers
    ) -> None:
        at = self.steps_taken[rows], rows
        self._frame_index[at], self._next_frame_index[at] = stack, next_stack
        self._reward[at] = buffers.reward[rows]
        for key, each in buffers.signals.items():
            self._signals[key][at] = each[rows]
        self._terminated[at], self._truncated[at] = buffers.terminated[rows], buffers.truncated[rows]
        self.steps_taken[rows] += 1

    def cut(self, row: int) -> None:
        """Mark an environment's episode as abandoned: truncate its last step, or set `follows_cut`."""
        if step := self.steps_taken[row]:
            self._truncated[step - 1, row] |= ~self._terminated[step - 1, row]
        else:
            self._follows_cut[row] = True

    def rollout(self, frames: ObservationStore) -> Rollout:
        decisions, signals = self._decisions, {key: torch.from_numpy(it) for key, it in self._signals.items()}
        return Rollout(
            frames,
            frame_index=torch.from_numpy(self._frame_index),
            next_frame_index=torch.from_numpy(self._next_frame_index),
            action=torch.stack([each.action for each in decisions]).cpu(),
            reward=torch.from_numpy(self._reward),
            terminated=torch.from_numpy(self._terminated),
            truncated=torch.from_numpy(self._truncated),
            extras=_stacked([each.extras for each in decisions]),
            follows_cut=self._follows_cut,
            signals=signals | _stacked([each.signals for each in decisions]),
        )


def _stacked(steps: list[Tensors]) -> Tensors:
    return {key: torch.stack([each[key] for each in steps]).cpu() for key in steps[0]}


def _with_rows(ours: Tensor, theirs: Tensor, rows: np.ndarray) -> Tensor:
    index = torch.from_numpy(rows).to(ours.device)
    return ours.index_copy(0, index, theirs[index])


def _random_state() -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]


def _set_random_state(state: list[Tensor]) -> None:
    torch.set_rng_state(state[0])
    if len(state) > 1:
        torch.cuda.set_rng_state(state[1])
