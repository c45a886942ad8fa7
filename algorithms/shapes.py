"""The shape check of the pure functions."""

from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    """Raise `ValueError` unless the tensors have one shape. [4] and [4, 1] would broadcast to [4, 4]."""
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        given = ", ".join(f"{name} is {list(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"these tensors must have the same shape, but {given}. Squeeze any spare axis.")
