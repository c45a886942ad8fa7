"""Finds run folders and reads them. A trainer may be writing to any of them."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from framework.core.errors import UserError
from framework.core.migrations import migrate_file
from framework.core.run_files import (
    CONFIG_FILE,
    HEALTH_FILE,
    METRICS_FILE,
    RUN_FILE,
    SCORECARD_FILE,
    STAGE_FOLDERS,
    TRIAL_FILE,
)
from framework.monitor.metrics_file import read_lines
from framework.reports.history import History, read_history
from framework.reports.scorecards import Scorecard, read_scorecard
from framework.reports.settings import Settings, read_bindings, settings_of


@dataclass(frozen=True)
class Finding:
    run: str
    iteration: int
    code: str
    seen: str
    cause: str
    remedy: str


@dataclass(frozen=True)
class Run:
    name: str
    seed: int | None
    last_iteration: int | None
    settings: Settings
    history: History
    findings: Sequence[Finding]
    scorecard: Scorecard | None
    problems: Sequence[str]  # with files that the run can be shown without
    sweep_label: str | None = None  # of its setting, if it is a sweep's trial
    error: str | None = None  # with which that trial last failed

    @property
    def is_finished(self) -> bool:
        return self.history.iteration >= (self.last_iteration or 1) and self.error is None

    @property
    def status(self) -> str:
        return "finished" if self.is_finished else "unfinished" if self.error is None else "failed"


def find_runs(root_dir: Path) -> dict[str, Path]:
    """Return the run folders by their paths below `root_dir`. Links are followed, and each counts once."""
    remedy = "Give --root_dir a run folder, or a folder that holds some."
    if not os.access(root_dir, os.R_OK) or not root_dir.is_dir():
        raise UserError(f"{root_dir} is not a folder that can be read. {remedy}")
    folders, seen = {}, set()
    for parent, children, files in os.walk(root_dir, followlinks=True):
        folder = Path(parent)
        children[:] = [] if folder.resolve() in seen else sorted(children)
        if RUN_FILE in files:  # its stages are no rivals of it
            children[:] = [each for each in children if each not in STAGE_FOLDERS.values()]
        if folder.resolve() not in seen and {METRICS_FILE, RUN_FILE, TRIAL_FILE} & set(files):
            name = root_dir.resolve().name if folder == root_dir else str(folder.relative_to(root_dir))
            folders[name] = folder
        seen.add(folder.resolve())
    if not folders:
        raise UserError(f"there is no {METRICS_FILE} or {RUN_FILE} in or below {root_dir}. {remedy}")
    return folders


def read_run(name: str, folder: Path) -> Run:
    """Read a run folder, in which any file may be missing. Damaged settings or metrics raise `UserError`."""
    with _reading(folder / CONFIG_FILE) as path:
        bindings = read_bindings(path) if path.exists() else {}
    with _reading(folder / RUN_FILE) as path:
        record = json.loads(path.read_bytes()) if path.exists() else {}
        record = migrate_file(record, path, "") if "format_version" in record else record
        settings = settings_of(bindings, record)
        seed, last_iteration = (
            int(record[key]) if key in record else None for key in ("random_seed", "last_iteration")
        )
    with _reading(folder / METRICS_FILE):
        history = read_history(folder)

    findings, scorecard, label, error, problems = [], None, None, None, list[str]()
    with _reading_extra(folder / HEALTH_FILE, problems) as path:
        for line in read_lines(path):
            texts = (str(line[key]) for key in ("code", "seen", "cause", "remedy"))
            findings.append(Finding(name, int(line["iteration"]), *texts))
    with _reading_extra(folder / SCORECARD_FILE, problems) as path:
        scorecard = read_scorecard(path, record.get("learning_settings")) if path.exists() else None
    with _reading_extra(folder / TRIAL_FILE, problems) as path:
        if path.exists():
            note = json.loads(path.read_bytes())
            label, error = str(note["setting"]), note["error"] and str(note["error"])
    return Run(name, seed, last_iteration, settings, history, findings, scorecard, problems, label, error)


@contextlib.contextmanager
def _reading_extra(path: Path, problems: list[str]) -> Iterator[Path]:
    """Note an error in `problems`, for a file that a run can be shown without."""
    try:
        with _reading(path):
            yield path
    except UserError as error:
        problems.append(error.message)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Path]:
    """Turn an error from reading or parsing in the block into a `UserError` that names the file."""
    try:
        yield path
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise UserError(
            f"{path} is incomplete, damaged or not phasedrive's ({type(error).__name__}: {error})."
        ) from None
