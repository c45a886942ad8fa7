"""Importing this registers all of the framework's configurables with gin, so that no conf has to."""

from framework.collect import mix
from framework.monitor import callbacks
from framework.monitor.health import checks
from framework.training import configurables

__all__ = ["callbacks", "checks", "configurables", "mix"]
