"""One run: its training loop, folder, checkpoints, validation, signals and memory plan."""
