"""Importing this registers all of the framework's configurables with gin, so that no conf has to."""
# ruff: noqa: F401

from framework.collect import mix
from framework.monitor import callbacks
from framework.monitor.health import checks
from framework.training import configurables
