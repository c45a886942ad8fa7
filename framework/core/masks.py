"""Action masks: the `action_mask` entry of a Dict observation, which is non-zero for each legal choice."""

import math

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from framework.core.errors import UserError

MASK_KEY = "action_mask"


def choice_counts(action_space: Space) -> np.ndarray:
    """Return the number of choices of each variable of a discrete space, in the order of an action mask."""
    match action_space:
        case Discrete():
            return np.array([action_space.n])
        case MultiDiscrete():
            return action_space.nvec.ravel()
        case MultiBinary():
            return np.full(math.prod(action_space.shape), 2)
    raise TypeError(f"{action_space} is not discrete")


def check_mask_space(entries: dict[str, Space], action_space: Space, env_name: str) -> None:
    masks = [key for key in entries if MASK_KEY in key.split("/")]
    if not masks:
        return
    if isinstance(action_space, Box):
        raise UserError(f"{env_name} has an {MASK_KEY}, but continuous actions. Remove or rename that entry.")
    size, mask = int(choice_counts(action_space).sum()), entries[masks[0]]
    if (mask.shape or ())[1:] == (size,):
        raise UserError(
            f"the {MASK_KEY} of {env_name} has shape {mask.shape}, as if a wrapper had stacked it. Add the "
            "mask after stacking, or stack with the transformer @FrameStacker instead."
        )
    if (
        masks != [MASK_KEY]
        or not isinstance(mask, Box | MultiBinary | MultiDiscrete)
        or mask.shape != (size,)
    ):
        raise UserError(
            f"{env_name} has {mask} as '{masks[0]}'. For the actions {action_space}, make '{MASK_KEY}' one "
            f"top-level entry with a flag for each choice: MultiBinary({size})."
        )
    if len(entries) == 1:
        raise UserError(f"{env_name} observes only an {MASK_KEY}, which no encoder sees. Add another entry.")


def is_empty(mask: np.ndarray, action_space: Space) -> np.ndarray | np.bool_:
    """Return whether some action variable has no legal choice, for one mask or for each of a batch."""
    counts = choice_counts(action_space)
    return ~np.logical_or.reduceat(mask != 0, counts.cumsum(dtype=int) - counts, axis=-1).all(-1)
