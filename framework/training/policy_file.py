"""The policy file. It stands alone: weights, statistics, spaces and the conf that rebuilds the networks."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from framework.config.conf import Conf, check_conf
from framework.config.registry import isolated_gin
from framework.config.syntax import parse
from framework.core import stored
from framework.core.errors import UserError
from framework.core.files import DamagedFileError
from framework.core.imports import named_by
from framework.core.random_streams import random_streams_kept
from framework.core.run_files import CHECKPOINT_FOLDER, METRICS_FILE, POLICY_FILES
from framework.core.spaces import Spaces, from_plain, to_plain
from framework.core.tensor_files import load_tensors, load_weights, save_tensors
from framework.data.chain import create_data_transformer
from framework.training import configurables  # noqa: F401
from framework.training.algorithm import Algorithm, Setup, build_algorithm
from framework.training.config import TrainerConfig
from framework.training.policy import Policy
from framework.training.warm_start import refusing_misfit, warm_start

_WHEN_WRITTEN = {
    "last": "A run writes one with each checkpoint: when it is stopped, and about every ten minutes.",
    "best": "A run keeps one if TrainerConfig.evaluate is True, from its first evaluation on.",
}
_IF_DAMAGED = {
    "last": "Repeat the training command, which writes it again from the last checkpoint.",
    "best": "Move it away, and use the last policy.",
}


def write_policy(
    root_dir: Path, policy: Policy, gin_text: str, validation_return: float | None = None
) -> None:
    """Save the run's best policy if a `validation_return` is given, and otherwise its last policy."""
    content = {
        "gin": gin_text,
        "observation_space": to_plain(policy.spaces.observation),
        "action_space": to_plain(policy.action_space),
        "image_layout": policy.spaces.image_layout,
        "state_dict": policy.algorithm.state_dict(),
        "env_steps": policy.env_steps,
        "validation_return": validation_return,
    }
    save_tensors(root_dir / POLICY_FILES["last" if validation_return is None else "best"], content)


def require_loadable(policy: Policy, conf: Conf) -> None:
    """Save and load an untrained policy, so that one which cannot be loaded does not cost its training."""
    with tempfile.TemporaryDirectory() as folder, random_streams_kept():
        write_policy(Path(folder), policy, conf.text())
        try:
            read_policy(folder, "last")
        except UserError as error:
            reason = error.message.replace(f"{folder}/", "")
            raise UserError(f"this run's policy could not be loaded again: {reason}") from None


def best_validation_return(root_dir: Path) -> float | None:
    path = root_dir / POLICY_FILES["best"]
    keys = {"validation_return": int | float}
    return load_tensors(path, _IF_DAMAGED["best"], keys)["validation_return"] if path.exists() else None


def has_policy_after(root_dir: Path, env_steps: int) -> bool:
    """Return whether the run has saved so many steps, going by the policy file, which a save writes last."""
    try:
        return load_tensors(root_dir / POLICY_FILES["last"], "", {"env_steps": int})["env_steps"] >= env_steps
    except DamagedFileError:  # or missing
        return False


def chosen_policy_file(root_dir: Path, which: str) -> Path:
    """Return the file of a run's 'last' or 'best' policy, or the file that `which` names."""
    if which in POLICY_FILES:
        if not (path := root_dir / POLICY_FILES[which]).is_file():
            raise UserError(f"there is no {which} policy in {root_dir}. {_why_missing(root_dir, which)}")
        return path
    for path in (root_dir / which, Path(which).expanduser()):
        if path.is_file():
            return path
    raise UserError(f"there is no policy '{which}'. Ask for 'last' or 'best', or give a checkpoint's path.")


def read_policy(root_dir: str | PathLike[str], which: str) -> Policy:
    """Load a run's `chosen_policy_file` onto the CPU. The caller's gin state is kept."""
    path = chosen_policy_file(Path(root_dir), which)
    if which in POLICY_FILES:
        return read_policy_file(path, _IF_DAMAGED[which])
    saved = load_tensors(path, remedy := "Give a checkpoint of this run, or a policy file.")
    if "gin" not in saved:
        if not (policy_file := _policy_file_beside(path)):
            raise UserError(
                f"{path} holds no networks, only their weights. Put it back into its run's "
                f"{CHECKPOINT_FOLDER} folder, where that run's {POLICY_FILES['last']} describes them."
            )
        saved = _as_policy(saved, path, policy_file, remedy)
    return _rebuild(saved, path, remedy, torch.device("cpu"))[0]


