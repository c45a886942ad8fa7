"""The MetaDrive suite. Importing it registers BirdEye-v0, State-v0 and Objects-v0 with Gymnasium."""

import gymnasium

from envs.metadrive.observations import OBSERVATIONS
from envs.metadrive.rewards import DrivingState
from envs.metadrive.subclass import load_subclass
from envs.metadrive.suite import load
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.sim.scene import array_term

__all__ = ["DrivingState", "MetaDriveTwin", "array_term", "load", "load_subclass"]

for _name in OBSERVATIONS:
    gymnasium.register(
        f"{_name}-v0",
        entry_point="envs.metadrive.suite:make",
        vector_entry_point="envs.metadrive.suite:make_vec",
        kwargs={"env_name": _name},
    )
