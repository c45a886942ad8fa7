"""From a conf file to the checked and built parts of a run. Nothing is started or written here."""

import contextlib
import hashlib
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gin
import torch
from torch import nn

from framework.collect.datasets import Dataset
from framework.collect.environment import Environments, create_environment
from framework.config.conf import TRAINING_SCOPE, Conf, check_conf
from framework.config.keywords import refuse_unread_keywords
from framework.config.registry import recording_calls
from framework.config.snapshot import (
    describe_task,
    learning_settings,
    marked_settings,
    script_warnings,
    self_contained,
    snapshot,
)
from framework.config.syntax import Binding, Statement, read_statements
from framework.config.usage import find_usage, unused_error
from framework.core import ranks
from framework.core.annotations import SCORED, SHAPES_TRAINING
from framework.core.devices import driver_warnings, reporting_a_full_gpu, training_device
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.core.random_streams import random_streams_kept, seed_random_streams
from framework.core.run_files import STAGE_FOLDERS
from framework.core.spaces import leaf_spaces
from framework.core.threads import num_cores, torch_threads
from framework.data.chain import create_data_transformer
from framework.data.hindsight import check_goal_environment
from framework.monitor.callbacks import Logging
from framework.monitor.health.checks import HealthChecks
from framework.run import (
    configurables,  # noqa: F401
    resources,
)
from framework.run.compatibility import (
    check_many_agents,
    check_teaching,
    curriculum_warnings,
    find_warnings,
    refuse_blind_attention,
)
from framework.run.stage_confs import stage_confs, with_stage_paths
from framework.training.algorithm import Algorithm, Setup, build_algorithm
from framework.training.config import TrainerConfig
from framework.training.run_state import RunState

# Below this, handing work to a second thread costs more than it saves.
_MIN_WEIGHTS_FOR_THREADS = 300_000


@dataclass(frozen=True)
class Stage:
    """A conf that trains before a run. Its folders are relative to the run's."""

    experiment: "Experiment"
    purpose: str
    folder: Path
    teacher_folder: Path  # where its own teacher trains, if that is a stage too

    def __str__(self) -> str:
        return f"{self.experiment.name} in {self.folder}/, for {self.experiment.total_env_steps:,} steps"


