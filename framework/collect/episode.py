"""The record of one episode."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from framework.collect.seeding import SEED_RANGES

STANDING_M_PER_S = 0.5  # a slower car counts as standing


@dataclass(frozen=True)
class Failure:
    cause: str
    # Polylines by kind, in metres ahead and to the left of where it ended: 'lanes', and the 'paths' and
    # 'bodies' of others, and its 'own_paths' and 'own_bodies'.
    sketch: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass
class Episode:
    env_index: int
    seed: int
    total_reward: float = 0.0
    length: int = 0
    # From info['episode_metrics'] of the last step: outcomes as bools, measures as floats. 'cost' is the sum
    # of the steps' info['cost'].
    metrics: dict[str, bool | float] = field(default_factory=dict)
    # From info['places'] of the last step: the kinds of place that it passed, and last where it ended.
    places: tuple[str, ...] = ()
    failure: Failure | None = None  # from info['failure'] of the last step
    # A world's episode holds those of its agents. Its own return is their mean.
    agents: tuple["Episode", ...] = ()

    @property
    def name(self) -> str:
        """The episode's description in messages. A test episode's has the `--seed` that repeats it."""
        tests = SEED_RANGES["test"]
        flag = f" (--seed {self.seed - tests.start})" if self.seed in tests else ""
        return f"the episode with seed {self.seed}{flag}"

    @property
    def outcome(self) -> str:
        """The names of the episode's true boolean metrics, joined by commas. A world counts its agents'."""
        if self.agents:
            counts = Counter(filter(None, (each.outcome for each in self.agents)))
            return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        return ", ".join(name.replace("_", " ") for name, value in self.metrics.items() if value is True)


def of_agents(episodes: Iterable[Episode]) -> list[Episode]:
    """Return the episodes, with each world's replaced by those of its agents."""
    return [agent for episode in episodes for agent in episode.agents or [episode]]
