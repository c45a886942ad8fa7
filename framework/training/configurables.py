"""Importing this registers with gin all of the framework's configurables that a policy file can name."""
# ruff: noqa: F401

from framework.collect import environment
from framework.core import schedules
from framework.data import chain, hindsight, replay, rollout_buffer, transformers
from framework.networks import attention, beta_head, lidar, patches, policy_value, q_network, recurrent, sets
from framework.training import config, optimizers, soap
