"""Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import gin
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from algorithms.base import build_loss
from algorithms.losses import ErrorLoss, element_wise_squared_loss
from algorithms.off_policy import OffPolicyAlgorithm, Target
from algorithms.returns import n_step_returns
from algorithms.shapes import require_same_shape
from framework.collect.collector import Decision
from framework.core.annotations import Fraction, NonNegativeInt, Positive, Range, builds
from framework.core.errors import UserError
from framework.core.schedules import Schedule
from framework.core.spaces import is_bounded
from framework.data.minibatch import Batch
from framework.data.replay import Replay, Sample
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.networks.actor_twin_critic import ActorTwinCriticNetwork
from framework.networks.encoders import DefaultEncoder, EncoderCtor
from framework.networks.heads import log_tanh_slope
from framework.training.algorithm import Setup
from framework.training.learner import Learner
from framework.training.logger import Logger
from framework.training.micro_batches import activation_bytes_per_row
from framework.training.optimizers import Adam, OptimizerCtor
from framework.training.remedies import Remedies


def squashed_normal(policy: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the action tanh(mean + std·noise), [batch, dimension], and the log of its density, [batch].

    Args:
        policy: [batch, (mean, std), dimension].
        noise: [batch, dimension], standard normal.
    """
    mean, std = policy.unbind(1)
    require_same_shape(mean=mean, noise=noise)
    sample = mean + std * noise
    normal_log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - std.log()
    return sample.tanh(), (normal_log_density - log_tanh_slope(sample)).sum(1)


def soft_value(q: Tensor, log_prob: Tensor, temperature: Tensor | float) -> Tensor:
    """Return min(Q₁, Q₂) − α·log π, [batch], from `q`, [2, batch], and `log_prob`, [batch], of one action."""
    require_same_shape(q=q[0], log_prob=log_prob)
    return q.amin(0) - temperature * log_prob


