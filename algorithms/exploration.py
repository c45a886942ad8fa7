"""Exploration for value-based algorithms: from [batch, action] values, −∞ where illegal, to probabilities."""

import abc
from dataclasses import dataclass

import gin
from torch import Tensor

from framework.core.annotations import Fraction, NonNegative
from framework.core.schedules import Schedule, require_fraction, value_at


class Exploration(abc.ABC):
    """A rule that turns Q-values into the action probabilities that training samples from."""

    setting = "the exploration"  # the setting that advice tells the user to keep high to explore more

    @abc.abstractmethod
    def probabilities(self, q: Tensor, env_steps: int) -> Tensor:
        """Return action probabilities, [batch, action].

        Args:
            q: [batch, action], with −∞ for an illegal action, which must get probability 0.
            env_steps: the run's environment steps so far, for schedules.
        """

    def summaries(self, env_steps: int) -> dict[str, float]:
        """Return the scalars to log under `exploration/` after `env_steps` steps."""
        return {}


@gin.configurable
@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """Takes a uniformly random legal action with probability `epsilon`, and otherwise the greedy one."""

    epsilon: Fraction | Schedule = 0.05
    setting = "EpsilonGreedy.epsilon"

    def __post_init__(self) -> None:
        require_fraction(self.epsilon, "EpsilonGreedy.epsilon")

    def probabilities(self, q: Tensor, env_steps: int) -> Tensor:
        epsilon, is_legal = value_at(self.epsilon, env_steps), ~q.isneginf()
        at_random = is_legal * (epsilon / is_legal.sum(1, keepdim=True))
        return at_random.scatter_(1, q.argmax(1, keepdim=True), 1 - epsilon, reduce="add")

    def summaries(self, env_steps: int) -> dict[str, float]:
        return {"epsilon": value_at(self.epsilon, env_steps)}


@gin.configurable
@dataclass(frozen=True)
class Boltzmann(Exploration):
    """Takes each legal action in proportion to exp(Q / temperature). A temperature of 0 is greedy."""

    temperature: NonNegative | Schedule = 1.0
    setting = "Boltzmann.temperature"

    def probabilities(self, q: Tensor, env_steps: int) -> Tensor:
        temperature = max(value_at(self.temperature, env_steps), 1e-20)
        return ((q - q.amax(1, keepdim=True)) / temperature).softmax(1)

    def summaries(self, env_steps: int) -> dict[str, float]:
        return {"temperature": value_at(self.temperature, env_steps)}
