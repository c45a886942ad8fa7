"""A trained policy, as a program uses it."""

from typing import Any

import numpy as np
import torch

from framework.core.masks import MASK_KEY, is_empty
from framework.core.spaces import Arrays, Spaces, as_action, flatten, leaf_spaces
from framework.data.signals import STATE_KEY
from framework.data.store import Tensors
from framework.training.algorithm import Algorithm, initial_state


class Policy:
    """A trained policy that takes one raw observation at a time, without a batch axis.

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

    def reset(self) -> None:
        self._stack: list[Arrays] = []
        # What the memory met the latest observation with, and what it meets the next with.
        self._state = self._next_state = initial_state(self.algorithm, 1)

    @torch.no_grad()
    def act(self, observation: Any) -> Any:
        """Return the greedy action, ready for `env.step`, and remember the observation."""
        action = self.algorithm.greedy_action(self.see(self._flatten(observation)))
        return as_action(self.action_space, action.cpu().numpy()[0])

    def value(self, observation: Any) -> float:
        """Return the expected discounted return from an observation, with any reward scaling undone.

        It remembers nothing, so call it before or after `act` on the same observation. One that equals the
        latest counts as that one: where an observation can repeat, call it after `act`.
        """
        frame = self._flatten(observation)
        if missing := self._critic_blanks.keys() - frame.keys():
            raise ValueError(
                f"this policy's value also reads {sorted(missing)}, which the observation lacks."
            )
        was_acted_on = self._stack and all(np.array_equal(frame[k], v) for k, v in self._stack[-1].items())
        if was_acted_on:
            return self.value_of(self._input(self._stack, self._state))
        return self.value_of(self._input(self._stack_with(frame), self._next_state))

    @torch.no_grad()
    def see(self, frame: Arrays) -> Tensors:
        """Remember a flattened observation, and give the network's input as a batch of one."""
        self._stack, self._state = self._stack_with(frame), self._next_state
        network_input = self._input(self._stack, self._state)
        if self._state:
            self._next_state = {STATE_KEY: self.algorithm.next_recurrent_state(network_input)}
        return network_input

    @torch.no_grad()
    def value_of(self, network_input: Tensors) -> float:
        """Return the value of a batch of one from `see`, with any reward scaling undone."""
        return self.algorithm.transformer.restore_value(self.algorithm.value(network_input)).item()

    def _flatten(self, observation: Any) -> Arrays:
        has_all = self._critic_blanks and all(
            key in observation for key in self.algorithm.config.entries or ()
        )
        return flatten(self.spaces.observation if has_all else self.observation_space, observation)

    def _stack_with(self, frame: Arrays) -> list[Arrays]:
        if MASK_KEY in frame and is_empty(frame[MASK_KEY], self.action_space):
            raise ValueError(f"the observation's {MASK_KEY} allows no action: {frame[MASK_KEY]}")
        frame = self._critic_blanks | frame
        # Copies, as environments reuse their arrays.
        frame = {key: frame[key].copy() for key in (*self._own_keys, *self._critic_blanks)}
        return [*self._stack[1:], frame] if self._stack else [frame] * self.algorithm.transformer.stack_size

    def _input(self, stack: list[Arrays], state: Tensors) -> Tensors:
        frames = {key: torch.from_numpy(np.stack([frame[key] for frame in stack])) for key in stack[0]}
        return self.algorithm.live_input(frames | state)
