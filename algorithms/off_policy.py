"""What DQN and SAC share: a replay, the steps before learning starts, and what a checkpoint keeps of them."""

import abc
from collections.abc import Mapping
from typing import Any

from framework.core import ranks
from framework.data.replay import Replay
from framework.data.rollout import Rollout
from framework.training.algorithm import Algorithm, MemoryEstimate, Setup
from framework.training.logger import Logger

_MEMORY_READINGS_PER_FILL = 20  # a reading takes a pass over the replay


class OffPolicyAlgorithm(Algorithm):
    """An algorithm that learns from minibatches of single transitions, which it draws from `replay`.

    Args:
        name: such as 'DQN', from which messages make the names DQNAlgorithm and DQNLoss.
    """

    def __init__(self, setup: Setup, initial_collect_env_steps: int, name: str) -> None:
        super().__init__(setup)
        if self.config.memory_ctor:  # before the advice to shorten its sequences
            raise self.no_memory_error()
        self._batch_size = self.config.single_step_batch_size(
            name, f"For returns over several steps, set {name}Loss.n_steps."
        )
        self.replay = Replay(setup.num_environments, goal_rules=setup.goal_rules)
        self.replay.require_capacity(self.config.unroll_length)
        self.relabels_goals = self.replay.hindsight is not None
        self._initial_steps, self._env_steps = initial_collect_env_steps, 0
        self.memory_estimate = MemoryEstimate(
            weight_copies=4,  # with the target's
            buffer_steps=self.replay.capacity,
            buffer_name="replay",
            buffer_setting="Replay.capacity_transitions",
        )
        width = setup.num_environments * ranks.count()
        if self._initial_steps > self.config.last_iteration(width) * self.config.unroll_length * width:
            self.warnings.append(
                f"the run ends before {name}Algorithm.initial_collect_env_steps ({self._initial_steps:,}), "
                "so it will learn nothing. Lower that, or lengthen the run."
            )

    @property
    def is_learning(self) -> bool:
        return self._env_steps >= self._initial_steps

    def training_state(self) -> dict[str, Any]:
        parts = self._parts | {"replay": self.replay}
        return {"env_steps": self._env_steps} | {name: part.state_dict() for name, part in parts.items()}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        self._env_steps = state["env_steps"]
        for name, part in (self._parts | {"replay": self.replay}).items():
            part.load_state_dict(state[name])

    @property
    @abc.abstractmethod
    def _parts(self) -> dict[str, Any]:
        """All else that has a `state_dict` for the checkpoint, by name."""

    def _store(self, rollout: Rollout, env_steps: int, logger: Logger) -> None:
        self.replay.add(rollout)
        self._env_steps = env_steps + rollout.num_env_steps
        interval = max(1, self.replay.capacity * ranks.count() // _MEMORY_READINGS_PER_FILL)
        if not env_steps or self._env_steps // interval > env_steps // interval:
            logger.scalar("memory/replay_gb", self.replay.nbytes / 1e9)
        if logger.debug_summaries:
            logger.scalar("value/mean", rollout.extras["value"].mean())
