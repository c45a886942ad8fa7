"""Rollouts, their storage and the transformers that prepare them for a network."""
