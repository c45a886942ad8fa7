"""A run's settings as text, and those in which several runs differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from framework.config.snapshot import differing_keys
from framework.config.syntax import Binding, Macro, map_leaves, read_statements

UNUSED = "—"

_SEED = "TrainerConfig.random_seed"
# A run may be lengthened, so these are not among its learning settings. But they do change its score.
_LENGTHS = ("TrainerConfig.num_env_steps", "TrainerConfig.num_iterations")


@dataclass(frozen=True)
class Settings:
    decisive: Mapping[str, str]  # what two runs must share to be seeds of one setting
    values: Mapping[str, str]  # those, with the defaults, the operational settings and the macros
    macros: Mapping[str, str]  # the macro's name, for each key that is bound to one
    scored: Mapping[str, str]  # those that decide what a return is worth
    in_training: Mapping[str, str]  # the same for training's episodes

    @property
    def environment(self) -> tuple[str, str]:
        """The environment's name and its suite's loader. Both are empty if the run's folder lacks them."""
        name, loader = (
            self.values.get(f"create_environment.{key}", "") for key in ("env_name", "env_load_fn")
        )
        return name.strip("'"), loader.removeprefix("@")


def read_bindings(config_file: Path) -> dict[str, Binding]:
    return {each.key: each for each in read_statements(config_file) if isinstance(each, Binding)}


def settings_of(bindings: Mapping[str, Binding], record: Mapping[str, Any]) -> Settings:
    """Build a run's settings from config.gin's bindings and the content of run.json.

    Without the latter nothing tells which settings are operational, so all but the seed count as decisive.
    """

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Macro) and leaf.name in bindings:
            return map_leaves(plain, bindings[leaf.name].value)
        return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf

    values = {key: repr(map_leaves(plain, each.value)) for key, each in bindings.items()}
    learning = record.get("learning_settings", values)
    decisive = {key: str(value) for key, value in learning.items() if key != _SEED}
    decisive |= {key: values[key] for key in _LENGTHS if values.get(key, "None") != "None"}
    macros = {key: each.value.name for key, each in bindings.items() if isinstance(each.value, Macro)}
    rewards = record.get("reward_settings", {})
    scored, in_training = (
        {key: str(each) for key, each in rewards.get(kind, {}).items()} for kind in ("scored", "training")
    )
    return Settings(decisive, values | decisive, macros, scored, in_training)


def differences(several: Sequence[Settings]) -> dict[str, list[str]]:
    """Return each run's value for each key that differs. A macro stands for the keys bound to it."""
    names = set()
    for key in differing_keys([each.decisive for each in several]):
        spellings = {each.macros.get(key, key) for each in several if key in each.values}
        names.add(spellings.pop() if len(spellings) == 1 else key)
    columns = {name: [each.values.get(name, UNUSED) for each in several] for name in sorted(names)}
    return {name: values for name, values in columns.items() if len(set(values)) > 1}
