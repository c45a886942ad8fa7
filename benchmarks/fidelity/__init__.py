"""Benchmarks of how closely the twin follows MetaDrive, and of whether its routes can be driven."""
