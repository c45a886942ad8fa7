"""The policies that a run builds on: its teacher and its initial policy.

Either may be a stage: a conf that is trained first, in a folder inside the run's.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from framework.config.snapshot import describe_changes
from framework.config.syntax import Binding, read_statements
from framework.core.errors import UserError
from framework.core.files import write_atomically
from framework.core.run_files import CONFIG_FILE, POLICY_FILES, STAGE_FOLDERS, TEACHER_FILE
from framework.core.spaces import describe_misfit
from framework.core.stored import read_run_record
from framework.data.signals import TEACHER_FEATURES, TEACHER_VALUE
from framework.run.experiment import Experiment
from framework.training.algorithm import policy_value_network
from framework.training.policy import Policy
from framework.training.policy_file import find_policy_file, read_policy_file, start_from_policy
from framework.training.teacher import DriverTeacher, PolicyTeacher, Teacher, have_like_rewards
from framework.training.warm_start import refusing_misfit, warm_start

Task = Mapping[str, Any]  # as `describe_task` returns it

_TEACHER = "TrainerConfig.teacher"
_ENV_NAME = "create_environment.env_name"
_NOT_THE_TASK = {"create_environment", "LinearSchedule", "SignedSchedule", "CosineSchedule"}
_LONG_LIST = re.compile(r"((?:\d+, ){3})(?:\d+, ){8,}")  # such as the scenarios of --failures_in


def check_sources(experiment: Experiment) -> list[str]:
    """Raise `UserError` unless a new run could use its sources, and return lines on them. It writes nothing.

    A stage is judged by its untrained network, so that a mistake does not show only after its training.
    """
    config, stages, lines = experiment.config, experiment.stages, []
    for stage in stages.values():
        check_sources(stage)
    if teacher := stages.get("teacher"):
        lines += _check_teacher(_untrained(teacher), experiment)
        lines += _task_changes("The teacher's", teacher.task, experiment)
    elif config.teacher and not experiment.advisor:
        path = _teacher_file(experiment)
        lines += _check_teacher(read_policy_file(path, f"Give {_TEACHER} another."), experiment)
        lines += _task_changes("The teacher's", _task_beside(path), experiment)
    else:
        _require_features(None, experiment)
    if experiment.dataset:
        lines += _task_changes("The dataset's", experiment.dataset.task, experiment)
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
    return [
        f"Loaded:       {loaded}",
        *_task_changes("The initial policy's", _task_beside(path), experiment),
    ]


def take_sources(experiment: Experiment, root_dir: Path, teacher_dir: Path) -> list[str]:
    """Give a new run what its stages made. Its teacher is copied, to outlast any change to the original."""
    if experiment.config.teacher and not experiment.advisor:
        is_stage = "teacher" in experiment.stages
        path = teacher_dir / POLICY_FILES["last"] if is_stage else _teacher_file(experiment)
        write_atomically(root_dir / TEACHER_FILE, path.read_bytes())
    if "initial_policy" in experiment.stages:
        return take_initial_policy(experiment, str(root_dir / STAGE_FOLDERS["initial_policy"]))
    return []


def open_teacher(experiment: Experiment, root_dir: Path) -> Teacher | None:
    algorithm = experiment.algorithm
    if not experiment.config.teacher:
        return None
    if experiment.advisor:
        return DriverTeacher(algorithm.device)
    remedy = f"Copy the policy file of {experiment.config.teacher} there again."
    policy = read_policy_file(root_dir / TEACHER_FILE, remedy, algorithm.device)
    return PolicyTeacher(policy, algorithm, experiment.environments.spaces)


def _teacher_file(experiment: Experiment) -> Path:
    drivers = "".join(f", '{each}'" for each in experiment.environments.suite.drivers)
    return find_policy_file(
        str(experiment.config.teacher), _TEACHER, f"a run folder, a policy file{drivers} or a conf"
    )


def _untrained(stage: Experiment) -> Policy:
    """Return a stage's policy with a random head. A new one's outputs are too near 0 to tell heads apart."""
    generator, network = torch.Generator().manual_seed(0), policy_value_network(stage.algorithm)
    for weight in network.head.parameters() if network else ():
        noise = torch.randn(weight.shape, generator=generator) / math.sqrt(torch.atleast_2d(weight).shape[1])
        weight.data += noise.to(weight.device)
    return Policy(stage.algorithm, stage.environments.spaces)


def _check_teacher(teacher: Policy, experiment: Experiment) -> list[str]:
    """Raise `UserError` unless it fits the run. Return a line if its values cannot be taught."""
    environments = experiment.environments
    if misfit := describe_misfit(teacher.acting_spaces, environments.spaces, "it", "this run"):
        remedy = environments.suite.more_entries
        raise UserError(
            f"the teacher {experiment.config.teacher} does not fit: {misfit}. {remedy}, and keep its "
            "actions. TrainerConfig.policy_entries says which entries the student reads.",
            _TEACHER,
        )
    _require_features(teacher, experiment)
    if TEACHER_VALUE in experiment.algorithm.needs.signals and not have_like_rewards(
        teacher.algorithm, experiment.algorithm
    ):
        return ["The teacher's values are not taught, as it shifts or clips rewards otherwise than this run."]
    return []


def _require_features(teacher: Policy | None, experiment: Experiment) -> None:
    """Raise `UserError` if the student is to learn features that its teacher lacks, or more than it has."""
    ours, setting = policy_value_network(experiment.algorithm), "ImitationLoss.feature_weight"
    if not (ours and TEACHER_FEATURES in experiment.algorithm.needs.signals):
        return
    if not (theirs := teacher and policy_value_network(teacher.algorithm)):
        raise UserError(
            f"only a teacher trained by PPO, PPG or imitation has features. Remove {setting}.", setting
        )
    if theirs.num_features > ours.num_features:
        raise UserError(
            f"the teacher's encoder has {theirs.num_features} features, and the student's only "
            f"{ours.num_features}. Widen its last layer, or remove {setting}.",
            setting,
        )


def _task_beside(policy_file: Path) -> Task | None:
    """Return the parts and the settings of the run that a policy lies in. One may stand alone."""
    try:
        settings = read_run_record(policy_file.parent)["learning_settings"]
        statements = read_statements(policy_file.with_name(CONFIG_FILE))
    except UserError:
        return None
    return {
        "configurables": [each.name for each in statements if isinstance(each, Binding)],
        "settings": settings,
    }


def _task_changes(whose: str, task: Task | None, experiment: Experiment) -> list[str]:
    """Return a line for each setting that differs, of the parts of the environment that both tasks build."""
    if not task:
        return []
    parts = {*task["configurables"]} & {*experiment.task["configurables"]} - _NOT_THE_TASK
    there, now = (
        {key: each for key, each in some["settings"].items() if key.rpartition(".")[0] in parts}
        for some in (task, experiment.task)
    )
    environments, name = experiment.scored_environments, task["settings"].get(_ENV_NAME, "")
    # MetaDrive's names tell only observations apart, and Minari's lack their module.
    if environments.task_name == environments.name and not name.endswith(
        f"{environments.name.rpartition(':')[2]}'"
    ):
        there[_ENV_NAME], now[_ENV_NAME] = name, repr(environments.name)
    changes = [_LONG_LIST.sub(r"\1…, ", each) for each in describe_changes(there, now)]
    return [f"{whose} task differs in {change}" for change in changes]
