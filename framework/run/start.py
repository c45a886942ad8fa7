"""Loads a conf and trains it, or in a dry run describes it."""

from collections.abc import Sequence
from pathlib import Path

from framework.core import ranks
from framework.run.experiment import load_experiment
from framework.run.memory_plan import checked_plan
from framework.run.run_folder import prepare_start
from framework.run.trainer import train


def train_conf(conf: Path, root_dir: Path | None, gin_params: Sequence[str], is_dry_run: bool) -> Path:
    """Train the conf, or in a dry run only check it and print its settings. Return the run folder."""
    with ranks.joined():
        with ranks.failing_together():
            experiment = load_experiment(conf, gin_params)
        root_dir = root_dir or experiment.default_root_dir
        if not is_dry_run:
            train(experiment, root_dir)
        elif ranks.is_leader():
            with experiment.conf.applied():
                sources = prepare_start(root_dir, experiment)
            print(experiment.describe(root_dir, [*sources, *checked_plan(experiment, root_dir).lines()]))
    return root_dir