def read_policy_file(path: Path, remedy: str, device: torch.device | None = None) -> Policy:
    """Load a policy file, by default onto the CPU. `remedy` is what the user can do if it is damaged."""
    return _rebuild(load_tensors(path, remedy), path, remedy, device or torch.device("cpu"))[0]


def _policy_file_beside(checkpoint: Path) -> Path | None:
    """Return the policy file of the run that a checkpoint lies in. Another run's may build other networks."""
    folder = checkpoint.resolve().parent
    path = folder.parent / POLICY_FILES["last"]
    return path if folder.name == CHECKPOINT_FOLDER and path.is_file() else None


def _as_policy(checkpoint: dict[str, Any], path: Path, policy_file: Path, remedy: str) -> dict[str, Any]:
    """Return the content of a policy file with the weights of a checkpoint of the same run."""
    stored.require_keys(checkpoint, stored.CHECKPOINT, path, remedy)
    own = {"state_dict": checkpoint["state_dict"], "env_steps": checkpoint["run_state"]["env_steps"]}
    return load_tensors(policy_file, remedy, stored.POLICY) | own


def _rebuild(saved: Mapping[str, Any], path: Path, remedy: str, device: torch.device) -> tuple[Policy, Conf]:
    """Return the policy of a file's content, and the conf that built it."""
    stored.require_keys(saved, stored.POLICY, path, remedy)
    try:
        observation, action = from_plain(saved["observation_space"]), from_plain(saved["action_space"])
    except (LookupError, TypeError, ValueError):
        raise DamagedFileError(f"{path} is damaged: it does not describe its spaces. {remedy}") from None
    spaces = Spaces(observation, action, saved["image_layout"])
    with (
        isolated_gin(),
        named_by(path),
        (conf := check_conf(parse(saved["gin"], str(path)))).applied(),
        torch.random.fork_rng(devices=[]),
    ):
        config = TrainerConfig()
        transformer = create_data_transformer(config.data_transformer_ctor, spaces, device, device=None)
        algorithm = build_algorithm(Setup(config, spaces, transformer, device))
    load_weights(algorithm, saved["state_dict"], path)
    algorithm.env_steps = saved.get("env_steps", 0)
    return Policy(algorithm, spaces), conf


def start_from_policy(algorithm: Algorithm, source: str, conf: Conf | None = None) -> str:
    """Take the weights and statistics of a policy file, or of a run folder's last policy, and say which.

    Args:
        conf: the one that built the algorithm, so that a refusal can name the settings that differ.
    """
    setting = "TrainerConfig.initial_policy"
    path = find_policy_file(source, setting, "a run folder, a policy file or a conf")
    saved = load_tensors(path, remedy := f"Give {setting} another.")
    if "gin" not in saved:  # a checkpoint, whose networks its run's policy file describes
        if not (source_file := _policy_file_beside(path)):
            stored.require_keys(saved, {"state_dict": dict}, path, remedy)
            load_weights(algorithm, saved["state_dict"], path)
            return "all tensors of a checkpoint without its run, so nothing shows that it acts the same"
        saved = _as_policy(saved, path, source_file, remedy)
    # On one device, as two would round differently.
    policy, its_conf = _rebuild(saved, path, remedy, algorithm.device)
    with refusing_misfit(str(path), its_conf, conf or its_conf):
        return warm_start(algorithm, policy)


def find_policy_file(source: str, setting: str, choices: str) -> Path:
    """Return the policy file that a setting names, by its own path or by its run folder's."""
    path = Path(source).expanduser()
    path = path / POLICY_FILES["last"] if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"there is no {path}. Set {setting} to {choices}.", setting)
    return path


def _why_missing(root_dir: Path, which: str) -> str:
    if (root_dir / METRICS_FILE).exists() or (root_dir / POLICY_FILES["last"]).exists():
        return _WHEN_WRITTEN[which]
    around = [folder for folder in root_dir.parents if (folder / METRICS_FILE).exists()]
    inside = sorted(path.parent for path in root_dir.glob(f"*/{METRICS_FILE}"))
    nearby = around[:1] or inside[:3]
    return f"Give a run folder, such as {' or '.join(map(str, nearby))}." if nearby else "Give a run folder."
