"""A gentle start for a policy that is already trained, which a first update at full rate would spoil."""

from dataclasses import dataclass

import gin

from algorithms.actor_critic import ActorCritic, Part
from framework.core.annotations import NonNegativeInt
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.training.logger import Logger


@gin.configurable(denylist=["algorithm"])
@dataclass(frozen=True)
class Warmup(Part):
    """Holds the policy still at first, and then raises the learning rate.

    Args:
        value_env_steps: for so long only the weights that the policy does not use learn, so that the value
            fits the new task before it judges any action.
        rate_env_steps: after that, the learning rate rises from 0 over so many steps.
    """

    algorithm: ActorCritic
    value_env_steps: NonNegativeInt = 0
    rate_env_steps: NonNegativeInt = 0

    def prepare(self, rollout: Rollout, columns: Tensors, env_steps: int, logger: Logger) -> Tensors:
        learner, steps_since = self.algorithm.learner, env_steps - self.value_env_steps
        learner.held = self.algorithm.network.policy_parameters() if steps_since < 0 else ()
        learner.rate_factor = (
            steps_since / self.rate_env_steps if 0 <= steps_since < self.rate_env_steps else 1.0
        )
        return {}