@dataclass(frozen=True)
class Experiment:
    """The checked and built parts of one run."""

    name: str
    conf: Conf  # resolved: what the run saves as config.gin
    policy_conf: Conf  # the part of it that rebuilds the algorithm
    history: Sequence[Binding]  # every binding that was read, in order
    inactive: list[Binding]
    warnings: list[str]
    config: TrainerConfig
    environments: Environments  # those of training
    scored_environments: Environments  # the task itself, which validation and scoring use
    task: Mapping[str, Any]  # its `describe_task`
    reward_settings: Mapping[str, dict[str, str]]  # what a return is worth, as 'scored' and in 'training'
    algorithm: Algorithm
    health_checks: HealthChecks
    logging: Logging
    statements: Sequence[Statement] = ()  # from which it was built
    stages: Mapping[str, "Experiment"] = field(default_factory=dict)  # by the setting that names each
    dataset: Dataset | None = None

    @property
    def learning_settings(self) -> dict[str, str]:
        """All that decides what the run learns. A stage counts by its settings, not by its file's name."""
        own = {key: each for key, each in learning_settings(self.conf).items() if key not in self.stage_keys}
        return own | self.source_settings

    def stage_list(self, folder: Path = Path(), shared_teacher: Path | None = None) -> list[Stage]:
        """Return its stages and theirs, in the order in which they train. A shared teacher trains once."""
        teacher, teacher_folder = (
            self.stages.get("teacher"),
            shared_teacher or folder / STAGE_FOLDERS["teacher"],
        )
        listed = []
        for role, stage in self.stages.items():
            if role == "teacher" and shared_teacher:
                continue
            its_folder, its_teacher = folder / STAGE_FOLDERS[role], stage.stages.get("teacher")
            shared = (
                teacher_folder
                if its_teacher and teacher and its_teacher.identity == teacher.identity
                else None
            )
            purpose = f"the {role.replace('_', ' ')} of {self.name}"
            listed += stage.stage_list(its_folder, shared)
            listed.append(Stage(stage, purpose, its_folder, shared or its_folder / STAGE_FOLDERS["teacher"]))
        return listed

    @property
    def stage_keys(self) -> set[str]:
        return {f"TrainerConfig.{role}{suffix}" for role in self.stages for suffix in ("", "_bindings")}

    @property
    def source_settings(self) -> dict[str, str]:
        """The learning settings and the length of each stage, and the dataset's hash."""
        settings = {"dataset: hash": self.dataset.digest} if self.dataset else {}
        for role, stage in self.stages.items():
            settings |= {f"{role}: {key}": each for key, each in stage.identity.items()}
        return settings

    @property
    def identity(self) -> dict[str, str]:
        """All that decides the policy with which the run ends."""
        return self.learning_settings | {"env_steps": str(self.total_env_steps)}

    @property
    def advisor(self) -> str | None:
        """The teacher's name, if it is one of the suite's own drivers."""
        return self.config.teacher if self.config.teacher in self.environments.suite.drivers else None

    @property
    def default_root_dir(self) -> Path:
        digest = hashlib.sha256(json.dumps(self.learning_settings).encode()).hexdigest()
        return Path("runs") / f"{self.name}-{digest[:8]}"

    @property
    def steps_per_iteration(self) -> int:
        return self.config.unroll_length * self.environments.total_size

    @property
    def rollout_size(self) -> int:
        """The number of environment steps that this rank takes in an iteration."""
        return self.config.unroll_length * self.environments.size

    @property
    def last_iteration(self) -> int:
        """The run's length if every row holds an agent. Empty seats take no steps, and lengthen it."""
        return self.config.last_iteration(self.environments.total_size)

    def end_iteration(self, state: RunState, pause_iteration: int | None = None) -> int:
        """Return the iteration with which the run will end or pause, at its pace so far."""
        full_iterations = min(self.last_iteration, pause_iteration or self.last_iteration)
        steps_left = full_iterations * self.steps_per_iteration - state.env_steps
        pace = (
            state.env_steps / state.iteration
            if state.iteration and steps_left > 0
            else self.steps_per_iteration
        )
        end = state.iteration + math.ceil(steps_left / pace)
        return min(end, self.config.num_iterations or end)

    @property
    def total_env_steps(self) -> int:
        return self.last_iteration * self.steps_per_iteration

    @property
    def num_threads(self) -> int:
        return self.config.num_threads or (1 if self._is_small else min(torch.get_num_threads(), num_cores()))

    @property
    def num_collection_threads(self) -> int:
        """The number of torch's threads while collecting. Idle ones spin, and slow a simulator's own."""
        return 1 if self._is_small and self.environments.is_batched else self.num_threads

    @property
    def _is_small(self) -> bool:
        has_convolutions = any(isinstance(module, nn.Conv2d) for module in self.algorithm.modules())
        return not has_convolutions and self._num_weights < _MIN_WEIGHTS_FOR_THREADS

    def outline(self, root_dir: Path) -> list[str]:
        envs, last = self.environments, self.last_iteration
        masked = " with an action mask" if MASK_KEY in leaf_spaces(envs.spaces.observation) else ""
        seats, least = (f" of {envs.num_seats} seats", "at least ") if envs.has_many_agents else ("", "")
        each = f", on each of {ranks.count()} ranks" if ranks.count() > 1 else ""
        return [
            f"Run folder:   {root_dir}",
            f"Dataset:      {self.dataset}"
            if self.dataset
            else f"Environments: {envs.count} × {envs.name}{seats}{masked}, in {envs.placement}{each}",
            f"Algorithm:    {type(self.algorithm).__name__} with {self._num_weights:,} weights, "
            f"on {self.algorithm.device}",
            f"Length:       {last:,} iterations"
            if least and last == self.config.num_iterations
            else f"Length:       {least}{last:,} iterations, {self.total_env_steps:,} environment steps",
            *(f"{label + ':':<14}{each}" for label, each in self._extras.items() if each),
            *(f"Inactive:     {binding} ({binding.where})" for binding in self.inactive),
        ]

    def describe(self, root_dir: Path, plan: Sequence[str] = ()) -> str:
        """Return the resolved settings as a gin file, with the outline and the plan as comments."""
        warnings = (f"Warning:      {each}" for each in self.warnings)
        stages = (f"Stage {number}:      {each}" for number, each in enumerate(self.stage_list(), 1))
        comments = "\n".join([*self.outline(root_dir), *stages, *plan, *warnings])
        return self.conf.text() + "".join(f"\n# {line}" for line in comments.splitlines())

    @property
    def _extras(self) -> dict[str, str | None]:
        config, envs = self.config, self.environments
        first, last = (envs.difficulty_at(each) for each in (0, self.total_env_steps))
        critic = f"; the value {', '.join(config.value_entries)}" if config.value_entries else ""
        return {
            "Policy reads": ", ".join(config.policy_entries or ()) + critic,
            "Teacher": config.teacher,
            "Starts from": config.initial_policy,
            "Difficulty": None if first is None else f"{first:.2f} at the start, {last:.2f} at the end",
        }

    @property
    def _num_weights(self) -> int:
        return sum(parameter.numel() for parameter in self.algorithm.parameters())


