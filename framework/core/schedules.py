"""Schedules: functions of the environment steps taken.

Each has its own duration, so that lengthening a run rewrites no step that it has taken.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import gin

from framework.core.annotations import NonNegative, NonNegativeInt, PositiveInt
from framework.core.errors import UserError

Schedule = Callable[[int], float]

FAR_FUTURE_ENV_STEPS = 10**15  # by when any schedule has reached its end


@gin.configurable
@dataclass(frozen=True)
class LinearSchedule:
    duration_env_steps: PositiveInt
    start: NonNegative = 1.0
    end: NonNegative = 0.0

    def __call__(self, env_steps: int) -> float:
        return self.start + (self.end - self.start) * min(1.0, env_steps / self.duration_env_steps)


@gin.configurable
@dataclass(frozen=True)
class SignedSchedule(LinearSchedule):
    """A linear schedule that may end below 0, for an entropy bonus that turns into a penalty."""

    end: float = 0.0


@gin.configurable
@dataclass(frozen=True)
class CosineSchedule:
    """Half a cosine from `start` to `end`, times a factor that rises from 0 to 1 over `warmup_env_steps`."""

    duration_env_steps: PositiveInt
    start: NonNegative = 1.0
    end: NonNegative = 0.0
    warmup_env_steps: NonNegativeInt = 0

    def __call__(self, env_steps: int) -> float:
        remaining = (1 + math.cos(math.pi * min(1.0, env_steps / self.duration_env_steps))) / 2
        warmth = env_steps / self.warmup_env_steps if env_steps < self.warmup_env_steps else 1.0
        return (self.end + (self.start - self.end) * remaining) * warmth


def value_at(setting: float | Schedule, env_steps: int) -> float:
    """Return the value after `env_steps` steps of a setting that is a number or a schedule."""
    return float(setting(env_steps) if callable(setting) else setting)


def require_fraction(setting: float | Schedule, name: str) -> None:
    start, end = value_at(setting, 0), value_at(setting, FAR_FUTURE_ENV_STEPS)
    if not (0 <= start <= 1 and 0 <= end <= 1):
        raise UserError(
            f"{name} must stay from 0 to 1, but its schedule goes from {start:g} to {end:g}. Change the "
            "schedule's start and end.",
            name,
        )
