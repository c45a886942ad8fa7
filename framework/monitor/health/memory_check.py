"""The health check for memory leaks."""

from framework.monitor.health.finding import Finding, Metrics

_STAIR_GB, _NUM_STAIRS = 0.04, 6
_BUFFER_TAGS = ("memory/examples_gb", "memory/replay_gb", "memory/aux_buffer_gb")
_BUFFER_COPIES = 4  # growing and saving a buffer make copies of it


class MemoryGrowth:
    """Reports memory that keeps growing, in the trainer or in the largest worker.

    It counts stairs: rises of at least `_STAIR_GB`. A leak climbs many, while a phase that needs more memory,
    however much, climbs one. A heap climbs several as it fills in a run's first minutes, so the trainer may
    also grow by `start_up_gb`.
    """

    def __init__(self, is_trainer: bool, start_up_gb: float = 0.0) -> None:
        self._is_trainer, self._start_up_gb = is_trainer, start_up_gb
        self._stairs: list[tuple[float, int]] = []  # gigabytes, and the iteration
        self._buffer_peak_gb, self._buffer_read_at_steps = 0.0, 1.0

    def __call__(self, metrics: Metrics) -> Finding | None:
        size_gb = metrics.get("memory/trainer_gb" if self._is_trainer else "memory/largest_worker_gb")
        if not size_gb:
            return None
        while self._stairs and size_gb < self._stairs[-1][0] - _STAIR_GB:
            self._stairs.pop()
        if not self._stairs or size_gb >= self._stairs[-1][0] + _STAIR_GB:
            self._stairs.append((size_gb, int(metrics["iteration"])))

        allowance_gb = self._start_up_gb + self._buffer_allowance_gb(metrics) if self._is_trainer else 0.0
        # The first stair is the start, and the second may be the first update's.
        if len(self._stairs) <= _NUM_STAIRS or size_gb - self._stairs[1][0] <= allowance_gb:
            return None
        first_gb, first_iteration = self._stairs[0]
        remedy = "look for a list or cache that your code never clears."
        if self._is_trainer:
            remedy += " To tell if an environment leaks, move them out: create_environment.num_workers = 1."
        return Finding(
            "memory_growth",
            f"{'The trainer' if self._is_trainer else 'A worker'} has grown step by step, from "
            f"{first_gb:.2f} GB at iteration {first_iteration:,} to {size_gb:.2f} GB. No buffer explains it.",
            "something keeps every frame, map or tensor that it has seen.",
            remedy,
        )

    def _buffer_allowance_gb(self, metrics: Metrics) -> float:
        if sizes_gb := [metrics[tag] for tag in _BUFFER_TAGS if tag in metrics]:
            self._buffer_peak_gb = max(self._buffer_peak_gb, sum(sizes_gb))
            self._buffer_read_at_steps = metrics["env_steps"]
        # A replay's size is read only now and then, and it may have grown in proportion since.
        return _BUFFER_COPIES * self._buffer_peak_gb * metrics["env_steps"] / self._buffer_read_at_steps
