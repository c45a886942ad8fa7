"""Steps that nothing could learn from: numbers that are not finite, and masks that allow no action."""

from collections.abc import Callable

import numpy as np

from framework.collect.episode import Episode
from framework.errors import NonFiniteError, RunError
from framework.masks import MASK_KEY
from framework.spaces import PLAIN_KEY, Arrays


def require_finite(
    observations: Arrays, reward: np.ndarray | None, rows: slice, episode_in: Callable[[int], Episode]
) -> None:
    """Check these rows of a batch. `episode_in` tells a row's episode."""
    for key, array in (observations if reward is None else {**observations, "": reward}).items():
        if array.dtype.kind != "f":
            continue
        is_finite = np.isfinite(array[rows])
        if np.count_nonzero(is_finite) < is_finite.size:  # at every step, and faster than all()
            row, *place = np.argwhere(~is_finite)[0].tolist()
            episode = episode_in(row + (rows.start or 0))
            what = {"": "reward", PLAIN_KEY: "observation"}.get(key, f"observation[{key!r}]")
            when = f"step {episode.length}" if episode.length else "the reset"
            raise NonFiniteError(
                f"environment {episode.env_index} gave {what}{place or ''} = {array[rows][row, *place]} at "
                f"{when} of the episode with seed {episode.seed}.",
                "a division by zero, an overflow, or a sensor that says 'nothing in range' with infinity.",
                "reset the environment with that seed to reproduce it, and clip the value there.",
            )


def empty_mask_error(env_name: str, episode: Episode) -> RunError:
    return RunError(
        f"environment {episode.env_index} ({env_name}) allows no action after {episode.length} steps of the "
        f"episode with seed {episode.seed}: its {MASK_KEY} is empty. Keep one action legal, such as a no-op, "
        "until the episode terminates."
    )
