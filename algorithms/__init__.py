"""Learning algorithms, and the pure functions that they share."""
