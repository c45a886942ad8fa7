"""Reads the confs that a run names as its teacher or its initial policy, which are its stages."""

from pathlib import Path

from framework.config.conf import Conf
from framework.config.syntax import Binding, Statement, parse, read_include
from framework.core.run_files import STAGE_FOLDERS
from framework.training.config import TrainerConfig

_MAX_DEPTH = 4


def stage_confs(conf: Conf, config: TrainerConfig, depth: int) -> dict[str, tuple[str, list[Statement]]]:
    """Return each stage's name and statements, by the setting that names it. A stage has the run's seed."""
    stages = {}
    for role in STAGE_FOLDERS:
        name, bindings = getattr(config, role) or "", getattr(config, f"{role}_bindings")
        if not name.endswith(".gin"):
            if bindings:
                raise conf.bindings[f"TrainerConfig.{role}_bindings"].error(
                    f"these lines are for a conf, and TrainerConfig.{role} names none. Remove them."
                )
            continue
        line = conf.bindings[f"TrainerConfig.{role}"]
        if depth == _MAX_DEPTH:
            raise line.error(f"{name} is a stage of a stage, {depth} times over. Does a conf name itself?")
        # A run's config.gin and a sweep's trials lie elsewhere than the conf that they came from.
        is_only_here = Path(name).is_file() and not (Path(line.where).parent / name).is_file()
        statements = read_include(str(Path(name).resolve()) if is_only_here else name, line)
        inherited: dict[str, object] = {"random_seed": config.random_seed}
        if _names_teacher(statements, config.teacher):  # then one teacher is trained for both
            inherited["teacher_bindings"] = config.teacher_bindings
        statements += [Binding("", "TrainerConfig", key, each, line.where) for key, each in inherited.items()]
        statements += [
            each for text in bindings for each in parse(text, f"TrainerConfig.{role}_bindings {text!r}")
        ]
        stages[role] = Path(name).stem, statements
    return stages


def _names_teacher(statements: list[Statement], teacher: str | None) -> bool:
    named = [
        each.value for each in statements if isinstance(each, Binding) and each.key == "TrainerConfig.teacher"
    ]
    return named[-1:] == [teacher]
