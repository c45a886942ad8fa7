"""From a conf file to a finished run, or to the description of one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from framework.core import ranks
from framework.run.earlier_runs import settings_that_run_predates
from framework.run.experiment import Experiment, load_experiment
from framework.run.memory_plan import checked_plan
from framework.run.run_folder import prepare_start
from framework.run.trainer import train


def train_conf(conf: Path, root_dir: Path | None, gin_params: Sequence[str], is_dry_run: bool) -> Path:
    """Train the conf, or in a dry run only check it and print its settings. Return the run folder."""
    with ranks.joined():
        with ranks.failing_together():
            experiment = _load_for(conf, root_dir, gin_params)
        root_dir = root_dir or experiment.default_root_dir
        if not is_dry_run:
            train(experiment, root_dir)
        elif ranks.is_leader():
            prepare_start(root_dir, experiment)
            print(experiment.describe(root_dir, checked_plan(experiment, root_dir).lines()))
    return root_dir


def _load_for(conf: Path, root_dir: Path | None, gin_params: Sequence[str]) -> Experiment:
    """Load the conf, without any line that a shipped conf gained after the folder's run began."""
    experiment = load_experiment(conf, gin_params)
    if not (defaults := settings_that_run_predates(experiment, root_dir)):
        return experiment
    lines = [f"{key} = {default!r}" for key, default in defaults.items()]
    experiment = load_experiment(conf, [*gin_params, *lines])
    kept = ", ".join(lines)
    note = f"this run began under an earlier release, so it keeps {kept}. Another --root_dir starts anew."
    return replace(experiment, warnings=[note, *experiment.warnings], predates=list(defaults))
