"""The Gymnasium spaces that we support, and observations as flat dicts of arrays."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from framework.core.errors import UserError
from framework.core.masks import MASK_KEY, check_mask_space

ImageLayout = Literal["CHW", "HWC"]
Arrays = dict[str, np.ndarray]

PLAIN_KEY = "observation"  # the one entry of an observation that is no Dict or Tuple
_LEAVES = (Box, Discrete, MultiDiscrete, MultiBinary)
_MIN_IMAGE_SIDE = 16  # smaller grids do better in an MLP
_LARGEST_BOUND = 1e9
MAX_CATEGORIES = 10_000_000


@dataclass(frozen=True)
class Spaces:
    """An environment's observation and action spaces, and the layout of its images."""

    observation: Space
    action: Space
    image_layout: ImageLayout | None = None

    def check(self, env_name: str) -> None:
        supported = "Box, Discrete, MultiDiscrete, MultiBinary"
        if not isinstance(self.action, _LEAVES):
            kind = type(self.action).__name__
            raise UserError(f"{env_name} has a {kind} action space. Wrap it as one of: {supported}.")
        entries = leaf_spaces(self.observation)
        if not entries:
            raise UserError(f"{env_name} has an empty observation space. Give it something to observe.")
        check_mask_space(entries, self.action, env_name)
        for key, space in entries.items():
            if not isinstance(space, _LEAVES):
                raise UserError(
                    f"{env_name} has a {type(space).__name__} space for '{key}'. An observation must be one "
                    f"of {supported}, or a Dict or Tuple of them: wrap the environment to convert it."
                )
            self.is_channels_last(key)
        for name, space in {"action": self.action, **entries}.items():
            if (count := _num_categories(space)) > MAX_CATEGORIES:
                raise UserError(
                    f"{env_name} has {count:,.0f} categories in its '{name}' space, and the limit is "
                    f"{MAX_CATEGORIES:,}, as each takes a unit of the network. Use a Box, or a "
                    "MultiDiscrete of small parts."
                )

    def only(self, entries: Collection[str] | None) -> "Spaces":
        """Return the spaces with just these entries of a Dict observation, and its mask. None keeps all."""
        if entries is None or not isinstance(self.observation, Dict):
            return self
        kept = [(key, each) for key, each in self.observation.items() if key in (*entries, MASK_KEY)]
        return replace(self, observation=Dict(kept))

    def is_channels_last(self, key: str) -> bool:
        """Whether an entry is an image with its channels on the last axis."""
        space = leaf_spaces(self.observation)[key]
        if not isinstance(space, Box) or len(space.shape) != 3:
            return False
        if self.image_layout:
            return self.image_layout == "HWC"
        first, middle, last = space.shape
        channels_first, channels_last = first < min(middle, last), last < min(first, middle)
        if channels_first == channels_last and sorted(space.shape)[1] >= _MIN_IMAGE_SIDE:
            raise UserError(
                f"the shape {space.shape} of '{key}' does not tell which axis holds the channels. "
                "Set suite_gym.load.image_layout to 'CHW' or 'HWC', or the environment's "
                "metadata['image_layout']."
            )
        return channels_last

    def stack_layout(self, key: str) -> ImageLayout | None:
        """The layout of each frame, if an entry is a stack of images, as from Gymnasium's wrapper."""
        space = leaf_spaces(self.observation)[key]
        if not isinstance(space, Box) or len(space.shape) != 4:
            return None
        _, first, middle, last = space.shape
        fits: dict[ImageLayout, bool] = {
            "CHW": min(middle, last) >= max(_MIN_IMAGE_SIDE, first + 1),
            "HWC": min(first, middle) >= max(_MIN_IMAGE_SIDE, last + 1),
        }
        return next((layout for layout, is_so in fits.items() if is_so), None)


def is_pixels(space: Space) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8 and space.high.max() == 255


def is_picture(space: Space) -> bool:
    """Whether a raw entry is an image or a stack of them, in any layout."""
    shape = space.shape or ()
    return isinstance(space, Box) and len(shape) in (2, 3, 4) and sorted(shape)[-2] >= _MIN_IMAGE_SIDE


def is_bounded(space: Box) -> np.ndarray:
    """Return whether each element of a Box is bounded. A magnitude of 1e9 or more counts as infinite."""
    return np.maximum(np.abs(space.low.astype(float)), np.abs(space.high.astype(float))) < _LARGEST_BOUND


def is_image(space: Box) -> bool:
    """Whether a channels-first space is large enough for a convolutional encoder."""
    return len(space.shape) == 3 and min(space.shape[1:]) >= _MIN_IMAGE_SIDE


