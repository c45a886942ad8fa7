"""One suite for each simulator. A suite turns a name into a Gymnasium environment."""
