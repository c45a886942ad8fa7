"""Random observations, on which two forms of a policy can be compared without a simulator."""

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from framework.core.masks import MASK_KEY, choice_counts
from framework.core.spaces import Arrays, is_bounded, is_pixels, leaf_spaces


def draw_observations(observation_space: Space, action_space: Space, leading: tuple[int, ...]) -> Arrays:
    """Return raw entries, [*leading, ...], that are the same at each call. A mask allows some action."""
    generator = np.random.default_rng(0)
    entries = {key: _draw(space, leading, generator) for key, space in leaf_spaces(observation_space).items()}
    if MASK_KEY in entries:
        _allow_one_choice(entries[MASK_KEY], action_space, generator)
    return entries


def _draw(space: Space, leading: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Draw observations of many magnitudes. Large ones alone would saturate a normaliser and hide a bug."""
    shape = (*leading, *(space.shape or ()))
    if isinstance(space, Box) and space.dtype.kind == "f":
        spread = np.where(is_bounded(space), space.high.astype(float) - space.low, 10.0)
        scale = 10 ** generator.uniform(-3, 0, (*leading, *[1] * len(space.shape)))
        drawn = np.clip(0, space.low, space.high) + scale * spread * generator.normal(size=shape)
        return drawn.clip(space.low, space.high).astype(space.dtype)
    if is_pixels(space):
        return generator.integers(256, size=shape, dtype=np.uint8)
    space.seed(int(generator.integers(2**31)))
    return np.array([space.sample() for _ in np.ndindex(leading)], space.dtype).reshape(shape)


def _allow_one_choice(masks: np.ndarray, space: Space, generator: np.random.Generator) -> None:
    counts = choice_counts(space).astype(int)
    choices = counts.cumsum() - counts + generator.integers(counts, size=(*masks.shape[:-1], len(counts)))
    np.put_along_axis(masks, choices, 1, axis=-1)
