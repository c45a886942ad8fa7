"""Deep Q-learning (Mnih et al., 2015), with extensions that all combine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import gin
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from algorithms.base import build_loss
from algorithms.exploration import EpsilonGreedy, Exploration
from algorithms.losses import ErrorLoss, element_wise_huber_loss
from algorithms.off_policy import OffPolicyAlgorithm, Target
from algorithms.returns import n_step_returns
from algorithms.shapes import require_same_shape
from framework.collect.collector import Decision
from framework.core.annotations import Fraction, NonNegativeInt, Positive, PositiveInt, Range, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule
from framework.data.minibatch import Batch
from framework.data.replay import Replay, Sample
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.networks.choices import draw_index
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.q_network import QNetwork
from framework.training.algorithm import Setup
from framework.training.learner import Learner
from framework.training.logger import Logger
from framework.training.micro_batches import activation_bytes_per_row
from framework.training.optimizers import Adam, OptimizerCtor
from framework.training.remedies import Remedies

_ROWS_AHEAD = 1024


@gin.configurable
@dataclass(frozen=True)
class DQNLoss:
    """The importance-weighted error between Q and the return of `n_steps` steps.

    Args:
        double_q: the learning network picks the next action and the target network values it (van Hasselt
            et al., 2016). Otherwise the target network does both.
    """

    gamma: Fraction = 0.99
    n_steps: Annotated[int, Range(1, 1000)] = 1
    double_q: bool = True
    td_error_loss_fn: ErrorLoss = element_wise_huber_loss

    def __call__(self, q: Tensor, target: Tensor, weight: Tensor) -> Tensors:
        """Return the scalar loss as 'total', and terms to log. `q`, `target` and `weight` are [batch]."""
        require_same_shape(q=q, target=target, weight=weight)
        return {
            "total": (weight * self.td_error_loss_fn(q, target)).mean(),
            "td_error": (q.detach() - target).abs().mean(),
            "q": q.detach().mean(),
        }


@gin.configurable(denylist=["source"])
class TargetNetwork(Target[nn.Module]):
    """DQN's target network. Every `interval_env_steps` it moves `tau` of the way; 1 is a hard copy."""

    def __init__(
        self,
        source: nn.Module,
        interval_env_steps: PositiveInt = 1000,
        tau: Annotated[float, Range(0.000_001, 1)] = 1.0,
    ) -> None:
        super().__init__(source)
        self._interval, self._tau = interval_env_steps, tau

    def num_moves(self, from_env_steps: int, to_env_steps: int) -> int:
        """Return how many target updates fall between two step counts: one per multiple of the interval."""
        return to_env_steps // self._interval - from_env_steps // self._interval

    def follow(self, from_env_steps: int, to_env_steps: int) -> None:
        """Apply the target updates that fall between two step counts."""
        if count := self.num_moves(from_env_steps, to_env_steps):
            self.move(1 - (1 - self._tau) ** count)


