"""Opens a run folder's policy and environment, to score, play or step them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import gymnasium

from framework.collect.environment import Environments, create_environment
from framework.collect.factory import make_env
from framework.collect.world import World
from framework.config.conf import check_conf
from framework.config.registry import recording_calls
from framework.config.snapshot import describe_task, snapshot
from framework.config.syntax import read_statements
from framework.config.usage import find_usage
from framework.core.console import warn
from framework.core.errors import UserError
from framework.core.files import output_file
from framework.core.imports import named_by
from framework.core.migrations import may_have_faults
from framework.core.run_files import CONFIG_FILE
from framework.core.screen import has_screen
from framework.core.stored import run_record_if_whole
from framework.core.threads import torch_threads
from framework.evaluation.conditions import Condition, as_bindings, conditions_of
from framework.evaluation.playing import play_policy
from framework.evaluation.request import Evaluation
from framework.evaluation.scored_env import ScoredEnv, ScoredWorld
from framework.evaluation.scoring import Scores, score_policy
from framework.run import configurables  # noqa: F401
from framework.training.policy import Policy
from framework.training.policy_file import read_policy


def score_run(evaluation: Evaluation, with_baselines: bool = False, grid: Sequence[str] = ()) -> Scores:
    """Score a run's policy, also under each condition of `grid`. Return what `evaluate --json` prints."""
    cells = [
        (condition, replace(evaluation, gin_params=[*evaluation.gin_params, *as_bindings(condition)]))
        for condition in conditions_of(grid)
    ]
    warnings = dict.fromkeys(warning for cell in cells for warning in _check_condition(*cell))
    with open_evaluation(evaluation) as (policy, environments):
        # Training has warned of the run's own task.
        warnings |= dict.fromkeys(environments.suite.warnings if evaluation.gin_params else ())
        for warning in warnings:
            warn(warning)
        _warn_of(environments.faults)
        scores = score_policy(policy, environments, evaluation, with_baselines)
    for condition, cell in cells:
        with open_evaluation(cell) as (policy, environments):
            is_scored = environments.task == scores["task"]
            its_own = scores if is_scored else score_policy(policy, environments, cell, with_baselines)
        kept = {key: each for key, each in its_own.items() if key != "conditions"}
        scores.setdefault("conditions", []).append({"settings": condition, **kept})
    return scores


def _check_condition(condition: Condition, evaluation: Evaluation) -> Sequence[str]:
    """Refuse a wrong condition before any is scored, and return its warnings."""
    try:
        with open_evaluation(evaluation) as (_, environments):
            return environments.suite.warnings
    except UserError as error:
        raise UserError(f"{error.message}\n  in --grid, at {', '.join(as_bindings(condition))}") from None


def play_run(evaluation: Evaluation, record_file: Path | None) -> list[str]:
    """Play a run's policy into `record_file` or a window, and return the lines that `play` prints."""
    if record_file is None and not has_screen():
        raise UserError("there is no screen for a window. Give --record_file drive.mp4, or drive.gif.")
    with contextlib.ExitStack() as stack:
        partial = record_file and stack.enter_context(
            output_file(record_file, "--record_file", ".mp4", ".gif")
        )
        policy, environments = stack.enter_context(open_evaluation(evaluation))
        _warn_of(environments.faults)
        lines = play_policy(policy, environments, evaluation, partial)
    return [*lines, f"Wrote {record_file}"] if record_file else lines


def make_scored_env(
    root_dir: Path, gin_params: Sequence[str], render_mode: str | None
) -> gymnasium.Env | ScoredWorld:
    """Build the environment that the run is scored on, with `gin_params` changed."""
    with open_environments(root_dir, gin_params) as environments:
        _warn_of(environments.faults)
        env = make_env(render_mode)
        return ScoredWorld(env.parallel) if isinstance(env, World) else ScoredEnv(env)


@contextlib.contextmanager
def open_evaluation(evaluation: Evaluation) -> Iterator[tuple[Policy, Environments]]:
    """Yield the policy and its environments, once they are known to fit each other and the request."""
    with open_policy(evaluation) as (policy, environments):
        environments.require_scenarios("test", evaluation.num_episodes, "--num_episodes")
        yield policy, environments.fast(evaluation.episode_seeds) if evaluation.is_fast else environments


@contextlib.contextmanager
def open_policy(evaluation: Evaluation) -> Iterator[tuple[Policy, Environments]]:
    """Yield the policy and its environments, once they are known to fit each other."""
    policy = read_policy(evaluation.root_dir, evaluation.policy)
    # One observation at a time gains nothing from more threads.
    with torch_threads(1), open_environments(evaluation.root_dir, evaluation.gin_params) as environments:
        _require_same_spaces(policy, environments)
        yield policy, environments


@contextlib.contextmanager
def open_environments(
    root_dir: Path, gin_params: Sequence[str], conf_file: Path | None = None
) -> Iterator[Environments]:
    """Apply the run's conf, or another, and `gin_params` for the block, and yield their environments."""
    if not (conf_file or (root_dir / CONFIG_FILE).is_file()):
        raise UserError(f"there is no {CONFIG_FILE} in {root_dir}. Give a run folder.")
    statements = read_statements(conf_file or root_dir / CONFIG_FILE, gin_params)
    with contextlib.ExitStack() as stack:
        with named_by(None if conf_file else root_dir / CONFIG_FILE):
            conf = None
            while not conf or conf.has_ambiguous_names:  # a loader's simulator may bring its suite along
                stack.enter_context((conf := check_conf(statements, roots=("create_environment",))).applied())
                with recording_calls() as calls:
                    environments = create_environment()
        usage = find_usage(conf, calls)
        for binding in usage.unused + usage.displaced:
            if binding.where.startswith("--gin_param"):
                raise binding.error(
                    f"{binding.key} does not affect the environment, and a policy is fixed. Remove it."
                )
        given = {each.key for each in conf.bindings.values() if each.where.startswith("--gin_param")}
        for fault in environments.faults:
            if conf_file or fault.setting in given:
                raise fault
        task = describe_task(snapshot(conf, calls))
        yield replace(environments, task=task)


def warn_of_faults(root_dir: Path) -> None:
    """Say what is wrong with a run's environment, if its release let faults pass."""
    if not may_have_faults(run_record_if_whole(root_dir)):
        return
    try:
        with open_environments(root_dir, ()) as environments:
            _warn_of(environments.faults)
    except UserError as error:
        warn(
            "this run's environment was not checked for wrappers such as NormalizeObservation, whose "
            f"statistics its policy would lack: {error.message}"
        )


def _warn_of(faults: Sequence[UserError]) -> None:
    for fault in faults:
        warn(f"this run has a fault that training now refuses: {fault.message}")


def _require_same_spaces(policy: Policy, environments: Environments) -> None:
    spaces = environments.spaces.only(policy.algorithm.config.policy_entries)
    for name in ("observation", "action"):
        trained, now = getattr(policy.acting_spaces, name), getattr(spaces, name)
        if trained != now:
            raise UserError(
                f"the policy was trained with the {name} space {trained}, but the environment now has {now}. "
                "Undo the change that altered it."
            )
