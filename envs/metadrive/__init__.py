"""The MetaDrive suite. Importing it registers BirdEye-v0 and State-v0 with Gymnasium."""

import gymnasium

from envs.metadrive.rewards import DrivingState
from envs.metadrive.suite import OBSERVATIONS, load

__all__ = ["DrivingState", "load"]

for _name in OBSERVATIONS:
    gymnasium.register(f"{_name}-v0", entry_point="envs.metadrive.suite:make", kwargs={"env_name": _name})
