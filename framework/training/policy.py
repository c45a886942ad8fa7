"""A trained policy, as a program uses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from framework.core.masks import MASK_KEY, is_empty
from framework.core.spaces import Arrays, Spaces, as_action, entries_of, flatten, leaf_spaces
from framework.data.signals import STATE_KEY
from framework.data.store import Tensors
from framework.training.algorithm import Algorithm, initial_state


class Policy:
    """A trained policy that takes a raw observation, or a batch of them along a leading axis.

    Call `reset()` between episodes: it holds the frame stack, and the state of any memory.

    Args:
        spaces: the environment's. `observation_space` has only the entries that acting needs.
    """

    def __init__(self, algorithm: Algorithm, spaces: Spaces) -> None:
        self.algorithm, self.env_steps = algorithm, algorithm.env_steps  # that it was trained for
        self.spaces = spaces = spaces.only(algorithm.config.entries)
        self.acting_spaces = spaces.only(algorithm.config.policy_entries)
        self.observation_space = self.acting_spaces.observation
        self.action_space, self._own_keys = spaces.action, leaf_spaces(self.observation_space).keys()
        self._critic_blanks = {
            key: np.zeros(space.shape or (), space.dtype)
            for key, space in leaf_spaces(spaces.observation).items()
            if key not in self._own_keys
        }
        self.reset()

    @property
    def has_critic_entries(self) -> bool:
        """Whether its value reads entries that acting does without."""
        return bool(self._critic_blanks)

    def critic_blanks(self, num_rows: int) -> Tensors:
        """Return zeros, [num_rows, ...], to stand in for the entries that only the critic reads."""
        blanks = self._critic_blanks.items()
        return {key: torch.from_numpy(each).expand(num_rows, *each.shape) for key, each in blanks}

    def reset(self, rows: Any = None) -> None:
        """Start new episodes: in all rows, or in those of a batch that a mask or a list of numbers picks."""
        if rows is None:
            self._stacks: Arrays = {}  # each [row, stack, ...]
            self._is_new = np.ones(0, bool)
            # What the memory met the latest observation with, and what it meets the next with.
            self._state, self._next_state = Tensors(), Tensors()
        elif self._stacks:
            self._is_new[rows] = True

    def episodes_state(self) -> dict[str, Any]:
        """Return the frame stacks and the memory of the episodes under way, for a checkpoint."""
        stacks = {key: torch.tensor(each) for key, each in self._stacks.items()}
        return {"stacks": stacks, "is_new": torch.tensor(self._is_new), "next_state": self._next_state}

    def load_episodes_state(self, state: Mapping[str, Any]) -> None:
        self._stacks = {key: each.numpy() for key, each in state["stacks"].items()}
        self._is_new, self._next_state = state["is_new"].numpy().copy(), state["next_state"]

    @torch.no_grad()
    def act(self, observation: Any) -> Any:
        """Return the greedy action or actions, ready for `env.step`, and remember the observation."""
        frames, is_batch = self._flatten(observation)
        actions = self.algorithm.greedy_action(self.see_batch(frames)).cpu().numpy()
        if is_batch and isinstance(self.action_space, Discrete):
            return actions.astype(self.action_space.dtype)
        return as_action(self.action_space, actions if is_batch else actions[0])

    def value(self, observation: Any) -> Any:
        """Return the expected discounted return from an observation, with any reward scaling undone.

        It remembers nothing, so call it before or after `act` on the same observation. One that equals the
        latest counts as that one: where an observation can repeat, call it after `act`.
        """
        frames, is_batch = self._flatten(observation)
        if missing := self._critic_blanks.keys() - frames.keys():
            raise ValueError(
                f"this policy's value also reads {sorted(missing)}, which the observation lacks."
            )
        is_latest = all(np.array_equal(frames[key], each[:, -1]) for key, each in self._stacks.items())
        was_acted_on = self._stacks and is_latest and not self._is_new.any()
        values = self._values(
            self._input(*((self._stacks, self._state) if was_acted_on else self._after(frames)))
        )
        return values.cpu().numpy() if is_batch else values.item()

    def see(self, frame: Arrays) -> Tensors:
        """Remember a flattened observation, and give the network's input as a batch of one."""
        return self.see_batch({key: each[None] for key, each in frame.items()})

    @torch.no_grad()
    def see_batch(self, frames: Arrays) -> Tensors:
        self._stacks, self._state = self._after(frames)
        self._is_new = np.zeros(len(next(iter(self._stacks.values()))), bool)
        network_input = self._input(self._stacks, self._state)
        if self._state:
            self._next_state = {STATE_KEY: self.algorithm.next_recurrent_state(network_input)}
        return network_input

    def value_of(self, network_input: Tensors) -> float:
        """Return the value of a batch of one from `see`, with any reward scaling undone."""
        return self._values(network_input).item()

    @torch.no_grad()
    def _values(self, network_input: Tensors) -> Tensor:
        return self.algorithm.transformer.restore_value(self.algorithm.value(network_input))

    def _flatten(self, observation: Any) -> tuple[Arrays, bool]:
        """Return the entries with a batch axis, and whether they came with one."""
        has_all = self._critic_blanks and all(
            key in observation for key in self.algorithm.config.entries or ()
        )
        space = self.spaces.observation if has_all else self.observation_space
        key, leaf = next(iter(leaf_spaces(space).items()))
        shape = np.shape(entries_of(space, observation)[key])
        if len(shape) == len(leaf.shape or ()) + 1:
            return flatten(space, observation, shape[:1]), True
        return {key: each[None] for key, each in flatten(space, observation).items()}, False

    def _after(self, frames: Arrays) -> tuple[Arrays, Tensors]:
        """Return the frame stacks with these frames, and the state with which a memory meets them."""
        if MASK_KEY in frames and (is_stuck := is_empty(frames[MASK_KEY], self.action_space)).any():
            raise ValueError(
                f"the observation's {MASK_KEY} allows no action: {frames[MASK_KEY][is_stuck][0]}"
            )
        size, stack_size = len(frames[next(iter(self._own_keys))]), self.algorithm.transformer.stack_size
        frames = {key: each.numpy() for key, each in self.critic_blanks(size).items()} | frames
        # Copies, as environments reuse their arrays.
        stacks = {
            key: frames[key][:, None].repeat(stack_size, 1) for key in (*self._own_keys, *self._critic_blanks)
        }
        state = initial_state(self.algorithm, size)
        if self._stacks and (state or stack_size > 1):
            if size != len(self._is_new):
                raise ValueError(
                    f"the policy holds {len(self._is_new)} episodes, and got {size}. Call reset() first."
                )
            goes_on = ~self._is_new
            for key, each in stacks.items():
                each[goes_on, :-1] = self._stacks[key][goes_on, 1:]
            if state:
                state[STATE_KEY][goes_on] = self._next_state[STATE_KEY][goes_on]
        return stacks, state

    def _input(self, stacks: Arrays, state: Tensors) -> Tensors:
        frames = {key: torch.from_numpy(each).flatten(0, 1) for key, each in stacks.items()}
        return self.algorithm.live_input(frames | state)
