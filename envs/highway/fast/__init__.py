"""Steps highway-env's own tasks with compiled physics, and observes them without pandas."""
