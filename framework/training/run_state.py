"""The counters of a run."""

from dataclasses import dataclass, field


@dataclass
class RunState:
    """A run's counters and recent episodes, as a checkpoint saves them."""

    episodes_started: list[int]  # by each environment; the count picks its next seed
    iteration: int = 0
    env_steps: int = 0
    wall_seconds: float = 0.0
    num_episodes: int = 0
    recent_episodes: list[dict] = field(default_factory=list)  # those that the averages cover
