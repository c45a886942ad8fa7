"""Finds the run that an earlier release stored for the same command, if a shipped conf has changed since."""

import json
from dataclasses import replace
from pathlib import Path

from framework.config import registry
from framework.config.conf import Conf
from framework.config.syntax import PACKAGED_CONFS, Binding
from framework.core.annotations import ADDED_LATER
from framework.core.run_files import RUN_FILE
from framework.run.experiment import Experiment


def settings_that_run_predates(experiment: Experiment, root_dir: Path | None) -> dict[str, object]:
    """Return the defaults to go back to, by key, if the command continues a run from before those settings.

    Only a shipped conf's line gives way. One that the user wrote asks for a new run.
    """
    added = {key: binding for key, binding in experiment.conf.bindings.items() if _was_added_later(binding)}
    if not added or (root_dir is None and experiment.default_root_dir.exists()):
        return {}
    earlier = Conf(
        experiment.conf.imports, [each for each in experiment.conf.history if each.key not in added]
    )
    folder = root_dir or replace(experiment, conf=earlier).default_root_dir
    try:
        predated = json.loads((folder / RUN_FILE).read_bytes()).get("predates", added)
    except (
        OSError,
        ValueError,
        AttributeError,
    ):  # there is none, or opening the folder will say what is wrong
        return {}
    return {
        key: registry.parameters(each.name)[each.parameter].default
        for key, each in added.items()
        if key in predated
    }


def _was_added_later(binding: Binding) -> bool:
    return (
        not binding.is_macro
        and ADDED_LATER in registry.parameters(binding.name)[binding.parameter].markers
        and Path(binding.where).resolve().is_relative_to(PACKAGED_CONFS)
    )
