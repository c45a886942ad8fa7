"""Checks on what the environment gives: observations and rewards."""

import os
from collections.abc import Collection

from gymnasium.spaces import Box

from framework.core.masks import MASK_KEY
from framework.core.spaces import PLAIN_KEY, Spaces, is_picture, leaf_spaces
from framework.monitor.health.finding import Finding, Metrics, Streak

_CONSTANT_STEPS, _FROZEN_STEPS = 200, 2000
_LARGE_INPUT, _TINY_INPUT = 100.0, 1e-3
_LARGE_REWARD, _LARGE_MEAN_REWARD, _TINY_REWARD = 1000.0, 100.0, 1e-3


class ConstantObservation:
    """Reports an observation, or an entry of one, that does not change."""

    def __init__(self, spaces: Spaces, constant_entries: Collection[str]) -> None:
        entries = leaf_spaces(spaces.observation)
        self._entries = {key: space for key, space in entries.items() if key not in constant_entries}
        # An entry is constant if all steps have the same, and frozen if it changes only between episodes.
        self._constant = {key: Streak() for key in self._entries}
        self._frozen = {key: Streak() for key in self._entries}
        self._sizes: dict[str, float] = {}

    def __call__(self, metrics: Metrics) -> Finding | None:
        if not any(f"health/observation_size/{key}" in metrics for key in self._entries):
            return None
        for key in self._entries:
            size = metrics[f"health/observation_size/{key}"]
            is_same = not metrics[f"health/observation_variety/{key}"] and self._sizes.get(key, size) == size
            self._constant[key].update(is_same, metrics)
            self._sizes[key] = size
            if (tag := f"health/observation_change/{key}") in metrics:
                self._frozen[key].update(metrics[tag] == 0, metrics)

        if constant := [key for key in self._entries if self._is_abnormal(key)]:
            return self._constant_finding(constant[0])
        frozen = [key for key, it in self._frozen.items() if it.readings >= 5 and it.steps >= _FROZEN_STEPS]
        pictures = [key for key in frozen if is_picture(self._entries[key])]
        if len(frozen) == len(self._entries):
            return self._frozen_finding("The observation", frozen[0])
        return self._frozen_finding(_subject(pictures[0]), pictures[0]) if pictures else None

    def _is_abnormal(self, key: str) -> bool:
        streak, space = self._constant[key], self._entries[key]
        if streak.readings < 2 or streak.steps < _CONSTANT_STEPS:
            return False
        if is_picture(space) or all(each.readings >= streak.readings for each in self._constant.values()):
            return True
        # Flags and masks may change rarely, and a goal only between episodes.
        is_measure = (
            isinstance(space, Box) and space.dtype.kind == "f" and bool((space.low < space.high).any())
        )
        return is_measure and key != MASK_KEY and streak.readings >= 10 and streak.episodes >= 10

    def _constant_finding(self, key: str) -> Finding:
        is_blank = self._sizes[key] == 0
        if is_blank and is_picture(self._entries[key]) and os.environ.get("SDL_VIDEODRIVER") == "dummy":
            cause = "nothing is drawn. Under SDL_VIDEODRIVER=dummy, highway-env gives black frames."
            remedy = "unset SDL_VIDEODRIVER or set it to offscreen, as suite_highway.load does."
        else:
            cause = "nothing is drawn, a sensor is never read, or the environment returns a placeholder."
            remedy = "check what the environment's reset() and step() return."
        return Finding(
            "constant_observation",
            f"{_subject(key)} was {'all zeros' if is_blank else 'the same'} in every sample of the last "
            f"{self._constant[key].steps:,} steps.",
            cause,
            f"{remedy} If it is meant to be constant, set HealthChecks.constant_entries = [{key!r}].",
        )

    def _frozen_finding(self, subject: str, key: str) -> Finding:
        return Finding(
            "constant_observation",
            f"{subject} changed in no step sampled from the last {self._frozen[key].steps:,}.",
            "the simulator does not advance, a sensor is read only at the reset, or the agent stands still.",
            "watch an episode with framework.play, and check what the environment's step() returns. If it is "
            f"meant to stand still, set HealthChecks.constant_entries = [{key!r}].",
        )


class ObservationScale:
    """Reports network inputs that are far larger or smaller than ±1."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys, self._tiny = keys, Streak()

    def __call__(self, metrics: Metrics) -> Finding | None:
        peaks = {key: metrics[tag] for key in self._keys if (tag := f"health/input_peak/{key}") in metrics}
        if not peaks:
            return None
        key = max(peaks, key=peaks.__getitem__)
        is_tiny = self._tiny.update(0 < peaks[key] < _TINY_INPUT, metrics).readings >= 3
        if not (is_tiny or peaks[key] > _LARGE_INPUT):
            return None
        return Finding(
            "observation_scale",
            f"{_subject(key)} reaches the network with values of {'only' if is_tiny else 'up to'} "
            f"{peaks[key]:,.5g}.",
            "it is in raw units. Networks expect about ±1: "
            + ("they can hardly tell such inputs apart." if is_tiny else "such inputs saturate them."),
            "add @ObservationNormalizer or @ObservationScaling to TrainerConfig.data_transformer_ctor.",
        )


class RewardScale:
    """Reports rewards that reach the loss far larger or smaller than 1."""

    def __init__(self) -> None:
        self._peak, self._readings = 0.0, 0

    def __call__(self, metrics: Metrics) -> Finding | None:
        if "health/reward_peak" not in metrics:
            return None
        self._peak, self._readings = max(self._peak, metrics["health/reward_peak"]), self._readings + 1
        size = metrics["health/reward_size"]
        is_tiny = 0 < self._peak < _TINY_REWARD and self._readings >= 5 and metrics["num_episodes"] >= 10
        if not (is_tiny or self._peak >= _LARGE_REWARD or size >= _LARGE_MEAN_REWARD):
            return None
        return Finding(
            "reward_scale",
            f"Rewards reach the loss with a mean size of {size:,.5g}, and at most {self._peak:,.5g}.",
            "they are in raw units. "
            + ("A new network's noise drowns them." if is_tiny else "The value loss drowns all other terms."),
            "add @RewardNormalizer to TrainerConfig.data_transformer_ctor, or bring them near 1 with "
            "@RewardScaling and RewardScaling.scale.",
        )


def _subject(key: str) -> str:
    return "The observation" if key == PLAIN_KEY else f"The observation's entry {key!r}"
