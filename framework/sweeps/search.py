"""Optuna chooses the settings, a round at a time.

A round follows from the stored study and its own number alone, so no timing and no kill changes the search.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from framework.core.errors import UserError
from framework.evaluation.ranking import interquartile_mean
from framework.sweeps.definition import Measure, Span, SweepConf
from framework.sweeps.progress_table import ProgressTable
from framework.sweeps.runner import Runner
from framework.sweeps.trials import Checker, Setting

STUDY_FILE = "study.db"

_RUNGS_PERCENT = (25, 50)  # of a run's length; at each, a setting below the median of earlier rounds stops
_MAX_COMBINATIONS = 200
_DIGITS = 5  # significant ones, which keep names readable


class Search:
    def __init__(self, sweep: SweepConf, checker: Checker, runner: Runner, board: ProgressTable) -> None:
        self._sweep, self._checker, self._runner, self._board = sweep, checker, runner, board
        self.pruned: list[Setting] = []
        self.settings: list[Setting] = []  # the others

    def run(self, root_dir: Path, probed: Sequence[Setting]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        options, name = self._sweep.options, self._study_name(probed)
        storage = URL.create("sqlite", database=str(root_dir / STUDY_FILE)).render_as_string()
        study = _open_study(storage, name, options.settings_per_round)
        self._board.say(f"Study:        {name} in {root_dir / STUDY_FILE}")
        for first in range(0, options.num_settings, options.settings_per_round):
            end = min(first + options.settings_per_round, options.num_settings)
            if len(stored := study.trials) < end:
                self._board.say(f"Settings {first + 1} to {end} of {options.num_settings}")
                study.add_trials(self._round(stored[:first], end - first)[len(stored) :])

        for each in study.trials[: options.num_settings]:
            if each.user_attrs["is_valid"]:
                setting = self._checker.setting(self._values(optuna.trial.FixedTrial(each.params)))
                (self.pruned if each.state == TrialState.PRUNED else self.settings).append(setting)

    def _round(self, earlier: list[FrozenTrial], size: int) -> list[FrozenTrial]:
        """Run a round of `size` settings, and return all the study's trials up to its end."""
        options = self._sweep.options
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                seed=len(earlier), n_startup_trials=2 * options.settings_per_round
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
        )
        study.add_trials(earlier)
        live = dict(self._ask(study, size))
        for percent in _RUNGS_PERCENT if options.pruning else ():
            for trial, score in self._scores(live, percent).items():
                trial.report(score, percent)
                if math.isnan(score) or trial.should_prune():
                    study.tell(trial, state=TrialState.FAIL if math.isnan(score) else TrialState.PRUNED)
                    del live[trial]
        for trial, score in self._scores(live, 100).items():
            study.tell(trial, *((None, TrialState.FAIL) if math.isnan(score) else (score,)))
        return study.trials

    def _ask(self, study: optuna.Study, size: int) -> Iterator[tuple[optuna.Trial, Setting]]:
        for _ in range(size):
            trial = study.ask()
            try:
                yield trial, self._checker.setting(self._values(trial))
                trial.set_user_attr("is_valid", True)
            except UserError as error:  # values that are fine one by one may not go together
                self._board.warn(f"a setting is left out: {error.message}")
                trial.set_user_attr("is_valid", False)
                study.tell(trial, state=TrialState.FAIL)

    def _scores(self, live: dict[optuna.Trial, Setting], percent: int) -> dict[optuna.Trial, float]:
        """Train every seed to `percent` of its length, and score each setting. A failed seed gives NaN."""
        jobs = {
            trial: [(each, math.ceil(it.last_iteration * percent / 100)) for each in self._checker.trials(it)]
            for trial, it in live.items()
        }
        self._runner.run(job for each in jobs.values() for job in each)
        scores, sign = {}, -1 if self._checker.measure.lower_is_better else 1  # the study maximises
        for trial, its_jobs in jobs.items():
            known = [score for each, iteration in its_jobs if (score := each.score(iteration)) is not None]
            scores[trial] = sign * interquartile_mean(known) if len(known) == len(its_jobs) else math.nan
        return scores

    def _values(self, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
        return {key: _suggest(trial, key, axis) for key, axis in self._sweep.axes.items()}

    def _study_name(self, probed: Sequence[Setting]) -> str:
        """Return a name that hashes the conf, so that an edited conf gets a new study.

        Trials that it shares with the old study are not run again.
        """
        sweep = self._sweep
        confs = [setting.conf.text() for setting in probed]
        identity = confs, sweep.options.seeds, sweep.options.settings_per_round, sweep.options.pruning
        measure = "" if self._checker.measure == Measure() else repr(self._checker.measure)
        text = f"{(identity, sweep.axes)!r}{measure}"
        return f"{sweep.name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _open_study(storage: str, name: str, round_size: int) -> optuna.Study:
    """Open or create the study. Drop the rounds from the first failed trial on, so that it is retried."""
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    failed = [
        each.number for each in study.trials if each.state == TrialState.FAIL and each.user_attrs["is_valid"]
    ]
    if failed:
        kept = study.trials[: failed[0] - failed[0] % round_size]
        optuna.delete_study(study_name=name, storage=storage)
        study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
        study.add_trials(kept)
    return study


def probes(sweep: SweepConf) -> list[dict[str, Any]]:
    """Return settings that cover each choice and each end of a range, to check before the search starts."""
    ends = {
        key: [axis.low, axis.high] if isinstance(axis, Span) else axis for key, axis in sweep.axes.items()
    }
    # One range at a time goes to its far end, and choices are combined, as one may switch another on.
    choices = [each[:1] if isinstance(sweep.axes[key], Span) else each for key, each in ends.items()]
    combined = [dict(zip(ends, each, strict=True)) for each in islice(product(*choices), _MAX_COMBINATIONS)]
    return combined + [combined[0] | {key: value} for key, each in ends.items() for value in each[1:]]


def _suggest(trial: optuna.trial.BaseTrial, key: str, axis: list[Any] | Span) -> Any:
    if not isinstance(axis, Span):
        choices = {repr(value): value for value in axis}  # a study stores only plain values
        return choices[trial.suggest_categorical(key, list(choices))]
    if axis.is_whole:
        return trial.suggest_int(key, int(axis.low), int(axis.high), log=axis.is_logarithmic)
    value = trial.suggest_float(key, axis.low, axis.high, log=axis.is_logarithmic)
    return min(max(float(f"{value:.{_DIGITS}g}"), axis.low), axis.high)
