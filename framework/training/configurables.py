"""Importing this registers with gin all of the framework's configurables that a policy file can name."""

from framework.collect import environment
from framework.core import schedules
from framework.data import chain, replay, rollout_buffer, transformers
from framework.networks import attention, encoders, heads, lidar, patches, policy_value, q_network, sets
from framework.training import config, optimizers, soap

__all__ = [
    "attention", "chain", "config", "encoders", "environment", "heads", "lidar", "optimizers", "patches",
    "policy_value", "q_network", "replay", "rollout_buffer", "schedules", "sets", "soap", "transformers",
]  # fmt: skip
