"""Patches that speed MetaDrive up. They are all in this package, and apply to `VERSION` alone."""

VERSION = "0.4.3"
