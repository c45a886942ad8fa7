"""How far a student is from its teacher. `advice` is what `Teacher.advise` returned for the same rows."""

from collections.abc import Mapping

from torch import Tensor

from framework.data.store import Tensors
from framework.networks.heads import ProjectionNetwork


def advice_in(extras: Mapping[str, Tensor]) -> Tensors:
    return {name: each for name, each in extras.items() if name.startswith("teacher_")}


def teacher_divergence(head: ProjectionNetwork, policy: Tensor, advice: Tensors) -> Tensor:
    """Return KL(teacher ‖ student), [batch], or with no distribution, −log π of the teacher's action.

    Args:
        policy: [batch, ...], the parameters of the student's distribution.
    """
    if "teacher_policy" in advice:
        return head.kl(advice["teacher_policy"], policy)
    return -head.distribution(policy).log_prob(head.sample_for(advice["teacher_action"]))


def disagreement(action: Tensor, teacher_action: Tensor) -> Tensor:
    """Return, [batch], the share of discrete choices that differ, or the mean gap of continuous actions."""
    gap = (action - teacher_action.to(action.dtype)).reshape(len(action), -1)
    return (gap.abs() if action.is_floating_point() else (gap != 0).float()).mean(1)
