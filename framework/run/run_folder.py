"""Opens a run folder for one trainer, and records in it what the run is."""

import contextlib
import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from framework.config.conf import Conf
from framework.config.registry import isolated_gin
from framework.config.snapshot import describe_changes, shared_settings
from framework.config.syntax import Binding, read_statements
from framework.core import ranks
from framework.core.console import warn
from framework.core.errors import UserError
from framework.core.files import remove_partial_files, write_atomically
from framework.core.migrations import CONF_HEADER, FORMAT_VERSION
from framework.core.run_files import (
    CHECKPOINT_FOLDER,
    CONFIG_FILE,
    HEALTH_FILE,
    LOCK_FILE,
    LOG_FILE,
    METRICS_FILE,
    POLICY_FILES,
    RUN_FILE,
    TEACHER_FILE,
    TRIALS_FOLDER,
)
from framework.core.stored import read_run_record
from framework.run.checkpoints import latest_iteration
from framework.run.experiment import Experiment, Stage
from framework.run.memory_plan import checked_plan
from framework.run.sources import check_sources
from framework.training.policy import Policy
from framework.training.policy_file import has_policy_after, require_loadable

_PACKAGES = {"phasedrive", "torch", "numpy", "gin-config", "gymnasium", "metadrive-simulator", "highway-env"}
_PACKAGES |= {"numba", "llvmlite"}  # which decide how compiled simulators round


@contextlib.contextmanager
def open_run_folder(root_dir: Path, experiment: Experiment) -> Iterator[list[str]]:
    """Lock the folder for the block, check it, write a new run's record, and yield lines to show."""
    lines = []
    with contextlib.ExitStack() as stack:
        with ranks.failing_together():
            if ranks.is_leader():
                stack.enter_context(locked(root_dir))
                lines = prepare_start(root_dir, experiment)
                for folder in (
                    root_dir,
                    root_dir / CHECKPOINT_FOLDER,
                    *root_dir.glob(f"{CHECKPOINT_FOLDER}/rank-*"),
                ):
                    remove_partial_files(folder)
                if not latest_iteration(root_dir):
                    write_record(root_dir, experiment)
        with ranks.failing_together():
            if not (root_dir / RUN_FILE).exists():
                raise UserError(f"rank {ranks.index()} cannot see {root_dir}. Put it on shared storage.")
        yield lines