def load_experiment(
    conf_file: Path, gin_params: Sequence[str] = (), device: torch.device | None = None
) -> Experiment:
    """Check a conf by building all that it describes. Raises `UserError` for any mistake in it."""
    statements = read_statements(conf_file, gin_params)
    if any(isinstance(each, Binding) and each.name == "Sweep" for each in statements):
        command = shlex.join(["python", "-m", "framework.sweep", "--conf", str(conf_file)])
        raise UserError(f"{conf_file} describes a sweep. Run it with: {command}")
    with reporting_a_full_gpu():
        return build_strictly(conf_file.stem, statements, device or training_device())


def build_experiment(
    name: str, statements: Sequence[Statement], device: torch.device, depth: int = 0
) -> tuple[Experiment, list[tuple[Binding, UserError]]]:
    """Build an experiment. Return it and the bindings that nothing can reach, each with its error.

    `depth` counts the runs of which it is a stage.
    """
    conf = check_conf(statements, roots=("TrainerConfig", "create_environment"))
    refuse_unread_keywords(conf)
    with conf.applied():
        with recording_calls() as task_calls:
            scored = create_environment()
        if conf.has_ambiguous_names:  # the loader's simulator has brought its suite along
            return build_experiment(name, statements, device, depth)
        with recording_calls() as training_calls:
            environments = _training_environments(conf, scored)
            health_checks = HealthChecks()
            health_checks.check_names(environments.spaces)
            logging = Logging()
        # The first weights must not depend on the cores at hand.
        with recording_calls() as algorithm_calls, torch_threads(1):
            config = TrainerConfig()
            config.check_entries(environments.spaces.observation)
            spaces = environments.spaces.only(config.entries)
            seed_random_streams(config.random_seed)
            transformer = create_data_transformer(config.data_transformer_ctor, spaces, device)
            with contextlib.nullcontext() if config.ignore_memory_plan else resources.weights_that_fit():
                setup = Setup(config, spaces, transformer, device, environments.size, environments.goal_rules)
                algorithm = build_algorithm(setup)
        if algorithm.needs.goals:
            check_goal_environment(environments.name, spaces.observation, environments.goal_rules)
        refuse_blind_attention(algorithm, environments.suite.vehicle_features)
        check_many_agents(algorithm, environments)
        check_teaching(algorithm, environments)
        dataset = (
            Dataset(config.dataset, spaces, transformer.stack_size, config.random_seed)
            if config.dataset
            else None
        )
        if config.evaluate:
            scored.suite.check_evaluation()
            scored.require_scenarios(
                "validation", config.num_eval_episodes, "TrainerConfig.num_eval_episodes"
            )

    calls = task_calls | training_calls | algorithm_calls
    task, in_training = snapshot(conf, task_calls), snapshot(conf, task_calls | training_calls)
    resolved, usage = snapshot(conf, calls), find_usage(conf, calls)
    with random_streams_kept(device):  # the run's first iteration draws from where its own building ended
        stages = {
            role: build_strictly(*each, device, depth + 1)
            for role, each in stage_confs(conf, config, depth).items()
        }
    experiment = Experiment(
        name=name,
        conf=with_stage_paths(resolved, conf, stages),
        policy_conf=self_contained(snapshot(conf, algorithm_calls)),
        history=conf.history,
        inactive=usage.displaced + usage.switched_off,
        warnings=conf.warnings
        + script_warnings(resolved)
        + driver_warnings()
        + environments.warnings
        + find_warnings(algorithm, spaces)
        + curriculum_warnings(config, environments),
        config=config,
        environments=environments,
        scored_environments=scored,
        task=describe_task(task),
        reward_settings={
            "scored": marked_settings(task, SCORED),
            "training": marked_settings(in_training, SCORED, SHAPES_TRAINING),
        },
        algorithm=algorithm,
        health_checks=health_checks,
        logging=logging,
        statements=statements,
        stages=stages,
        dataset=dataset,
    )
    return experiment, [(binding, unused_error(binding, conf, calls)) for binding in usage.unused]


def _training_environments(conf: Conf, scored: Environments) -> Environments:
    """Return the environments with the conf's changes for training, once they are known to be fit for it."""
    environments = scored
    if changes := [each for each in conf.history if each.scope.partition("/")[0] == TRAINING_SCOPE]:
        with gin.config_scope(TRAINING_SCOPE):
            environments = create_environment()
        if environments.spaces != scored.spaces:
            raise changes[-1].error(
                f"the lines that start with {TRAINING_SCOPE}/ change what a policy observes or does, so it "
                "could not be scored. Give such a setting without that prefix."
            )
    if faults := [*scored.faults, *environments.faults]:
        raise faults[0]
    environments.check_training()
    return environments


def build_strictly(
    name: str, statements: Sequence[Statement], device: torch.device, depth: int = 0
) -> Experiment:
    """Build an experiment, and refuse any binding that nothing can reach."""
    experiment, unused = build_experiment(name, statements, device, depth)
    if unused:
        raise unused[0][1]
    return experiment
