"""MetaDrive's six tasks of many agents. The twin trains, and MetaDrive's own classes score."""

from envs.metadrive.selfplay.suite import load
from envs.metadrive.selfplay.tasks import SelfPlayTwin

__all__ = ["SelfPlayTwin", "load"]