@gin.configurable
@dataclass(frozen=True)
class SACLoss:
    """The sum of the critics' TD error, the actor's negative soft value, and the temperature's loss.

    Args:
        entropy_per_dimension: the entropy that the temperature steers to, for actions that span ±1. A uniform
            policy has log 2, the most. With None the temperature stays as it began.
    """

    gamma: Fraction = 0.99
    n_steps: Annotated[int, Range(1, 1000)] = 1
    entropy_per_dimension: Annotated[float, Range(-20, 0.68)] | None = -1.0
    td_error_loss_fn: ErrorLoss = element_wise_squared_loss

    def critic(self, q: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the mean weighted error of both critics. `q` is [2, batch], and the others are [batch]."""
        require_same_shape(q=q[0], target=target, weight=weight)
        return (weight * self.td_error_loss_fn(q, target.expand_as(q))).mean()

    def actor(self, q: Tensor, log_prob: Tensor, log_temperature: Tensor) -> Tensor:
        """Return the mean of α·log π − min(Q₁, Q₂) for actions that the actor draws. It does not train α."""
        return -soft_value(q, log_prob, log_temperature.detach().exp()).mean()

    def temperature(self, log_temperature: Tensor, log_prob: Tensor, num_dimensions: int) -> Tensor:
        """Return log α·(entropy − its target). It trains only α, which rises while entropy is short."""
        if self.entropy_per_dimension is None:
            return torch.zeros_like(log_temperature)
        return log_temperature * (-log_prob.detach().mean() - self.entropy_per_dimension * num_dimensions)


@gin.configurable(denylist=["setup"])
@builds(ActorTwinCriticNetwork, SACLoss, Replay)
class SACAlgorithm(OffPolicyAlgorithm):
    """Soft actor-critic for bounded continuous actions.

    An iteration takes `num_updates_per_train_iter` gradient steps on `mini_batch_size` transitions each.

    Args:
        initial_temperature: α, the weight of the entropy beside transformed rewards.
        target_update_tau: how far the target critics move towards the critics after each gradient step.
        initial_collect_env_steps: the steps to gather before learning starts.
        learning_rate_schedule, max_grad_norm, loss_ctor: as in PPO.
    """

    def __init__(
        self,
        setup: Setup,
        encoding_network_ctor: EncoderCtor = DefaultEncoder,
        initial_temperature: Positive = 1.0,
        target_update_tau: Annotated[float, Range(0.000_001, 1)] = 0.005,
        initial_collect_env_steps: NonNegativeInt = 0,
        optimizer: OptimizerCtor = Adam,
        learning_rate_schedule: Schedule | None = None,
        max_grad_norm: Positive | None = None,
        loss_ctor: Callable[..., SACLoss] = SACLoss,
    ) -> None:
        super().__init__(setup, initial_collect_env_steps, "SAC")
        actions, inputs = setup.spaces.action, setup.transformer.output_spaces
        if not (isinstance(actions, Box) and is_bounded(actions).all()):
            raise UserError(
                f"SAC needs continuous actions with bounds, not {actions}. Use PPO, or give it such actions.",
                "create_environment.env_name",
            )
        network = ActorTwinCriticNetwork(inputs, actions, encoding_network_ctor)
        self._size_micro_batches(activation_bytes_per_row(network, inputs) * 5 // 3)  # each critic runs twice
        self._plan_minibatch(self._batch_size)
        self.network = network.to(self.device)
        self._initial_log_temperature = math.log(initial_temperature)
        self.log_temperature = nn.Parameter(torch.tensor(self._initial_log_temperature).to(self.device))
        self.loss, self._tau = build_loss(loss_ctor, SACLoss), target_update_tau
        if self.loss.entropy_per_dimension is None:
            self.register_load_state_dict_post_hook(SACAlgorithm._keep_fixed_temperature)
        self.learner = Learner(self, optimizer, self.micro_batch_size, learning_rate_schedule, max_grad_norm)
        self.target = Target(network.critic)
        self.saved["target"] = self.target.network
        self.gamma, slower = self.loss.gamma, self.learner.learn_slower
        steadier = f"lower SACAlgorithm.initial_temperature or SACAlgorithm.target_update_tau, or {slower}"
        self.remedies = Remedies("raise SACLoss.entropy_per_dimension", slower, steadier)

    def explore(self, observation: Tensors) -> Decision:
        policy, value = self.network(observation)
        if not math.isfinite(policy.max()):
            raise self.learner.non_finite_error("the policy's output")
        sample = self.network.head.distribution(policy).sample()
        return Decision(self.network.head.action(sample), {"value": value, "policy": policy})

    def greedy_action(self, observation: Tensors) -> Tensor:
        return self.network.head.greedy_action(self.network.policy(observation))

    def value(self, observation: Tensors) -> Tensor:
        """Return the greedy action's Q-value, which includes the entropy bonus of the steps after it."""
        return self.network(observation)[1]

    def update(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        if not self._store(rollout, env_steps, logger):
            return

        head, num_updates = self.network.head, self.config.num_updates_per_train_iter
        logger.scalar("learning_rate/policy", self.learner.follow_schedule(env_steps))
        with logger.phase("sac", num_updates) as advance:
            for _ in range(num_updates):
                sample = self.replay.sample(self._batch_size, self.loss.n_steps, env_steps)
                # Noise is drawn before the split into micro-batches. They are views of `rows`, so the loss
                # writes each TD error into its `error` column.
                target, noise = self.targets(sample), head.draw_noise(len(sample.slots))
                rows = sample.first.with_columns(target=target, noise=noise, error=torch.empty_like(target))
                rows = rows.to(self.device)
                logger.losses(terms := self.learner.step(rows, self._joint_loss))
                self.replay.update_priorities(sample.slots, rows["error"])
                self.target.move(self._tau)
                advance()
        logger.scalar("health/entropy", terms["entropy"] + head.log_scale)
        logger.scalar("exploration/temperature", self.log_temperature.detach().exp())
        if logger.summarize_action_distributions:
            for name, values in head.histograms(rollout.of_agents(rollout.extras["policy"])).items():
                logger.histograms[f"action_distribution/{name}"] = values

    def targets(self, sample: Sample) -> Tensor:
        """Return the n-step soft TD targets of a replay sample, [row], on the CPU."""
        last = sample.last.with_columns(noise=self.network.head.draw_noise(len(sample.slots)))
        next_value = self.learner.predict(last.to(self.device), self._target_value)
        reward = self.transformer.transform_reward(sample.reward)
        return n_step_returns(reward, sample.num_steps, next_value, sample.terminated, self.loss.gamma)

    def _keep_fixed_temperature(self, *_: Any) -> None:
        """A fixed temperature is this run's conf's, whatever the policy that it starts from had."""
        self.log_temperature.data.fill_(self._initial_log_temperature)

    def _target_value(self, batch: Batch) -> Tensor:
        observation, critic = self.stored_input(batch), self.target.network
        action, log_prob = squashed_normal(self.network.policy(observation), batch["noise"])
        return soft_value(critic(critic.features(observation), action), log_prob, self.log_temperature.exp())

    def _joint_loss(self, batch: Batch) -> Tensors:
        """Each of its three terms reaches only its own weights, so one backward pass serves them all."""
        observation, network = self.stored_input(batch), self.network
        features = network.critic.features(observation)
        q = network.critic(features, network.head.to_unit(batch["action"]))
        batch["error"].copy_((q.detach() - batch["target"]).abs().mean(0))
        action, log_prob = squashed_normal(network.policy(observation, features), batch["noise"])
        action_q = network.critic(features, action, is_frozen=True)
        terms = {
            "critic": self.loss.critic(q, batch["target"], batch["weight"]),
            "actor": self.loss.actor(action_q, log_prob, self.log_temperature),
            "temperature": self.loss.temperature(self.log_temperature, log_prob, action.shape[1]),
        }
        total = terms["critic"] + terms["actor"] + terms["temperature"]
        return {"total": total, **terms, "q": q.detach().mean(), "entropy": -log_prob.detach().mean()}
