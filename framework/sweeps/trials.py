"""A sweep's settings, checked, and the trials that run each of them under a seed."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from framework.config.conf import TRAINING_SCOPE, Conf
from framework.config.snapshot import differing_keys, learning_settings
from framework.config.syntax import Binding, Macro, Reference
from framework.core.errors import UserError
from framework.monitor.metrics_file import read_iterations
from framework.run.experiment import build_experiment
from framework.run.footprint import Footprint, measure_footprint
from framework.run.memory_plan import make_plan
from framework.run.run_folder import has_outrun
from framework.run.sources import check_sources
from framework.sweeps.definition import INCLUDE, Measure, SweepConf
from framework.training.config import TrainerConfig
from framework.training.policy_file import has_policy_after

_LOADER = "create_environment.env_load_fn"
_MAX_LABEL_BYTES = 160  # in a folder's name


@dataclass(frozen=True)
class Setting:
    """One combination of the swept values."""

    values: dict[str, Any]  # those that take effect, by short names
    conf: Conf  # resolved and complete
    config: TrainerConfig
    task: Mapping[str, str]  # all that decides what a validation return is worth
    last_iteration: int
    steps_per_iteration: int
    num_threads: int
    memory_bytes: float
    disk_bytes: float
    warnings: list[str]
    source_settings: Mapping[str, str] = field(default_factory=dict)  # of its stages and its dataset
    loader_settings: Mapping[str, str] = field(default_factory=dict)  # of a user's, which may change the task

    @property
    def label(self) -> str:
        return ",".join(f"{name}={value_text(value)}" for name, value in self.values.items()) or "base"

    @property
    def digest(self) -> str:
        """A short hash of all that decides the setting's scores, except the seed and the length."""
        settings = learning_settings(self.conf_with(random_seed=0))
        settings |= {
            key: each for key, each in self.source_settings.items() if not key.endswith(".random_seed")
        }
        identity = json.dumps([self.label, settings, self.config.num_eval_episodes])
        return hashlib.sha256(identity.encode()).hexdigest()[:6]

    def conf_with(self, **trainer_config: Any) -> Conf:
        added = (Binding("", "TrainerConfig", name, value) for name, value in trainer_config.items())
        return Conf(self.conf.imports, [*self.conf.history, *added])


@dataclass(frozen=True)
class Trial:
    setting: Setting
    seed: int
    folder: Path
    measure: Measure = field(default_factory=Measure)

    @property
    def label(self) -> str:
        return f"{self.setting.label},seed={self.seed}"

    def score(self, iteration: int) -> float | None:
        """Return the measure in the first evaluation from `iteration` on, or None if none yet."""
        # With empty seats, the steps of so many full iterations take longer, up to any num_iterations.
        env_steps, cap = iteration * self.setting.steps_per_iteration, self.setting.config.num_iterations
        scored = (
            each for each in read_iterations(self.folder) if each.get("eval_average_return") is not None
        )
        line = next(
            (each for each in scored if each["env_steps"] >= env_steps or each["iteration"] == cap), None
        )
        if not (line and has_policy_after(self.folder, min(env_steps, int(line["env_steps"])))):
            return None
        known = {key.removeprefix("eval_"): each for key, each in line.items() if key.startswith("eval_")}
        if self.measure.name not in known:
            raise UserError(
                f"Sweep.rank_by is '{self.measure.name}', but {self.label} has only {', '.join(known)}. Give "
                "one of those. The trials so far are kept."
            )
        return known[self.measure.name]


