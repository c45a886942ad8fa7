"""Benchmarks of what policies learn."""
