"""Return estimators."""

import torch
from torch import Tensor

from algorithms.shapes import require_same_shape


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    td_lambda: float,
) -> Tensor:
    """Return generalised advantages, [time, environment] (Schulman et al., 2016).

    All tensors are [time, environment]. Adding `value` to the result gives the λ-return.

    Args:
        value: the value of the observation before each step.
        next_value: the value of the true observation after each step. It counts after a truncation and not
            after a termination.
        terminated, truncated: bools. Either one keeps the next episode's TD errors out.
    """
    require_same_shape(
        reward=reward, value=value, next_value=next_value, terminated=terminated, truncated=truncated
    )
    td_error = reward + gamma * next_value.masked_fill(terminated, 0.0) - value
    decay = gamma * td_lambda * ~(terminated | truncated)
    advantages = [torch.zeros_like(td_error[0])]
    for step in reversed(range(len(td_error))):
        advantages.append(td_error[step] + decay[step] * advantages[-1])
    return torch.stack(advantages[:0:-1])


def n_step_returns(
    reward: Tensor, num_steps: Tensor, next_value: Tensor, terminated: Tensor, gamma: float
) -> Tensor:
    """Return n-step returns, [row]: the discounted sum of the rewards and of the value after them.

    Args:
        reward: [step, row]. Only each row's first `num_steps` count.
        num_steps: [row], each at least 1.
        next_value: [row], the value of the observation after the last step that counts.
        terminated: [row], whether that step terminated, in which case `next_value` does not count.
    """
    require_same_shape(
        step_reward=reward[0], num_steps=num_steps, next_value=next_value, terminated=terminated
    )
    if len(reward) == 1:  # the usual case, in a third of the operations
        return reward[0] + gamma * next_value.masked_fill(terminated, 0.0)
    step = torch.arange(len(reward), device=reward.device)[:, None]
    rewards = (gamma**step * reward).masked_fill(step >= num_steps, 0.0).sum(0)
    return rewards + gamma**num_steps * next_value.masked_fill(terminated, 0.0)
