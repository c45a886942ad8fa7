"""Benchmarks of resuming, fault recovery and health checks."""
