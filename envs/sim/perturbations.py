"""Late and noisy controls, imperfect perception and a weaker car, the same in any simulator."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from envs.sim.scenario import record
from envs.sim.state import STEP_SECONDS, State
from framework.core.errors import UserError
from framework.core.spaces import Arrays, leaf_spaces

Name = Literal[
    "action_delay_s", "action_noise", "observation_noise", "missed_car_share", "engine_factor", "brake_factor"
]
Ranges = Mapping[Name, Sequence[float]]  # each a low and a high value

# For each, the value that changes nothing, and the highest.
_LIMITS: dict[Name, tuple[float, float]] = {
    "action_delay_s": (0, 2),
    "action_noise": (0, 1),
    "observation_noise": (0, 1),
    "missed_car_share": (0, 1),
    "engine_factor": (1, 4),
    "brake_factor": (1, 4),
}
_MISSED_STEPS = 5  # for which a car stays missed, or seen
_EPISODE, _CONTROLS, _CARS, _OBSERVATION = range(4)  # streams of random numbers


def check_ranges(ranges: Ranges, setting: str) -> None:
    for name, (low, high) in ranges.items():
        if not 0 <= low <= high <= _LIMITS[name][1]:
            raise UserError(
                f"{name} must rise within 0 to {_LIMITS[name][1]}, and not be {low, high}.", setting
            )
    for seconds in ranges.get("action_delay_s", ()):
        if not math.isclose(seconds, STEP_SECONDS * round(seconds / STEP_SECONDS)):
            raise UserError(
                f"a delay of {seconds} s is no whole number of steps. Use a multiple of 0.1.", setting
            )


def changes(ranges: Ranges, name: Name) -> bool:
    return any(each != _LIMITS[name][0] for each in ranges.get(name, ()))


class Perturber:
    """Perturbs a batch of episodes with one car each. What it draws follows from their seeds and steps."""

    def __init__(self, ranges: Ranges, size: int) -> None:
        self._ranges = {name: ranges[name] for name in _LIMITS if changes(ranges, name)}
        most_steps = round(max(ranges.get("action_delay_s", [0])) / STEP_SECONDS)
        fields = dict.fromkeys(_LIMITS, "f8") | {"commands": ("f8", (most_steps + 1, 2))}  # newest first
        self.episodes = np.zeros(size, record(seed="u8", num_steps="u8", **fields))
        self.changes_controls = bool(self._ranges.keys() & {"action_delay_s", "action_noise"})

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def start(self, rows: Any, seeds: Any) -> None:
        episodes = self.episodes
        episodes[rows] = 0
        episodes["seed"][rows] = seeds
        for (name, (usual, _)), lots in zip(_LIMITS.items(), self._lots(rows, _EPISODE, 6).T, strict=True):
            low, high = self._ranges.get(name, (usual, usual))
            if name == "action_delay_s":  # each whole number of steps is as likely as any other
                low, high = low - STEP_SECONDS / 2, high + STEP_SECONDS / 2
            episodes[name][rows] = low + (high - low) * lots

    def step(self, rows: Any, commands: np.ndarray) -> np.ndarray:
        """Take a step's commands, [row, 2], and return the controls that reach the cars in it."""
        episodes = self.episodes
        episodes["num_steps"][rows] += 1
        episodes["commands"][rows] = line = np.hstack([commands[:, None], episodes["commands"][rows, :-1]])
        delays = np.rint(episodes["action_delay_s"][rows] / STEP_SECONDS).astype(int)
        controls = line[np.arange(len(line)), delays]
        if "action_noise" in self._ranges:
            controls += episodes["action_noise"][rows, None] * self._normals(rows, _CONTROLS, 2)
        return controls.clip(-1, 1)

    @contextlib.contextmanager
    def missing_cars(self, state: State, rows: np.ndarray) -> Iterator[None]:
        """Take the cars that perception misses out of these worlds, for the block."""
        if "missed_car_share" not in self._ranges:
            yield
            return
        is_present = state.agents["is_present"][rows]
        lots = self._lots(rows, _CARS, is_present.shape[1], _MISSED_STEPS)
        is_missed = lots < self.episodes["missed_car_share"][rows, None]
        is_missed[np.arange(len(rows)), state.seats["agent"][rows, 0]] = False
        state.agents["is_present"][rows] = is_present & ~is_missed
        yield
        state.agents["is_present"][rows] = is_present

    def add_noise(self, space: Space, entries: Arrays, rows: np.ndarray) -> None:
        """Add it to those of the `entries`, [row, ...], that the space has."""
        boxes = leaf_spaces(space).items() if "observation_noise" in self._ranges else ()
        for stream, (key, box) in enumerate(boxes, _OBSERVATION):
            assert isinstance(box, Box)
            values, scales = entries[key], self.episodes["observation_noise"][rows, None]
            noise = (scales * self._normals(rows, stream, math.prod(box.shape))).reshape(values.shape)
            if key == "cars":  # noise makes no car, and takes none away
                noise *= values[..., :1]
                noise[..., 0] = 0
            noise = np.rint(255 * noise) if box.dtype == np.uint8 else noise
            values[:] = (values + noise).clip(box.low, box.high)

    def _normals(self, rows: Any, stream: int, count: int) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(self._lots(rows, stream, count))

    def _lots(self, rows: Any, stream: int, count: int, steps_held: int = 1) -> np.ndarray:
        """Return [row, count] numbers between 0 and 1."""
        keys = _mixed(_mixed(self.episodes["seed"][rows]) + self.episodes["num_steps"][rows] // steps_held)
        bits = _mixed(_mixed(keys + stream)[:, None] + np.arange(count, dtype=np.uint64))
        return ((bits >> 32) + 0.5) / 2**32


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's output for each of these states."""
    bits = bits + 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)