class Checker:
    """Builds settings as the trainer would. A line is only wrong if it takes effect in none of them."""

    def __init__(self, sweep: SweepConf, root_dir: Path) -> None:
        self._sweep, self._root_dir, self.names = sweep, root_dir, _short_names(sweep.axes)
        self.measure = sweep.options.measure
        self._footprints: dict[str, Footprint] = {}  # a reading takes seconds
        self._unused: dict[tuple[str, str], UserError] = {}
        self._used: set[tuple[str, str]] = set()
        self._effective: set[str] = set()

    def setting(self, values: Mapping[str, Any]) -> Setting:
        try:
            setting = self._build(values)
        except UserError as error:
            trial = ", ".join(f"{key} = {value!r}" for key, value in values.items())
            raise UserError(
                f"{error.message}\n  in the trials with {trial}" if trial else error.message
            ) from None
        for each in self.trials(setting):
            if has_outrun(each.folder, setting.last_iteration, setting.steps_per_iteration):
                raise UserError(
                    f"{each.folder} has trained for longer than the conf now says, so its score would be "
                    "unfair. Restore the length, or give another --root_dir."
                )
        return setting

    def refuse_dead_lines(self) -> None:
        """Raise for a line or swept key that had no effect in any setting. Call it after building them."""
        for (where, key), error in self._unused.items():
            if (where, key) not in self._used and key not in self._sweep.own_macros:
                raise error
        if idle := sorted(self._sweep.axes.keys() - self._effective):
            raise self._sweep.axes_line.error(
                f"{idle[0]} has no effect in any trial. Remove it from the sweep."
            )

    def trials(self, setting: Setting) -> list[Trial]:
        """Return a trial for each seed.

        Each folder's name ends in the setting's hash, so an edited conf starts new trials beside the old.
        """
        seeds = self._sweep.options.seeds
        seeds = (
            [(setting.config.random_seed + i) % 2**32 for i in range(seeds)]
            if isinstance(seeds, int)
            else seeds
        )
        readable = (
            re.sub(r"[^\w=,.+-]+", "_", setting.label).encode()[:_MAX_LABEL_BYTES].decode(errors="ignore")
        )
        return [
            Trial(setting, seed, self._root_dir / f"{readable},seed={seed}-{setting.digest}", self.measure)
            for seed in seeds
        ]

    def _shown(self, key: str, value: Any) -> Any:
        """Return a value as labels show it: briefly, unless another of the key's would look the same."""
        brief = (lambda name: Path(name).stem) if key == INCLUDE else (lambda each: each)
        axis, text = self._sweep.axes[key], value_text(brief(value))
        alike = (
            {repr(each) for each in axis if value_text(brief(each)) == text} if isinstance(axis, list) else ()
        )
        return repr(value) if len(alike) > 1 else brief(value)

    def _build(self, values: Mapping[str, Any]) -> Setting:
        statements, where = self._sweep.statements_for(values), self._sweep.axes_line.where
        experiment, unused = build_experiment(self._sweep.name, statements, torch.device("cpu"))
        check_sources(experiment)
        # A check may respell a name, but it keeps the order.
        written = [each for each in statements if isinstance(each, Binding)]
        idle = set()
        for as_written, checked in zip(written, experiment.history, strict=True):
            error = next((error for binding, error in unused if binding is checked), None)
            if error:
                self._unused.setdefault((as_written.where, as_written.key), error)
            else:
                self._used.add((as_written.where, as_written.key))
            if as_written.where == where and (error or any(checked is each for each in experiment.inactive)):
                idle.add(as_written.key)
        self._effective |= values.keys() - idle

        environments = experiment.environments
        if (scene := f"{environments.name} {environments.spaces.observation}") not in self._footprints:
            self._footprints[scene] = measure_footprint(experiment)
        plan = make_plan(experiment, self._root_dir, self._footprints[scene])
        is_planned = not experiment.config.ignore_memory_plan
        return Setting(
            {self.names[key]: self._shown(key, value) for key, value in values.items() if key not in idle},
            experiment.conf,
            experiment.config,
            {"create_environment.env_name": repr(experiment.scored_environments.task_name)}
            | experiment.reward_settings["scored"],
            experiment.last_iteration,
            experiment.steps_per_iteration,
            experiment.num_threads,
            plan.total_bytes("Memory") * is_planned,
            plan.total_bytes("Disk") * is_planned,
            experiment.warnings,
            experiment.source_settings,
            _own_loaders_settings(experiment.task["settings"]),
        )


def distinct(settings: Iterable[Setting]) -> Sequence[Setting]:
    """Drop repeated settings. They arise where a value has no effect, as an unused encoder's options do."""
    return list({setting.label: setting for setting in settings}.values())


def _own_loaders_settings(settings: Mapping[str, str]) -> dict[str, str]:
    if (loader := settings[_LOADER].removeprefix("@")).startswith("suite_"):
        return {}
    return {key: each for key, each in settings.items() if key == _LOADER or key.startswith(f"{loader}.")}


def why_incomparable(settings: Sequence[Setting], measure: Measure) -> str | None:
    """Say why the measure cannot rank these settings, if it cannot, and what to do about it."""
    differing = differing_keys([each.task for each in settings])
    if not (differing and measure.is_reward):
        return None
    return (
        f"the settings are scored on different tasks, as they differ in {', '.join(differing)}, so their "
        f"returns do not compare. To change training alone, start such a name with {TRAINING_SCOPE}/. Or "
        "rank by what no reward changes, as with Sweep.rank_by = 'success_rate'."
    )


def value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(value_text, value)) or "empty"
    if isinstance(value, Reference | Macro):
        return repr(value).strip("@%()")
    return value if isinstance(value, str) else repr(value)


def _short_names(keys: Iterable[str]) -> dict[str, str]:
    """Return a short name for each key: its parameter's name, where that tells it from the others."""
    short = {key: "conf" if key == INCLUDE else key.rpartition(".")[2] for key in keys}
    counts = Counter(short.values())
    return {key: name if counts[name] == 1 else key for key, name in short.items()}
