"""Real roads and recorded traffic, from SUMO, OpenStreetMap, OpenDRIVE, ScenarioNet and CommonRoad."""

from envs.scenarios.settings import ScenarioTraining
from envs.scenarios.suite import load

__all__ = ["ScenarioTraining", "load"]
