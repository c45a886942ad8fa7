"""Schedules: functions of the environment steps taken.

Each has its own duration, so that lengthening a run rewrites no step that it has taken.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import gin

from framework.config.annotations import NonNegative, PositiveInt

Schedule = Callable[[int], float]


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
class CosineSchedule:
    duration_env_steps: PositiveInt
    start: NonNegative = 1.0
    end: NonNegative = 0.0

    def __call__(self, env_steps: int) -> float:
        remaining = (1 + math.cos(math.pi * min(1.0, env_steps / self.duration_env_steps))) / 2
        return self.end + (self.start - self.end) * remaining
