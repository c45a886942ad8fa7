"""Exploration for value-based algorithms: from [batch, action] values, −∞ where illegal, to probabilities."""

import abc
from dataclasses import dataclass

import gin
from torch import Tensor

from framework.core.annotations import Fraction, NonNegative
from framework.core.schedules import Schedule, require_fraction, value_at


class Exploration(abc.ABC):
    setting = "the exploration"  # what to raise to explore more

    @abc.abstractmethod
    def probabilities(self, q: Tensor, env_steps: int) -> Tensor: ...

    def summaries(self, env_steps: int) -> dict[str, float]:
        return {}


@gin.configurable
@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """With probability `epsilon` any legal action, and otherwise the best."""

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
    """Each legal action in proportion to exp(Q / temperature). A temperature of 0 is greedy."""

    temperature: NonNegative | Schedule = 1.0
    setting = "Boltzmann.temperature"

    def probabilities(self, q: Tensor, env_steps: int) -> Tensor:
        temperature = max(value_at(self.temperature, env_steps), 1e-20)
        return ((q - q.amax(1, keepdim=True)) / temperature).softmax(1)

    def summaries(self, env_steps: int) -> dict[str, float]:
        return {"temperature": value_at(self.temperature, env_steps)}