def leaf_spaces(space: Space) -> dict[str, Space]:
    """Return the entries of an observation space as a flat dict. Nested keys are joined by '/'."""
    return {key: leaf for key, leaf, _ in _walk(space, None, ())}


def entries_of(space: Space, observation: Any) -> dict[str, Any]:
    """Return the entries of an observation, or of a batch of them, as a flat dict, unconverted."""
    return {key: value for key, _, value in _walk(space, observation, ())}


def flatten(space: Space, observation: Any, batch_shape: tuple[int, ...] = ()) -> Arrays:
    """Return an observation as a flat dict of arrays in its space's dtypes. A wrong shape is a ValueError."""
    arrays = {}
    for key, leaf, value in _walk(space, observation, ()):
        arrays[key] = np.asarray(value, dtype=leaf.dtype)
        if arrays[key].shape != batch_shape + (leaf.shape or ()):
            raise ValueError(f"'{key}' has shape {arrays[key].shape}, but its space has shape {leaf.shape}.")
    return arrays


def unflatten(space: Space, entries: Mapping[str, Any], path: tuple[str, ...] = ()) -> Any:
    """Return a flat dict of entries in the form of the space's own observations."""
    if isinstance(space, Dict):
        return {key: unflatten(each, entries, (*path, key)) for key, each in space.items()}
    if isinstance(space, Tuple):
        return tuple(unflatten(each, entries, (*path, str(place))) for place, each in enumerate(space))
    return entries["/".join(path) or PLAIN_KEY]


def describe_misfit(needed: Spaces, given: Spaces, needer: str, giver: str) -> str | None:
    """Say why a network for the `needed` spaces cannot work in the `given` ones, which may have more entries.

    `needer` and `giver` name their owners in the sentence.
    """
    if needed.action != given.action:
        return f"{needer} has the actions {needed.action}, and {giver} {given.action}"
    entries = leaf_spaces(given.observation)
    for key, space in leaf_spaces(needed.observation).items():
        if key not in entries:
            return f"{needer} reads the entry '{key}', and {giver} has only {', '.join(entries)}"
        # A Box's bounds change nothing in a network.
        is_alike = (space.shape, space.dtype) == (entries[key].shape, entries[key].dtype)
        if not (is_alike if isinstance(space, Box) else space == entries[key]):
            return f"{needer} has {space} as '{key}', and {giver} {entries[key]}"
    return None


def as_action(space: Space, action: np.ndarray) -> Any:
    """Convert one row of a batch of actions, or for arrays the whole batch, to what `env.step` expects."""
    if isinstance(space, Discrete):
        return int(action)
    action = np.array(action, dtype=space.dtype)
    # Networks clip in float32, where a float64 bound such as 0.1 rounds to just outside itself.
    return action.clip(space.low, space.high, out=action) if isinstance(space, Box) else action


def to_plain(space: Space) -> dict[str, Any]:
    """Return a space as built-in values, which load without unpickling any class."""
    match space:
        case Dict():
            return {"kind": "Dict", "entries": {key: to_plain(entry) for key, entry in space.items()}}
        case Tuple():
            return {"kind": "Tuple", "entries": [to_plain(entry) for entry in space]}
        case Discrete():
            return {
                "kind": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": str(space.dtype),
            }
        case MultiBinary():
            return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"kind": "MultiDiscrete", **counts, "dtype": str(space.dtype)}
        case Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            return {"kind": "Box", **bounds, "shape": space.shape, "dtype": str(space.dtype)}
    raise TypeError(f"unsupported space {space}")


def from_plain(plain: Mapping[str, Any]) -> Space:
    match plain["kind"]:
        case "Dict":  # given pairs, Dict keeps their order
            return Dict([(key, from_plain(entry)) for key, entry in plain["entries"].items()])
        case "Tuple":
            return Tuple(map(from_plain, plain["entries"]))
        case "Discrete":
            return Discrete(plain["n"], start=plain["start"], dtype=plain["dtype"])
        case "MultiBinary":
            return MultiBinary(plain["n"])
        case "MultiDiscrete":
            return MultiDiscrete(plain["nvec"], plain["dtype"], start=plain["start"])
    low, high = (np.full(plain["shape"], plain[bound], plain["dtype"]) for bound in ("low", "high"))
    return Box(low, high, dtype=plain["dtype"])


def _num_categories(space: Space) -> float:
    if isinstance(space, Discrete | MultiDiscrete):
        return float(np.sum(space.n if isinstance(space, Discrete) else space.nvec, dtype=float))
    return 0.0


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()


def _walk(space: Space, value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Space, Any]]:
    if isinstance(space, Dict | Tuple):
        for key, entry in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _walk(entry, None if value is None else value[key], (*path, str(key)))
    else:
        yield "/".join(path) or PLAIN_KEY, space, value
