"""What TensorBoard's HParams view reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams import summary_v2 as hp

from framework.monitor.event_files import PREFIX, add_summary, open_writer, reporting_write_errors
from framework.sweeps.trials import Trial, value_text

_SUFFIX = ".hparams"
_METRICS = (
    hp.Metric("Metrics/AverageReturn", group="eval", display_name="validation return"),
    hp.Metric("Metrics/AverageReturn", group="train", display_name="training return"),
    hp.Metric("Metrics/EnvironmentSteps", group="train", display_name="steps"),
)


def write_columns(root_dir: Path, names: Sequence[str]) -> None:
    _write(root_dir, hp.hparams_config_pb([hp.HParam(name) for name in names], _METRICS))


def write_row(trial: Trial) -> None:
    """Write a trial's hyperparameters. A setting's seeds share an id, so the view averages over them."""
    values = {name: _plain(value) for name, value in trial.setting.values.items()}
    _write(trial.folder, hp.hparams_pb(values, trial_id=f"{trial.setting.label}-{trial.setting.digest}"))


def _plain(value: Any) -> bool | float | str:
    return value if isinstance(value, int | float) else value_text(value)


def _write(folder: Path, summary: Any) -> None:
    """Replace the folder's earlier record, as the view would read only one of them."""
    with reporting_write_errors(folder):
        for earlier in folder.glob(f"{PREFIX}*{_SUFFIX}"):
            earlier.unlink()
        with open_writer(folder, _SUFFIX) as writer:
            add_summary(writer, summary)
