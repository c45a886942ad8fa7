"""Measurements of speed, memory and learning. docs/benchmarks.md has the commands and the figures."""

import framework  # noqa: F401  (it serves the scripts' released names)
