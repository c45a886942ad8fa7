"""How far a student is from its teacher, and the part that pulls PPO towards one."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from algorithms.actor_critic import ActorCritic, Part
from framework.core.schedules import Schedule, value_at
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.signals import ADVICE, TEACHER_ACTION, TEACHER_POLICY
from framework.data.store import Tensors
from framework.networks.heads import ProjectionNetwork
from framework.training.logger import Logger


@dataclass(frozen=True)
class Distillation(Part):
    """Adds `weight` times the divergence from the teacher to PPO's loss."""

    algorithm: ActorCritic
    weight: float | Schedule
    signals = (TEACHER_ACTION, TEACHER_POLICY)

    def prepare(self, rollout: Rollout, columns: Tensors, env_steps: int, logger: Logger) -> Tensors:
        logger.scalar(
            "imitation/disagreement", rollout.of_agents(disagreement_in(rollout, self.algorithm)).mean()
        )
        return advice_in(rollout.signals)

    def policy_terms(self, batch: Batch, policy: Tensor, env_steps: int) -> dict[str, tuple[float, Tensor]]:
        divergence = teacher_divergence(self.algorithm.network.head, policy, batch.columns)
        return {"teacher": (value_at(self.weight, env_steps), divergence.mean())}


def advice_in(signals: Mapping[str, Tensor]) -> Tensors:
    return {name: each for name, each in signals.items() if name in ADVICE}


def teacher_divergence(head: ProjectionNetwork, policy: Tensor, advice: Tensors) -> Tensor:
    """Return KL(teacher ‖ student), [batch], or with no distribution, −log π of the teacher's action.

    Args:
        policy: [batch, ...], the parameters of the student's distribution.
    """
    if TEACHER_POLICY in advice:
        return head.kl(advice[TEACHER_POLICY], policy)
    return -head.distribution(policy).log_prob(head.sample_for(advice[TEACHER_ACTION]))


def disagreement(action: Tensor, teacher_action: Tensor) -> Tensor:
    """Return, [batch], the share of discrete choices that differ, or the mean gap of continuous actions."""
    gap = (action - teacher_action.to(action.dtype)).reshape(len(action), -1)
    return (gap.abs() if action.is_floating_point() else (gap != 0).float()).mean(1)


def disagreement_in(rollout: Rollout, student: ActorCritic) -> Tensor:
    """Return the `disagreement` of the student's greedy actions as it collected, [time, environment]."""
    action = student.network.head.greedy_action(rollout.extras["policy"].flatten(0, 1).to(student.device))
    return disagreement(action.cpu(), rollout.signals[TEACHER_ACTION].flatten(0, 1)).view_as(rollout.reward)
