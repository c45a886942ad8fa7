"""Importing this makes the framework's own configurables known to gin, so that no conf has to."""

from framework.collect import environment
from framework.data import chain, replay_buffer, transformers
from framework.networks import encoders, heads, policy_value
from framework.training import config, optimizers, schedules

__all__ = [
    "chain", "config", "encoders", "environment", "heads", "optimizers", "policy_value", "replay_buffer",
    "schedules", "transformers",
]  # fmt: skip
