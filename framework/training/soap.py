"""An optimiser that costs more a step than Adam, and needs fewer steps. It suits small networks."""

from collections.abc import Iterable, Sequence
from typing import Any

import gin
import torch
from torch import Tensor

from framework.core.annotations import Positive, PositiveInt
from framework.training.optimizers import Decay

_MAX_ROTATED_SIDE = 512  # a basis takes the square of its side in memory, and the cube in time
_NEGLIGIBLE = 1e-18


@gin.configurable(denylist=["params"])
class Soap(torch.optim.Optimizer):
    """SOAP (Vyas et al., 2024): Adam in the eigenbases of the covariances of a gradient's rows and columns.

    A weight counts as a matrix, [outputs, all else]. For vectors, and sides longer than 512, this is Adam.

    Args:
        betas: Adam's. The covariances decay by the second.
        basis_interval: the steps from one computation of the eigenbases to the next.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Positive = 3e-3,
        betas: tuple[Decay, Decay] = (0.9, 0.99),
        eps: Positive = 1e-8,
        basis_interval: PositiveInt = 32,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self._betas, self._eps, self._basis_interval = betas, eps, basis_interval

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    gradient = torch.atleast_2d(weight.grad).flatten(1)
                    self.state[weight] = self.state[weight] or _first_state(gradient)
                    direction = self._direction(self.state[weight], gradient)
                    weight.sub_(direction.reshape(weight.shape), alpha=group["lr"])

    def _direction(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        first_decay, second_decay = self._betas
        state["num_steps"] = num_steps = state["num_steps"] + 1
        bases = state["bases"]
        for covariance, side in zip(state["covariances"], (gradient, gradient.T), strict=True):
            if covariance is not None:
                covariance.addmm_(side, side.T, beta=second_decay, alpha=1 - second_decay)
        mean = state["mean"].lerp_(gradient, 1 - first_decay) / (1 - first_decay**num_steps)
        square = state["square"].lerp_(_rotated(gradient, bases).square(), 1 - second_decay)
        size = (square / (1 - second_decay**num_steps)).sqrt_().add_(self._eps)
        direction = _rotated(_rotated(mean, bases) / size, [None if it is None else it.T for it in bases])
        if num_steps % self._basis_interval == 0:
            _renew_bases(state)
            _forget_traces(state)
        return direction


def _first_state(gradient: Tensor) -> dict[str, Any]:
    is_matrix = min(gradient.shape) > 1
    bases = [
        torch.eye(side).to(gradient) if is_matrix and side <= _MAX_ROTATED_SIDE else None
        for side in gradient.shape
    ]
    return {
        "num_steps": 0,
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),  # the mean squared gradient, in the bases
        "bases": bases,  # of the rows and of the columns, each with its vectors as columns
        "covariances": [None if each is None else torch.zeros_like(each) for each in bases],
    }


def _rotated(matrix: Tensor, bases: Sequence[Tensor | None]) -> Tensor:
    rows, columns = bases
    matrix = matrix if rows is None else rows.T @ matrix
    return matrix if columns is None else matrix @ columns


def _renew_bases(state: dict[str, Any]) -> None:
    """Compute the eigenbases, and carry the mean squares over as if the old directions were uncorrelated."""
    old = state["bases"]
    state["bases"] = new = [
        None if each is None else torch.linalg.eigh(each.double()).eigenvectors.to(each.dtype).contiguous()
        for each in state["covariances"]
    ]
    overlaps = [None if a is None else (a.T @ b).square() for a, b in zip(old, new, strict=True)]
    state["square"] = _rotated(state["square"], overlaps)


def _forget_traces(state: dict[str, Any]) -> None:
    """Zero what a dead unit leaves. It would decay into subnormal numbers, which some CPUs crawl through."""
    for each in (state["mean"], state["square"], *state["bases"], *state["covariances"]):
        if each is not None:
            each.masked_fill_(each.abs() < _NEGLIGIBLE, 0.0)
