"""What DQN and SAC share: a replay buffer, the steps before learning starts, and a target network."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from algorithms.base import GradientAlgorithm
from framework.core import ranks
from framework.data.replay import Replay
from framework.data.rollout import Rollout
from framework.data.signals import PRESENT
from framework.training.algorithm import MemoryEstimate, Needs, Setup, refuse_unused_memory
from framework.training.logger import Logger

Network = TypeVar("Network", bound=nn.Module)

_MEMORY_READINGS_PER_FILL = 20  # a reading takes a pass over the replay


class Target(Generic[Network]):
    """A target network, which lags behind `source`. It is no module, so the policy file leaves it out."""

    def __init__(self, source: Network) -> None:
        self._source, self.network = source, copy.deepcopy(source).eval().requires_grad_(False)
        source.register_load_state_dict_post_hook(self._catch_up)

    @torch.no_grad()
    def move(self, tau: float) -> None:
        """Move `tau` of the way to the source (Polyak averaging). 1 is a hard copy."""
        for lagging, weight in zip(self.network.parameters(), self._source.parameters(), strict=True):
            lagging.lerp_(weight, tau)

    def _catch_up(self, source: nn.Module, *_: Any) -> None:
        """A run that starts from another's weights starts with them as its target too."""
        self.network.load_state_dict(source.state_dict())


class OffPolicyAlgorithm(GradientAlgorithm):
    """An algorithm that learns from minibatches of single transitions, which it draws from `replay`.

    Args:
        name: such as 'DQN', from which messages make the names DQNAlgorithm and DQNLoss.
    """

    explores_row_by_row = True

    def __init__(self, setup: Setup, initial_collect_env_steps: int, name: str) -> None:
        super().__init__(setup)
        refuse_unused_memory(self)  # before the advice to shorten its sequences
        self._batch_size = self.config.single_step_batch_size(
            name, f"For returns over several steps, set {name}Loss.n_steps."
        )
        self.replay = self.saved["replay"] = Replay(setup.num_environments, goal_rules=setup.goal_rules)
        self.replay.require_capacity(self.config.unroll_length)
        self.needs = Needs(
            [PRESENT], goals=self.replay.hindsight is not None, initial_env_steps=initial_collect_env_steps
        )
        self.memory_estimate = MemoryEstimate(
            weight_copies=4,  # with the target's
            buffer_steps=self.replay.capacity,
            buffer_name="replay",
            buffer_setting="Replay.capacity_transitions",
        )
        width = setup.num_environments * ranks.count()
        if initial_collect_env_steps > self.config.last_iteration(width) * self.config.unroll_length * width:
            self.warnings.append(
                f"the run ends before {name}Algorithm.initial_collect_env_steps "
                f"({initial_collect_env_steps:,}), so it will learn nothing. Lower that, or lengthen the run."
            )

    def _store(self, rollout: Rollout, env_steps: int, logger: Logger) -> bool:
        """Add the rollout to the replay, and return whether that has enough steps to learn from."""
        self.replay.add(rollout)
        stored_env_steps = env_steps + rollout.num_env_steps
        interval = max(1, self.replay.capacity * ranks.count() // _MEMORY_READINGS_PER_FILL)
        if not env_steps or stored_env_steps // interval > env_steps // interval:
            logger.scalar("memory/replay_gb", self.replay.nbytes / 1e9)
        if logger.debug_summaries:
            logger.scalar("value/mean", rollout.of_agents(rollout.extras["value"]).mean())
        return stored_env_steps >= self.needs.initial_env_steps
