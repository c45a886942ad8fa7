"""Who acts in an evaluation episode: a policy or a baseline. An actor is made from its episode's seed."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from framework.collect.env_batch import StepBuffers
from framework.collect.suite import Suite
from framework.core.masks import MASK_KEY, choice_counts
from framework.core.spaces import Arrays, is_bounded
from framework.data.store import Tensors
from framework.training.policy import Policy

Actor = Callable[[Arrays], np.ndarray]
MakeActor = Callable[[int], Actor]

FAST_BATCH_SIZE = 64
_MAX_CONSTANT_ACTIONS = 32


class PolicyActor:
    """Acts with a policy for one episode.

    Rounding depends on a batch's size, so it sees one observation at a time, whatever the number of workers.
    To repeat an episode of a fast scorecard, it gets a `batch_size` of copies, and its seed picks the one.
    """

    def __init__(self, policy: Policy, is_sampled: bool, seed: int, batch_size: int = 1) -> None:
        self._policy, self._batch_size, self._row = copy.copy(policy), batch_size, seed % batch_size
        self._policy.reset()
        # Not the seed itself, from which the environment draws.
        self._random_state = torch.Generator().manual_seed(seed ^ 2**31).get_state() if is_sampled else None
        self.network_input: Tensors = {}

    def __call__(self, frame: Arrays) -> np.ndarray:
        return self.act({key: each[None].repeat(self._batch_size, 0) for key, each in frame.items()})[
            self._row
        ]

    @torch.no_grad()
    def act(self, frames: Arrays, is_first: Any = ()) -> np.ndarray:
        """Return the actions for a batch, in whose rows `is_first` an episode starts."""
        policy = self._policy
        if len(is_first):
            policy.reset(is_first)
        batch = policy.see_batch(frames)
        self.network_input = {key: each[:1] for key, each in batch.items()}
        if self._random_state is None:
            return policy.algorithm.greedy_action(batch).cpu().numpy()
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._random_state)
            action = policy.algorithm.explore(batch).action
            self._random_state = torch.get_rng_state()
        return action.numpy()

    @property
    def acting_input(self) -> Tensors:
        """The latest input, without the entries that only the critic reads."""
        blanks = self._policy.critic_blanks(0)
        return {key: each for key, each in self.network_input.items() if key not in blanks}

    def value(self) -> float:
        """Return the policy's value estimate for the latest observation."""
        return self._policy.value_of(self.network_input)


def act_in_world(actor: Actor, buffers: StepBuffers, rows: slice, is_starting: bool) -> np.ndarray:
    """Return the actions of all of a world's seats, after its reset or its latest step."""
    frames = (
        {key: each[rows] for key, each in buffers.started.items()} if is_starting else buffers.latest(rows)
    )
    if isinstance(actor, PolicyActor):
        return actor.act(frames, (buffers.terminated | buffers.truncated)[rows])
    seats = range(rows.stop - rows.start)
    return np.array([actor({key: each[seat] for key, each in frames.items()}) for seat in seats])


def random_actor(space: Space, seed: int) -> Actor:
    """Return an actor that is uniform over the legal actions, or standard normal where unbounded."""
    generator = np.random.default_rng([seed, 1])

    def act(frame: Arrays) -> np.ndarray:
        if not isinstance(space, Box):
            return _from_choices(space, [generator.choice(legal) for legal in _legal_choices(space, frame)])
        low, high = _finite_bounds(space)
        action = np.where(is_bounded(space), generator.uniform(low, high), generator.normal(size=space.shape))
        return action if np.issubdtype(space.dtype, np.floating) else action.round()

    return act


def constant_actors(space: Space, suite: Suite) -> dict[str, MakeActor]:
    """Return constant-action baselines by name.

    They are the suite's 'constant_actions', or else each discrete action, or a few where the actions are many
    or continuous.
    """
    if suite.constant_actions is not None:
        actions = suite.constant_actions
    elif isinstance(space, Box):
        low, high = _finite_bounds(space)
        actions = [low + share * (high - low) for share in (0, 0.25, 0.5, 0.75, 1)]
    else:
        counts = choice_counts(space).astype(int)
        if math.prod(counts.tolist()) <= _MAX_CONSTANT_ACTIONS:
            actions = [_from_choices(space, choices) for choices in np.ndindex(*counts)]
        else:
            actions = [_from_choices(space, (counts - 1) * quarters // 4) for quarters in range(5)]
    arrays = (np.asarray(action).astype(space.dtype) for action in actions)
    return {
        f"always {describe_action(action, space, suite)}": functools.partial(_constant_actor, space, action)
        for action in arrays
    }


def describe_action(action: np.ndarray, space: Space, suite: Suite) -> str:
    """Return an action as text. 'action_names' name a Discrete space's choices, or else the dimensions."""
    names = suite.action_names
    if isinstance(space, Discrete):
        return str(names[int(action) - space.start] if names else action)
    numbers = [f"{number:z.{_decimals(space)}f}" for number in action.ravel().tolist()]
    return ", ".join(map(" ".join, zip(names, numbers, strict=True)) if names else numbers)


def _decimals(space: Space) -> int:
    """Return enough decimal places to tell actions apart, also in a narrow range."""
    if not (isinstance(space, Box) and space.dtype.kind == "f"):
        return 0
    widths = space.high.astype(float) - space.low
    return 2 + max(0, math.ceil(-math.log10(widths[widths > 0].min(initial=1))))


def _constant_actor(space: Space, action: np.ndarray, seed: int) -> Actor:
    """Return an actor that repeats `action`, or takes the first legal choice where a mask forbids it."""

    def act(frame: Arrays) -> np.ndarray:
        if MASK_KEY not in frame:
            return action
        choices = zip(
            (action - getattr(space, "start", 0)).ravel(), _legal_choices(space, frame), strict=True
        )
        return _from_choices(space, [choice if choice in legal else legal[0] for choice, legal in choices])

    return act


def _legal_choices(space: Space, frame: Arrays) -> list[np.ndarray]:
    """Return the indices of the legal choices of each action variable."""
    counts = choice_counts(space).astype(int)
    mask = frame.get(MASK_KEY, np.ones(counts.sum()))
    return [np.flatnonzero(part) for part in np.split(mask, counts.cumsum()[:-1])]


def _from_choices(space: Space, choices: Any) -> np.ndarray:
    return np.reshape(choices, space.shape or ()) + getattr(space, "start", 0)


def _finite_bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.clip(unit, space.low, space.high) for unit in (-1.0, 1.0))
    return np.where(is_bounded(space), space.low, low), np.where(is_bounded(space), space.high, high)
