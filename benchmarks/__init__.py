"""Measurements of speed, memory and learning. docs/benchmarks.md has the commands and the figures."""
