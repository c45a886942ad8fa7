"""Sorts runs by task, groups the seeds of each setting, and ranks the groups."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from framework.config.snapshot import differing_keys
from framework.evaluation.ranking import Standing, rank
from framework.reports.history import TRAINING_RETURN, VALIDATION_RETURN
from framework.reports.runs import Run
from framework.reports.settings import UNUSED, differences

_DIFFICULTY = "create_environment.difficulty"
_MAX_NAME_LENGTH = 60
_SEED_SUFFIX = re.compile(r"[-_,/ ]*(seed[-_=]?)?\d+$")

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Group:
    """The runs of one setting, which differ only in their seeds."""

    name: str
    runs: Sequence[Run]
    values: Mapping[str, str]  # of the settings that differ between the groups

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.is_finished]

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.is_finished]

    def scores(self, key: str) -> list[float]:
        """Return a score for each finished seed that metric `key` scores. Repeats of a seed are averaged."""
        scored = [run for run in self.finished if run.history.scored_by == key]
        seeds = _group_by(scored, lambda run: run.name if run.seed is None else run.seed)
        return [fmean(run.history.latest[key] for run in repeats) for repeats in seeds.values()]

    @property
    def validated(self) -> list[Run]:
        """The runs behind the validation scores: unfinished ones only while no finished one has any."""
        runs = [run for run in self.runs if run.history.validation]
        return [run for run in runs if run.is_finished] or runs

    @property
    def validation(self) -> dict[str, float]:
        columns = defaultdict(list)
        for run in self.validated:
            for key, value in run.history.validation.items():
                columns[key].append(value)
        return {key: fmean(column) for key, column in columns.items()}


@dataclass(frozen=True)
class Comparison:
    """The groups of runs that are scored on one task, and their rankings."""

    environment: str
    loader: str
    groups: Sequence[Group]  # best first, and then those without a rank
    rankings: Mapping[str, Sequence[Standing]]  # by the metric that scores them
    task: Mapping[str, str]  # the settings that tell it from the environment's other tasks
    shaped_by: Sequence[str]  # the settings that keep training returns from being ranked

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def task_differences(self) -> list[str]:
        """The differing settings that may change what a return is worth, where the suite does not say."""
        settings = [group.runs[0].settings for group in self.groups]
        prefixes = [] if self.loader.startswith("suite_") else [f"{self.loader}."]
        if TRAINING_RETURN in self.rankings:  # validation episodes have the full difficulty
            schedules = (each.values.get(_DIFFICULTY, "").strip("@()") for each in settings)
            prefixes += [_DIFFICULTY, *(f"{name}." for name in schedules)]
        return [
            key
            for key in differing_keys([each.decisive for each in settings])
            if key.startswith(tuple(prefixes))
        ]


def compare(runs: Iterable[Run]) -> list[Comparison]:
    comparisons = []
    for environment, its_runs in _group_by(runs, lambda run: run.settings.environment).items():
        keys = differing_keys([run.settings.scored for run in its_runs])
        for alike in _group_by(its_runs, lambda run: frozenset(run.settings.scored.items())).values():
            task = {key: alike[0].settings.values.get(key, UNUSED) for key in keys}
            comparisons.append(_compare(*environment, alike, task))
    return comparisons


def _compare(environment: str, loader: str, runs: Sequence[Run], task: Mapping[str, str]) -> Comparison:
    # Nothing shows that two runs without settings belong together.
    seeds = list(_group_by(runs, lambda run: frozenset(run.settings.decisive.items()) or run.name).values())
    columns = differences([each[0].settings for each in seeds])
    rows = [{key: column[index] for key, column in columns.items()} for index in range(len(seeds))]
    groups = {
        name: Group(name, each, row) for name, each, row in zip(_names(seeds, rows), seeds, rows, strict=True)
    }
    unvalidated = [group for group in groups.values() if group.scores(TRAINING_RETURN)]
    shaped_by, rankings = differing_keys([group.runs[0].settings.in_training for group in unvalidated]), {}
    for key in (VALIDATION_RETURN,) if shaped_by else (VALIDATION_RETURN, TRAINING_RETURN):
        if scores := {name: each for name, group in groups.items() if (each := group.scores(key))}:
            rankings[key] = rank(scores)
    order = dict.fromkeys([*(each.name for standings in rankings.values() for each in standings), *groups])
    return Comparison(environment, loader, [groups[name] for name in order], rankings, task, shaped_by)


def _names(seeds: Sequence[Sequence[Run]], rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Name each group as its sweep did, or by the settings that differ if that is short, or by folders."""
    by_sweep = [runs[0].sweep_label or "" for runs in seeds]
    if all(by_sweep) and len(set(by_sweep)) == len(by_sweep):
        return by_sweep
    by_values = [
        ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in row.items() if value != UNUSED)
        for row in rows
    ]
    by_folders = [
        " + ".join(_group_by(runs, lambda run: _SEED_SUFFIX.sub("", run.name))) if runs[1:] else runs[0].name
        for runs in seeds
    ]
    for names in (by_values, by_folders):
        if len(set(names)) == len(names) and all(0 < len(name) <= _MAX_NAME_LENGTH for name in names):
            return names
    return [runs[0].name + (f" and {len(runs) - 1} more" if runs[1:] else "") for runs in seeds]


def _group_by(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups
