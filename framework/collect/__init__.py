"""Steps environments, in this process or in workers, and gathers rollouts."""
