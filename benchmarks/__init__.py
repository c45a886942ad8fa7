"""Measurements of speed, memory and learning. docs/results.md has the commands and the figures."""
