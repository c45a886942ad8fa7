"""Optimisers that a conf can name. Each is built from the parameters alone."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import gin
import torch
from torch import Tensor

from framework.config.annotations import NonNegative, Positive, Range

OptimizerCtor = Callable[..., torch.optim.Optimizer]
Decay = Annotated[float, Range(0, 0.999_999)]


@gin.configurable(denylist=["params"])
class Adam(torch.optim.AdamW):
    """torch's Adam. Weight decay, if any, is decoupled.

    Args:
        fused: take each step in one kernel, which is faster and rounds differently.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Positive = 3e-4,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: Positive = 1e-8,
        weight_decay: NonNegative = 0.0,
        fused: bool = False,
    ) -> None:
        decays = float(betas[0]), float(betas[1])
        super().__init__(params, lr, decays, eps, weight_decay, foreach=not fused, fused=fused)

    def step(self, closure: Any = None) -> Any:
        """Straight to the kernel: for a small network, torch's way there takes longer than it does."""
        (group,) = self.param_groups
        weights = [each for each in group["params"] if each.grad is not None]
        states = [self.state[each] for each in weights]
        if closure or not group["fused"] or not all(states):
            return super().step(closure)
        means, squares, steps = (
            [state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        gradients, (beta1, beta2) = [each.grad for each in weights], group["betas"]
        options = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                weights, gradients, means, squares, [], steps, beta1=beta1, beta2=beta2, **options
            )
        return None


@gin.configurable(denylist=["params"])
class AdamTF(torch.optim.Adam):
    """TensorFlow's Adam, which adds ε before the bias correction and so takes smaller first steps."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Positive = 3e-4,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: Positive = 1e-7,
    ) -> None:
        super().__init__(params, lr, (float(betas[0]), float(betas[1])), eps, foreach=True)
        for group in self.param_groups:  # kept there to be part of state_dict()
            group.update(tf_eps=eps, num_steps=0)

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            group["num_steps"] += 1
            group["eps"] = group["tf_eps"] / math.sqrt(1 - group["betas"][1] ** group["num_steps"])
        return super().step(closure)


@gin.configurable(denylist=["params"])
class SGD(torch.optim.SGD):
    def __init__(self, params: Iterable[Tensor], lr: Positive = 1e-3, momentum: Decay = 0.0) -> None:
        super().__init__(params, lr, momentum)


@gin.configurable(denylist=["params"])
class RMSprop(torch.optim.RMSprop):
    def __init__(
        self, params: Iterable[Tensor], lr: Positive = 7e-4, alpha: Decay = 0.99, eps: Positive = 1e-5
    ) -> None:
        super().__init__(params, lr, alpha, eps, foreach=True)
