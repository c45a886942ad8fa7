"""A trained policy, as a program uses it."""

from typing import Any

import numpy as np
import torch

from framework.data.store import Tensors
from framework.masks import MASK_KEY, is_empty
from framework.spaces import Arrays, Spaces, as_action, flatten
from framework.training.algorithm import Algorithm


class Policy:
    """Takes one raw observation at a time. Call `reset()` between episodes: it holds the frame stack."""

    def __init__(self, algorithm: Algorithm, spaces: Spaces) -> None:
        self._algorithm, self._spaces = algorithm, spaces
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self._stack: list[Arrays] = []

    def reset(self) -> None:
        self._stack = []

    def act(self, observation: Any) -> Any:
        """The greedy action, ready for `env.step`."""
        return as_action(self.action_space, self.act_on_frame(flatten(self.observation_space, observation)))

    @torch.no_grad()
    def value(self, observation: Any) -> float:
        """The expected discounted return, with any reward scaling undone.

        It adds nothing to the frame stack, so call it before or after `act` on the same observation.
        """
        frame = flatten(self.observation_space, observation)
        was_acted_on = self._stack and all(np.array_equal(frame[k], v) for k, v in self._stack[-1].items())
        value = self._algorithm.value(self._input(self._stack if was_acted_on else self._stack_with(frame)))
        return self._algorithm.transformer.restore_value(value).item()

    @torch.no_grad()
    def act_on_frame(self, frame: Arrays) -> np.ndarray:
        """`act` for an observation that is already a flat dict of arrays."""
        self._stack = self._stack_with(frame)
        return self._algorithm.greedy_action(self._input(self._stack)).cpu().numpy()[0]

    def _stack_with(self, frame: Arrays) -> list[Arrays]:
        if MASK_KEY in frame and is_empty(frame[MASK_KEY], self.action_space):
            raise ValueError(f"the observation's {MASK_KEY} allows no action: {frame[MASK_KEY]}")
        frame = {key: array.copy() for key, array in frame.items()}  # environments reuse their arrays
        return [*self._stack[1:], frame] if self._stack else [frame] * self._algorithm.transformer.stack_size

    def _input(self, stack: list[Arrays]) -> Tensors:
        frames = {key: torch.from_numpy(np.stack([frame[key] for frame in stack])) for key in stack[0]}
        return self._algorithm.live_input(frames)
