"""A sweep from start to end: check every trial, run what is missing, rank the settings."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from framework.config.snapshot import differing_keys
from framework.core.console import progress_bar, warn
from framework.core.errors import RunError, UserError
from framework.core.run_files import RUN_FILE
from framework.run import resources
from framework.run.run_folder import locked
from framework.run.signals import StopSignals
from framework.sweeps import hparams
from framework.sweeps.definition import Span, SweepConf, read_sweep
from framework.sweeps.pools import LocalPool, Pool
from framework.sweeps.progress_table import ProgressTable
from framework.sweeps.results import conclude
from framework.sweeps.runner import Runner
from framework.sweeps.search import Search, probes
from framework.sweeps.trials import Checker, Setting, Trial, distinct, why_incomparable


def sweep(
    conf_file: Path,
    gin_params: Sequence[str] = (),
    root_dir: Path | None = None,
    ray_address: str | None = None,
    is_dry_run: bool = False,
) -> None:
    conf = read_sweep(conf_file, gin_params)
    root_dir = root_dir or Path("runs") / conf.name
    if (root_dir / RUN_FILE).exists():
        raise UserError(f"{root_dir} is the folder of a single run. Give the sweep another --root_dir.")
    checker = Checker(conf, root_dir)
    settings = _check(conf, checker)
    trials = [trial for setting in settings for trial in checker.trials(setting)]
    num_seeds = len(trials) // len(settings)
    num_settings = conf.options.num_settings if conf.is_search else len(settings)
    num_at_once = num_seeds * (
        min(num_settings, conf.options.settings_per_round) if conf.is_search else num_settings
    )
    pool = _open_pool(conf, ray_address, num_at_once, max(setting.memory_bytes for setting in settings))
    _check_disk(root_dir, [] if conf.is_search else trials)
    print(f"Sweep folder: {root_dir}")
    print(
        f"Trials:       {num_settings * num_seeds:,}, as settings × seeds = {num_settings:,} × {num_seeds:,}"
    )
    print(f"Budget:       {pool.budget}", flush=True)
    if is_dry_run:
        searched = (f"{key}: {axis}" for key, axis in conf.axes.items())
        print(*(searched if conf.is_search else (trial.folder.name for trial in trials)), sep="\n")
        return

    with locked(root_dir), StopSignals(), ProgressTable() as board:
        hparams.write_columns(root_dir, list(checker.names.values()))
        runner, pruned = Runner(pool, board, conf.options.max_retries), ""
        if conf.is_search:
            (search := Search(conf, checker, runner, board)).run(root_dir, settings)
            settings, pruned = distinct(search.settings), f"Pruned: {len(search.pruned)} settings\n"
        runner.run((trial, each.last_iteration) for each in settings for trial in checker.trials(each))
    print(f"\n{pruned}{conclude(root_dir, settings, checker)}")
    if runner.failed:
        raise RunError(f"{len(runner.failed):,} of the trials failed. The same command tries them again.")


def _check(conf: SweepConf, checker: Checker) -> Sequence[Setting]:
    """Check and return every setting of a grid, or the probe settings of a search."""
    lists = [axis for axis in conf.axes.values() if not isinstance(axis, Span)]
    grid = (dict(zip(conf.axes, values, strict=True)) for values in itertools.product(*lists))
    combinations, settings = probes(conf) if conf.is_search else list(grid), []
    with progress_bar("Checking", len(combinations)) as advance:
        for values in combinations:
            settings.append(checker.setting(values))
            advance()
    checker.refuse_dead_lines()
    for warning in dict.fromkeys(warning for setting in settings for warning in setting.warnings):
        warn(warning)
    if reason := why_incomparable(settings, checker.measure):
        if conf.is_search:  # which the measure steers
            raise conf.axes_line.error(reason)
        warn(f"{reason} As it is, each task is ranked by itself, and there is no winner.")
    elif checker.measure.is_reward and (keys := differing_keys([each.loader_settings for each in settings])):
        warn(
            f"returns are ranked as if {', '.join(keys)} left the task alone. If one changes the "
            "reward or the rules, annotate it as framework.core.annotations.Scored."
        )
    return distinct(settings)


def _open_pool(conf: SweepConf, ray_address: str | None, num_trials: int, trial_bytes: float) -> Pool:
    if ray_address is None:
        return LocalPool(conf.options, num_trials, trial_bytes)
    from framework.sweeps.ray_pool import RayPool

    return RayPool(ray_address, conf.options, num_trials, trial_bytes)


def _check_disk(root_dir: Path, trials: Sequence[Trial]) -> None:
    needed = sum(trial.setting.disk_bytes for trial in trials if not trial.folder.exists())
    if needed > (free := resources.free_disk_bytes(root_dir)):
        raise UserError(
            f"the trials need {needed / 1e9:,.1f} GB of disk, and {free / 1e9:,.1f} GB are free. "
            "Lower TrainerConfig.num_checkpoints. TrainerConfig.ignore_memory_plan = True starts them anyway."
        )
