"""The policies that a run builds on: its teacher and its initial policy.

Either may be a stage: a conf that is trained first, in a folder inside the run's.
"""

import json
import re
from pathlib import Path

from framework.config.snapshot import describe_changes
from framework.core.errors import UserError
from framework.core.files import write_atomically
from framework.core.run_files import POLICY_FILES, RUN_FILE, STAGE_FOLDERS, TEACHER_FILE
from framework.core.spaces import describe_misfit
from framework.run.experiment import Experiment
from framework.training.policy import Policy
from framework.training.policy_file import find_policy_file, read_policy_file, start_from_policy
from framework.training.teacher import DriverTeacher, PolicyTeacher, Teacher
from framework.training.warm_start import refusing_misfit, warm_start

_TEACHER = "TrainerConfig.teacher"
_SUITE_SETTING = re.compile(r"\w+\.load\.\w+")


def check_sources(experiment: Experiment) -> list[str]:
    """Raise `UserError` unless a new run could use its sources, and return lines on them. It writes nothing.

    A stage is judged by its untrained network, so that a mistake does not show only after its training.
    """
    config, stages, lines = experiment.config, experiment.stages, []
    for role, stage in stages.items():
        check_sources(stage)
        lines.append(
            f"First:        {stage.name} trains in {STAGE_FOLDERS[role]}/ for {stage.total_env_steps:,} steps"
        )
    if teacher := stages.get("teacher"):
        _require_fit(_untrained(teacher), experiment)
    elif config.teacher and not experiment.advisor:
        path = _teacher_file(experiment)
        _require_fit(read_policy_file(path, f"Give {_TEACHER} another."), experiment)
        lines += _task_changes(path, experiment)
    if initial := stages.get("initial_policy"):
        with refusing_misfit(str(config.initial_policy), initial.policy_conf, experiment.policy_conf):
            warm_start(experiment.algorithm, _untrained(initial))
    elif config.initial_policy:
        lines += take_initial_policy(experiment, config.initial_policy)
    return lines


def take_initial_policy(experiment: Experiment, source: str) -> list[str]:
    """Load the policy of a run folder or file into the algorithm, and return lines that say what came."""
    loaded = start_from_policy(experiment.algorithm, source, experiment.policy_conf)
    path = find_policy_file(source, "TrainerConfig.initial_policy", "a policy")
    return [f"Loaded:       {loaded}", *_task_changes(path, experiment)]


def keep_teacher(experiment: Experiment, root_dir: Path, stage_dir: Path) -> None:
    """Copy a teacher's policy into the run folder, where it outlasts any change to the original."""
    if experiment.config.teacher and not experiment.advisor:
        path = (
            stage_dir / POLICY_FILES["last"] if "teacher" in experiment.stages else _teacher_file(experiment)
        )
        write_atomically(root_dir / TEACHER_FILE, path.read_bytes())


def open_teacher(experiment: Experiment, root_dir: Path) -> Teacher | None:
    algorithm = experiment.algorithm
    if not (experiment.config.teacher and algorithm.needs_teacher):
        return None
    if experiment.advisor:
        return DriverTeacher(algorithm.device)
    remedy = f"Copy the policy file of {experiment.config.teacher} there again."
    policy = read_policy_file(root_dir / TEACHER_FILE, remedy, algorithm.device)
    return PolicyTeacher(policy, algorithm, experiment.environments.spaces)


def _teacher_file(experiment: Experiment) -> Path:
    drivers = "".join(f", '{each}'" for each in experiment.environments.metadata.get("drivers", ()))
    return find_policy_file(
        str(experiment.config.teacher), _TEACHER, f"a run folder, a policy file{drivers} or a conf"
    )


def _untrained(stage: Experiment) -> Policy:
    return Policy(stage.algorithm, stage.environments.spaces)


def _require_fit(teacher: Policy, experiment: Experiment) -> None:
    environments = experiment.environments
    if misfit := describe_misfit(teacher.acting_spaces, environments.spaces, "it", "this run"):
        remedy = environments.metadata.get("more_entries", "Give the environment the teacher's entries too")
        raise UserError(
            f"the teacher {experiment.config.teacher} does not fit: {misfit}. {remedy}, and keep its "
            "actions. TrainerConfig.policy_entries says which entries the student reads.",
            _TEACHER,
        )


def _task_changes(policy_file: Path, experiment: Experiment) -> list[str]:
    """Return lines on how the suite's settings differ from those of the run that a policy lies in."""
    try:
        there = dict(json.loads((policy_file.parent / RUN_FILE).read_bytes())["learning_settings"])
    except (OSError, ValueError, LookupError, TypeError):  # a policy file may stand alone
        return []
    there, now = (
        {key: each for key, each in settings.items() if _SUITE_SETTING.fullmatch(key)}
        for settings in (there, experiment.learning_settings)
    )
    return [f"Its task:     {change}" for change in describe_changes(there, now)]
