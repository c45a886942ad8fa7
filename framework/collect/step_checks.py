"""Errors for a step whose numbers are not finite, or whose mask allows no action."""

from collections.abc import Callable

import numpy as np

from framework.collect.episode import Episode
from framework.core.errors import NonFiniteStepError, RunError
from framework.core.masks import MASK_KEY
from framework.core.spaces import PLAIN_KEY, Arrays

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def require_finite(
    observations: Arrays, reward: np.ndarray | None, rows: slice, episode_in: Callable[[int], Episode]
) -> None:
    """Raise `NonFiniteStepError` if an observation or reward in `rows` is not finite in float32.

    `episode_in` maps a row to its episode, for the message.
    """
    for key, array in (observations if reward is None else {**observations, "": reward}).items():
        if array.dtype.kind != "f":
            continue
        # Networks take float32, in which a larger number is infinite too.
        is_finite = np.isfinite(array[rows]) if array.itemsize <= 4 else np.abs(array[rows]) <= _FLOAT32_MAX
        if np.count_nonzero(is_finite) < is_finite.size:  # at every step, and faster than all()
            row, *place = np.argwhere(~is_finite)[0].tolist()
            episode = episode_in(row + (rows.start or 0))
            what = {"": "reward", PLAIN_KEY: "observation"}.get(key, f"observation[{key!r}]")
            when = f"step {episode.length}" if episode.length else "the reset"
            raise NonFiniteStepError(
                f"environment {episode.env_index} gave {what}{place or ''} = {array[rows][row, *place]} at "
                f"{when} of {episode.name}.",
                "a division by zero, an overflow, or a sensor that says 'nothing in range' with infinity.",
                "clip the value at its source. That seed repeats the episode, unless EnvPool trained on it.",
            )


def empty_mask_error(env_name: str, episode: Episode) -> RunError:
    return RunError(
        f"environment {episode.env_index} ({env_name}) allows no action after {episode.length} steps of "
        f"{episode.name}: its {MASK_KEY} is empty. Keep one action legal, such as a no-op, "
        "until the episode terminates."
    )
