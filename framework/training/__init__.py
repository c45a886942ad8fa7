"""The training loop, what it asks of an algorithm, and what it saves."""
