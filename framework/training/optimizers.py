"""Optimisers that a conf can name. Each is built from the parameters alone."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import gin
import torch
from torch import Tensor

from framework.core.annotations import NonNegative, Positive, Range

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
