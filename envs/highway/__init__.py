"""The highway-env suite."""

from envs.highway.rewards import HighwayState
from envs.highway.suite import load

__all__ = ["HighwayState", "load"]
