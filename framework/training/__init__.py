"""What algorithms are built from: `Algorithm`, `Policy`, `Learner` and the optimisers."""
