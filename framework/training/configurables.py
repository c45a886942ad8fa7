"""Importing this registers with gin all of the framework's configurables that a policy file can name."""

from framework.collect import environment
from framework.core import schedules
from framework.data import chain, hindsight, replay, rollout_buffer, transformers
from framework.networks import (
    attention,
    beta_head,
    encoders,
    heads,
    lidar,
    patches,
    policy_value,
    q_network,
    recurrent,
    sets,
)
from framework.training import config, optimizers, soap

__all__ = [
    "attention", "beta_head", "chain", "config", "encoders", "environment", "heads", "hindsight", "lidar",
    "optimizers", "patches", "policy_value", "q_network", "recurrent", "replay", "rollout_buffer",
    "schedules", "sets", "soap", "transformers",
]  # fmt: skip
