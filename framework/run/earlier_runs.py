"""Lets a run of an earlier release go on by the same command, when a shipped conf has gained a line since.

Only a shipped conf's line gives way. One that the user wrote asks for a new run.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from framework.config import registry
from framework.config.conf import Conf, check_conf
from framework.config.syntax import PACKAGED_CONFS, Binding, Import, Statement
from framework.core.annotations import ADDED_LATER
from framework.core.run_files import RUN_FILE
from framework.core.spaces import leaf_spaces
from framework.core.stored import run_record_if_whole
from framework.run.experiment import Experiment
from framework.training.policy_file import STACKS_SETTING


def lines_for_earlier_run(experiment: Experiment, root_dir: Path | None) -> dict[str, str]:
    """Return the lines that undo later settings, by key, if the command continues a run from before them."""
    conf, spaces = experiment.conf, experiment.environments.spaces
    is_found = root_dir is None and experiment.default_root_dir.exists()
    lines = {} if is_found else _undoing_lines(conf.history)
    earlier = Conf(conf.imports, [each for each in conf.history if each.key not in lines])
    if any(map(spaces.stack_layout, leaf_spaces(spaces.observation))):
        lines[STACKS_SETTING] = f"{STACKS_SETTING} = False"
    record = (
        run_record_if_whole(root_dir or replace(experiment, conf=earlier).default_root_dir) if lines else {}
    )
    return {key: line for key, line in lines.items() if record and key in record.get("predates", lines)}


def lines_for_earlier_sweep(statements: Sequence[Statement], root_dir: Path) -> dict[str, str]:
    """Return the lines that undo later settings, by key, if the sweep has trials and none has the setting."""
    check_conf(each for each in statements if isinstance(each, Import))  # which registers their settings
    lines = _undoing_lines(statements)
    trials = [
        run_record_if_whole(path.parent).get("learning_settings", {})
        for path in root_dir.glob(f"*/{RUN_FILE}")
    ]
    return {key: line for key, line in lines.items() if trials and not any(key in each for each in trials)}


def describe_kept(lines: Mapping[str, str]) -> str:
    kept = ", ".join(lines.values())
    return f"this folder's training began with {kept}, and keeps that. Another --root_dir starts anew."


def _undoing_lines(statements: Iterable[Statement]) -> dict[str, str]:
    """For each `AddedLater` setting that a shipped conf sets, return a line that restores its default."""
    in_force = {each.key: each for each in statements if isinstance(each, Binding) and not each.is_macro}
    shipped = (
        each
        for each in in_force.values()
        if each.depth and Path(each.where).resolve().is_relative_to(PACKAGED_CONFS)
    )
    parameters = {
        each.key: registry.parameters(each.name).get(each.parameter)
        for each in shipped
        if len(registry.matches(each.name)) == 1
    }
    return {
        key: f"{key} = {each.default!r}"
        for key, each in parameters.items()
        if each and ADDED_LATER in each.markers
    }
