"""Encoders, action heads and the network that joins them."""
