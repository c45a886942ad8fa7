"""The trainer. It knows no particular algorithm or simulator: gin wires them in."""

from os import PathLike
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from framework.training.policy import Policy

__all__ = ["load_policy"]

WhichPolicy = Literal["last", "best"]


def load_policy(root_dir: str | PathLike[str], policy: WhichPolicy = "last") -> "Policy":
    """Load a run's policy onto the CPU, without building a simulator or touching the caller's gin state."""
    # Imported here so that the command lines and the suites start without torch.
    from framework.config.registry import isolated_gin

    with isolated_gin():
        from framework.training.policy_file import read_policy

        return read_policy(root_dir, policy)
