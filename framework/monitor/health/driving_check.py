"""The health check for a driver that has learnt to go nowhere."""

from collections import Counter

from framework.collect.suite import Suite
from framework.monitor.health.finding import Finding, Metrics

_MIN_EPISODES, _MIN_EPISODES_PER_ENVIRONMENT = 200, 3  # in a block
_MOST_EPISODES = 0.7
_TERM_PREFIX = "mean_reward_"


class Creeping:
    """Reports a driver that creeps, or runs out of time short of its goal, for two blocks of episodes.

    One block would not do, as a new policy hardly moves either.
    """

    def __init__(self, num_environments: int, suite: Suite) -> None:
        # Environments start together, so timeouts come in waves. A block spans several.
        self._block_size = max(_MIN_EPISODES, _MIN_EPISODES_PER_ENVIRONMENT * num_environments)
        self._creeping_m_per_s, self._remedy = suite.creeping_m_per_s, suite.creeping_remedy
        self._sums: Counter[str] = Counter()  # over the open block's episodes
        self._num_episodes = self._block_start = 0
        self._was_stuck = False
        # Each term's lowest mean in any block, since a car that stands has learnt to avoid them all.
        self._penalties: dict[str, float] = {}

    def __call__(self, metrics: Metrics) -> Finding | None:
        if not {"mean_speed", "timeout_rate"} <= metrics.keys():
            return None
        num_new = int(metrics["num_episodes"]) - self._num_episodes
        self._num_episodes += num_new
        names = [name for name in metrics if name.startswith("mean_") or name == "timeout_rate"]
        self._sums.update({name: num_new * metrics[name] for name in names})
        if (count := self._num_episodes - self._block_start) < self._block_size:
            return None
        means = {name: total / count for name, total in self._sums.items()}
        self._sums, self._block_start = Counter(), self._num_episodes
        for name, mean in means.items():
            if name.startswith(_TERM_PREFIX) and mean < self._penalties.get(name, 0):
                self._penalties[name] = mean
        is_slow = abs(means["mean_speed"]) < self._creeping_m_per_s
        was_stuck, self._was_stuck = self._was_stuck, is_slow or means["timeout_rate"] >= _MOST_EPISODES
        if not (was_stuck and self._was_stuck):
            return None
        return Finding("creeping", _seen(means, count, is_slow), _cause(self._penalties), self._remedy)


def _seen(means: Metrics, num_episodes: int, is_slow: bool) -> str:
    seen = f"The car {'creeps' if is_slow else 'stops short of its goal'}. In the last {num_episodes:,} "
    seen += f"episodes its mean speed was {means['mean_speed']:.1f} m/s"
    if means["timeout_rate"]:
        seen += f", and {means['timeout_rate']:.0%} ran out of time"
        if "mean_route_completion" in means:
            seen += f". It covered {means['mean_route_completion']:.0%} of its route"
    return f"{seen}."


def _cause(penalties: Metrics) -> str:
    largest_first = sorted(penalties, key=penalties.__getitem__)
    named = ", ".join(f"{name.removeprefix(_TERM_PREFIX)} ({penalties[name]:.3g})" for name in largest_first)
    cause = "the reward makes driving on cost more than it pays."
    return f"{cause} These terms punish moving, by up to so much in an episode: {named}." if named else cause
