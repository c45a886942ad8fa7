"""Importing this makes the framework's own configurables known to gin, so that no conf has to."""

from framework.collect import environment
from framework.data import chain, replay, replay_buffer, transformers
from framework.monitor.health import checks
from framework.networks import attention, encoders, heads, policy_value, q_network
from framework.training import config, optimizers, schedules

__all__ = [
    "attention", "chain", "checks", "config", "encoders", "environment", "heads", "optimizers",
    "policy_value", "q_network", "replay", "replay_buffer", "schedules", "transformers",
]  # fmt: skip
