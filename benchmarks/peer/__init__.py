"""phasedrive beside Stable-Baselines3, which `make benchmark` installs."""
