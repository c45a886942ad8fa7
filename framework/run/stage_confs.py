"""Reads the confs that a run names as its teacher or its initial policy, which are its stages."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from framework.config.conf import Conf
from framework.config.syntax import PACKAGED_CONFS, Binding, Statement, find_include, parse, read_statements
from framework.config.usage import macros_in
from framework.core.run_files import STAGE_FOLDERS
from framework.training.config import TrainerConfig

_MAX_DEPTH = 4


def stage_confs(conf: Conf, config: TrainerConfig, depth: int) -> dict[str, tuple[str, list[Statement]]]:
    """Return each stage's name and statements, by the setting that names it. A stage has the run's seed."""
    stages = {}
    for role in STAGE_FOLDERS:
        bindings, setting = getattr(config, f"{role}_bindings"), f"TrainerConfig.{role}"
        if not (path := _stage_file(conf, role)):
            if bindings:
                line = conf.bindings[f"{setting}_bindings"]
                raise line.error(f"these lines are for a conf, and {setting} names none. Remove them.")
            continue
        line, statements = conf.bindings[setting], read_statements(path)
        if depth == _MAX_DEPTH:
            raise line.error(
                f"{path.name} is a stage of a stage, {depth} times over. Does a conf name itself?"
            )
        inherited: dict[str, object] = {"random_seed": config.random_seed}
        its_teacher = _stage_file(
            Conf([], [each for each in statements if isinstance(each, Binding)]), "teacher"
        )
        if its_teacher and its_teacher == _stage_file(conf, "teacher"):  # then one is trained for both
            inherited["teacher_bindings"] = config.teacher_bindings
        statements += [Binding("", "TrainerConfig", key, each, line.where) for key, each in inherited.items()]
        statements += [each for text in bindings for each in parse(text, f"{setting}_bindings {text!r}")]
        stages[role] = path.stem, statements
    return stages


def with_stage_paths(saved: Conf, conf: Conf, roles: Iterable[str]) -> Conf:
    """Return a run's saved conf with the full paths of the user's own stages, as it will lie elsewhere."""
    paths = {f"TrainerConfig.{role}": _stage_file(conf, role) for role in roles}
    own = {key: str(path) for key, path in paths.items() if path and not path.is_relative_to(PACKAGED_CONFS)}
    if not own:
        return saved
    history = [replace(each, value=own[each.key]) if each.key in own else each for each in saved.history]
    read = macros_in(saved, (each for each in history if not each.is_macro))
    return Conf(saved.imports, [each for each in history if not each.is_macro or each.key in read])


def _stage_file(conf: Conf, role: str) -> Path | None:
    """Return the conf file that `TrainerConfig.<role>` names, found as an include is, if it names one."""
    line = conf.bindings.get(f"TrainerConfig.{role}")
    name = conf.expand(line) if line else None
    return (
        find_include(name, line).resolve()
        if line and isinstance(name, str) and name.endswith(".gin")
        else None
    )