@contextlib.contextmanager
def locked(root_dir: Path) -> Iterator[None]:
    """Create the folder and hold its lock for the block. Raise `UserError` if another process has it."""
    lock = filelock.FileLock(root_dir / LOCK_FILE)
    try:
        root_dir.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"another trainer is using {root_dir}. Stop it, or give another --root_dir."
        ) from None
    except OSError as error:
        raise UserError(
            f"cannot use {root_dir} as a run folder: {error.strerror}. Give another --root_dir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def has_outrun(root_dir: Path, last_iteration: int, steps_per_iteration: int) -> bool:
    """Return whether a run has trained beyond a length. Empty seats make that take more iterations."""
    more_steps = (last_iteration + 1) * steps_per_iteration
    return latest_iteration(root_dir) > last_iteration and has_policy_after(root_dir, more_steps)


def write_record(root_dir: Path, experiment: Experiment) -> None:
    """Write run.json and config.gin. For a run that goes on, wait until its checkpoint has loaded."""
    # A conf that ends before the latest checkpoint must not replace the longer run's record.
    if not has_outrun(root_dir, experiment.last_iteration, experiment.steps_per_iteration):
        write_atomically(root_dir / RUN_FILE, json.dumps(_record(experiment), indent=2).encode())
        write_atomically(root_dir / CONFIG_FILE, (CONF_HEADER + experiment.conf.text()).encode())


def _record(experiment: Experiment) -> dict[str, Any]:
    installed = {
        package.name: package.version for name in _PACKAGES for package in metadata.distributions(name=name)
    }
    return {
        "format_version": FORMAT_VERSION,
        "random_seed": experiment.config.random_seed,
        "last_iteration": experiment.last_iteration,
        "versions": {"python": platform.python_version(), **dict(sorted(installed.items()))},
        "device": str(experiment.algorithm.device),
        "num_ranks": ranks.count(),
        "num_threads": experiment.num_threads,
        "micro_batch_size": experiment.algorithm.memory_estimate.micro_batch_size,
        "learning_settings": experiment.learning_settings,
        "reward_settings": experiment.reward_settings,
    }


def prepare_start(root_dir: Path, experiment: Experiment) -> list[str]:
    """Check the folder, and give a new run its initial policy. Return lines on that, and write nothing."""
    _refuse_other_work(root_dir, experiment)
    if latest_iteration(root_dir):
        _warn_of_other_rounding(read_run_record(root_dir), experiment)
        return []
    lines = check_sources(experiment)
    require_loadable(Policy(experiment.algorithm, experiment.environments.spaces), experiment.policy_conf)
    for stage in experiment.stage_list():
        with isolated_gin():
            checked_plan(stage.experiment, root_dir / stage.folder)
    return lines


def unfinished_stages(experiment: Experiment, root_dir: Path) -> list[Stage]:
    """Return the stages that have still to train, in order. A run that has begun needs none of its own."""
    begun = {Path()} if latest_iteration(root_dir) else set()
    unfinished: list[Stage] = []
    for stage in reversed(experiment.stage_list()):  # each before those within its folder
        if begun.intersection(stage.folder.parents):
            continue
        folder, its_run = root_dir / stage.folder, stage.experiment
        with ranks.failing_together():
            if iteration := latest_iteration(folder):
                prepare_start(folder, its_run)  # which refuses one that had other settings
            if has_outrun(folder, its_run.last_iteration, its_run.steps_per_iteration):
                raise UserError(
                    f"{folder} has trained for longer than its conf now says. Restore that, or remove it."
                )
        if not (is_finished := has_policy_after(folder, its_run.total_env_steps)):
            unfinished.insert(0, stage)
        if iteration or is_finished:
            begun.add(stage.folder)
    return unfinished


def _warn_of_other_rounding(record: dict[str, Any], experiment: Experiment) -> None:
    now = {
        "num_threads": experiment.num_threads,
        "micro_batch_size": experiment.algorithm.memory_estimate.micro_batch_size,
    }
    for name, value in now.items():
        if (before := record.get(name, value)) != value:
            warn(
                f"the run had TrainerConfig.{name} = {before}, and now has {value}. It goes on, but rounds "
                "differently, so it will not match an unbroken run bit for bit. Set that to keep it exact."
            )


def _refuse_other_work(root_dir: Path, experiment: Experiment) -> None:
    """Raise if training in the folder would overwrite anything but this same run."""
    remedy = "Give another --root_dir."
    if not (root_dir / RUN_FILE).exists():
        if (root_dir / TRIALS_FOLDER).exists():
            raise UserError(f"{root_dir} is the folder of a sweep. {remedy}")
        for name in (
            CONFIG_FILE,
            METRICS_FILE,
            HEALTH_FILE,
            *POLICY_FILES.values(),
            LOG_FILE,
            TEACHER_FILE,
            CHECKPOINT_FOLDER,
        ):
            if (root_dir / name).exists():
                raise UserError(
                    f"{root_dir} is no run folder, and training would overwrite its {name}. {remedy}"
                )
        return
    record = read_run_record(root_dir, "Restore it from a copy, or give another --root_dir.")
    has_checkpoint = latest_iteration(root_dir) > 0
    if (root_dir / POLICY_FILES["last"]).exists() and not has_checkpoint:
        raise UserError(
            f"{root_dir} has no checkpoint to go on from, and a new run would replace its policy. {remedy}"
        )
    start_anew = (
        f"give another --root_dir; there TrainerConfig.initial_policy = {str(root_dir)!r} starts from this "
        "run's weights."
    )
    if has_checkpoint and (num_ranks := record.get("num_ranks", 1)) != ranks.count():
        raise UserError(
            f"{root_dir} was trained with a world size of {num_ranks}, and now it is {ranks.count()}. "
            f"Restore that, or {start_anew}"
        )
    metrics = root_dir / METRICS_FILE
    has_best = (root_dir / POLICY_FILES["best"]).exists()
    has_work = has_checkpoint or has_best or (metrics.exists() and metrics.stat().st_size)
    if has_work and (changes := _changes(root_dir, record["learning_settings"], experiment)):
        raise UserError(
            f"{root_dir} holds a run with other settings. Restore those of its {CONFIG_FILE}, or "
            f"{start_anew}" + "".join(f"\n  {each}" for each in changes)
        )


def _changes(root_dir: Path, saved: dict[str, str], experiment: Experiment) -> list[str]:
    """Compare the learning settings. The stored conf has the defaults too, which may have changed since."""
    there, now = dict(saved), experiment.learning_settings
    with contextlib.suppress(UserError):  # a lost or damaged conf is written anew
        stored = [each for each in read_statements(root_dir / CONFIG_FILE) if isinstance(each, Binding)]
        for key, values in shared_settings(Conf([], stored), experiment.conf).items():
            if key not in experiment.stage_keys:
                there.setdefault(key, values[0])
                now.setdefault(key, values[1])
    return describe_changes(there, now)