@gin.configurable(denylist=["setup"])
@builds(QNetwork, DQNLoss, TargetNetwork, Replay, EpsilonGreedy)
class DQNAlgorithm(OffPolicyAlgorithm):
    """Deep Q-learning from a replay buffer.

    An iteration takes `num_updates_per_train_iter` gradient steps on `mini_batch_size` transitions each.

    Args:
        exploration: `@EpsilonGreedy()`, the default, or `@Boltzmann()`.
        initial_collect_env_steps: the steps to gather before learning starts.
        learning_rate_schedule, max_grad_norm, loss_ctor: as in PPO.
    """

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        exploration: Exploration | None = None,
        initial_collect_env_steps: NonNegativeInt = 0,
        optimizer: OptimizerCtor = Adam,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = 10.0,
        loss_ctor: Callable[..., DQNLoss] = DQNLoss,
    ) -> None:
        super().__init__(setup, initial_collect_env_steps, "DQN")
        actions, inputs = setup.spaces.action, setup.transformer.output_spaces
        if not isinstance(actions, Discrete):
            raise UserError(
                f"DQN needs one Discrete action, not {actions}. Use PPO or SAC, or make it discrete.",
                "create_environment.env_name",
            )
        self._first_action = int(actions.start)
        network = QNetwork(inputs, int(actions.n), encoding_network_ctor)
        self._size_micro_batches(activation_bytes_per_row(network, inputs))
        self._plan_minibatch(self._batch_size)
        self.network = network.to(self.device)
        self.target = TargetNetwork(network)
        self.saved["target"] = self.target.network
        self.loss, self._exploration = build_loss(loss_ctor, DQNLoss), exploration or EpsilonGreedy()
        self.learner = Learner(
            network, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm
        )
        self.gamma, slower = self.loss.gamma, self.learner.learn_slower
        steadier = f"raise TargetNetwork.interval_env_steps or DQNLoss.n_steps, or {slower}"
        self.remedies = Remedies(f"keep {self._exploration.setting} high for longer", slower, steadier)

    def explore(self, observation: Tensors) -> Decision:
        q = self.network(observation)
        choice = draw_index(self._exploration.probabilities(q, self.env_steps))
        return Decision(choice + self._first_action, {"value": q.amax(1)})

    def greedy_action(self, observation: Tensors) -> Tensor:
        return self.network(observation).argmax(1) + self._first_action

    def value(self, observation: Tensors) -> Tensor:
        return self.network(observation).amax(1)

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        num_steps, num_updates = rollout.num_env_steps, self.config.num_updates_per_train_iter
        for name, value in self._exploration.summaries(env_steps).items():
            logger.scalar(f"exploration/{name}", value)
        if not self._store(rollout, env_steps, logger):
            return

        logger.scalar("learning_rate/q", self.learner.follow_schedule(env_steps))
        # Each update stands for its share of the steps, so the target's pace does not depend on the unroll.
        boundaries = [env_steps + num_steps * done // num_updates for done in range(num_updates + 1)]
        with logger.phase("q", num_updates) as advance:
            for group in self._update_groups(boundaries):
                count = len(group) - 1
                sample = self.replay.sample(self._batch_size, self.loss.n_steps, group[0], count)
                self._learn(sample, count, logger, advance)
                self.target.follow(group[0], group[-1])

    def _update_groups(self, boundaries: list[int]) -> Iterator[list[int]]:
        """Group consecutive updates that cannot change each other's samples or targets, to draw them at once.

        Update i stands for the environment steps from `boundaries[i]` to `boundaries[i + 1]`. Each group is
        yielded as its own boundaries.
        """
        is_independent = not (self.loss.double_q or self.replay.is_prioritized)
        most, first = max(1, _ROWS_AHEAD // self._batch_size) if is_independent else 1, 0
        for last in range(1, len(boundaries)):
            if last in (first + most, len(boundaries) - 1) or self.target.num_moves(
                boundaries[first], boundaries[last]
            ):
                yield boundaries[first : last + 1]
                first = last

    def _learn(self, sample: Sample, num_updates: int, logger: Logger, advance: Callable[[], None]) -> None:
        # Micro-batches are views of `rows`, so the loss writes each TD error into its `error` column.
        target = self.targets(sample)
        rows = sample.first.with_columns(target=target, error=torch.empty_like(target)).to(self.device)
        for minibatch in rows.split(len(rows) // num_updates):
            logger.losses(self.learner.step(replace(minibatch, share=rows.share), self._q_loss))
            advance()
        self.replay.update_priorities(sample.slots, rows["error"])

    def _q_loss(self, batch: Batch) -> Tensors:
        choice = batch["action"][:, None] - self._first_action
        q = self.network(self.stored_input(batch)).gather(1, choice).squeeze(1)
        batch["error"].copy_(q.detach() - batch["target"])
        return self.loss(q, batch["target"], batch["weight"])

    def targets(self, sample: Sample) -> Tensor:
        """Return the n-step TD targets of a replay sample, [row], on the CPU."""
        reward = self.transformer.transform_reward(sample.reward)
        next_value = self.learner.predict(sample.last, self._target_value)
        return n_step_returns(reward, sample.num_steps, next_value, sample.terminated, self.loss.gamma)

    def _target_value(self, batch: Batch) -> Tensor:
        observation = self.stored_input(batch)
        q = self.target.network(observation)
        if not self.loss.double_q:
            return q.amax(1)
        return q.gather(1, self.network(observation).argmax(1, keepdim=True)).squeeze(1)
