"""What the shipped algorithms share: micro-batches, checkpoints, and a loss that a conf can replace."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import gin

from framework.config.registry import name_of
from framework.training.algorithm import Algorithm, Setup
from framework.training.learner import Learner
from framework.training.micro_batches import choose_micro_batch_size

Loss = TypeVar("Loss")


class GradientAlgorithm(Algorithm):
    """An algorithm whose `learner` takes gradient steps on minibatches."""

    learner: Learner  # which a subclass builds

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.saved: dict[
            str, Any
        ] = {}  # all with a `state_dict` that a checkpoint keeps beside the optimiser

    def training_state(self) -> dict[str, Any]:
        parts = {"optimizer": self.learner.optimizer, **self.saved}
        return {name: part.state_dict() for name, part in parts.items()}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        for name, part in {"optimizer": self.learner.optimizer, **self.saved}.items():
            part.load_state_dict(state[name])

    def _size_micro_batches(self, row_bytes: int) -> None:
        """`row_bytes` are the activations that one row keeps for its backward pass."""
        self._row_bytes = row_bytes
        self.micro_batch_size = self.config.micro_batch_size or choose_micro_batch_size(
            row_bytes, self.device
        )

    def _plan_minibatch(self, num_rows: int, sequence_length: int = 1) -> None:
        """Raise the memory estimate to cover a gradient step on so many rows."""
        self.memory_estimate = self.memory_estimate.with_minibatch(
            num_rows, self.micro_batch_size, self._row_bytes, sequence_length
        )


def build_loss(loss_ctor: Callable[..., Loss], base: type[Loss]) -> Loss:
    """Build the dataclass `base`, or a subclass, which inherits the conf's bindings for `base`."""
    fields, base_fields = (getattr(each, "__dataclass_fields__", {}) for each in (loss_ctor, base))
    if not fields or fields is base_fields:
        return loss_ctor()
    # The constructor of a new dataclass does not call that of its base, where those bindings arrive.
    inherited = {name: value for name, value in vars(base()).items() if fields.get(name) is base_fields[name]}
    registered = next(filter(name_of, getattr(loss_ctor, "__mro__", ())))  # a scope makes a subclass
    own = gin.get_bindings(registered, resolve_references=False)
    return loss_ctor(**{name: value for name, value in inherited.items() if name not in own})
