"""Runs trials side by side within a budget. One that is lost goes on from its checkpoint."""

import json
import signal
import time
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path

from framework.core.errors import Interrupted
from framework.core.files import write_atomically
from framework.core.run_files import LOG_FILE, TRIAL_FILE, TRIALS_FOLDER
from framework.core.stored import run_record_if_whole
from framework.sweeps import hparams
from framework.sweeps.launch import Launch
from framework.sweeps.pools import Pool, Process
from framework.sweeps.progress_table import ProgressTable
from framework.sweeps.trials import Trial

_POLL_SECONDS, _STOP_SECONDS = 0.05, 30
_MAX_ERROR_LINES = 30

Job = tuple[Trial, int]  # a trial, and the iteration to train it to


class Runner:
    def __init__(self, pool: Pool, board: ProgressTable, max_retries: int) -> None:
        self._pool, self._board, self._max_retries = pool, board, max_retries
        self._running: dict[int, tuple[Job, Launch, Process]] = {}  # by slot
        self._losses = Counter[Path]()
        self.failed: set[Path] = set()

    def run(self, jobs: Iterable[Job]) -> None:
        """Run the jobs that have neither a score nor a failure yet, and wait for them all."""
        distinct = {trial.folder: (trial, iteration) for trial, iteration in jobs}.values()
        waiting = deque(
            job for job in distinct if job[0].folder not in self.failed and Trial.score(*job) is None
        )
        self._board.begin(len(distinct), len(waiting))
        try:
            while waiting or self._running:
                while waiting and (slot := self._free_slot_for(waiting[0][0])) is not None:
                    self._start(waiting.popleft(), slot)
                time.sleep(_POLL_SECONDS)
                waiting.extendleft(self._reap())
                self._board.show([job for job, _, _ in self._running.values()], len(waiting))
        except Interrupted:
            self._board.say("Stopping the trials. The same command goes on.")
            raise
        finally:
            self._stop_all()

    def _free_slot_for(self, trial: Trial) -> int | None:
        """Return a free slot for the trial, or None if there is none or memory is short."""
        budget, taken = self._pool.budget, sum(each.memory_bytes for _, each, _ in self._running.values())
        if self._running and taken + trial.setting.memory_bytes > budget.memory_bytes:
            return None
        return next((slot for slot in range(budget.num_slots) if slot not in self._running), None)

    def _start(self, job: Job, slot: int) -> None:
        (trial, iteration), num_cores = job, self._pool.budget.cores_per_trial
        folder = trial.folder.absolute()
        conf_file = folder.parent / TRIALS_FOLDER / f"{folder.name}.gin"
        conf = trial.setting.conf_with(random_seed=trial.seed, num_threads=_num_threads(trial, num_cores))
        write_atomically(conf_file, conf.text().encode())
        hparams.write_row(trial)
        _write_note(trial, error=None)
        launch = Launch(conf_file, folder, iteration, Path.cwd(), num_cores, trial.setting.memory_bytes)
        self._running[slot] = job, launch, self._pool.start(launch, slot)

    def _reap(self) -> list[Job]:
        """Handle the processes that have ended, and return the jobs to start again."""
        again = []
        for slot, (job, launch, process) in list(self._running.items()):
            if (status := process.poll()) is None:
                continue
            del self._running[slot]
            trial, is_lost = job[0], status < 0 or status == 128 + signal.SIGTERM
            self._losses[trial.folder] += is_lost
            if not status:
                self._board.done(*job)
                if count := _errors(launch).count("warning: "):
                    self._board.warn(f"{trial.label} had warnings: {count}, in {trial.folder / LOG_FILE}")
            elif is_lost and self._losses[trial.folder] <= self._max_retries:
                self._board.warn(f"{trial.label} lost its process, and goes on from its checkpoint.")
                again.append(job)
            else:
                self.failed.add(trial.folder)
                cause = "its process was lost more often than Sweep.max_retries allows."
                error = cause if is_lost else _error_message(launch)
                self._board.warn(f"{trial.label} failed: {error}")
                _write_note(trial, error)
        return again

    def _stop_all(self) -> None:
        processes, self._running = [process for _, _, process in self._running.values()], {}
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _write_note(trial: Trial, error: str | None) -> None:
    """Leave the report what only the sweep knows of a trial."""
    note = {"setting": trial.setting.label, "error": error}
    write_atomically(trial.folder / TRIAL_FILE, json.dumps(note).encode())


def _num_threads(trial: Trial, num_cores: int) -> int:
    """Return the trial's thread count. Rounding depends on it, so a resumed trial keeps its first one."""
    return run_record_if_whole(trial.folder).get("num_threads", min(trial.setting.num_threads, num_cores))


def _errors(launch: Launch) -> str:
    return launch.error_file.read_text(errors="replace")


def _error_message(launch: Launch) -> str:
    lines = _errors(launch).splitlines()
    start = max((number for number, line in enumerate(lines) if line.startswith("error: ")), default=0)
    return "\n  ".join(lines[start:][-_MAX_ERROR_LINES:]).removeprefix("error: ")
