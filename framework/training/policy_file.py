"""The policy file. It stands alone: weights, statistics, spaces and the conf that rebuilds the networks."""

from os import PathLike
from pathlib import Path

import torch

from framework import configurables  # noqa: F401
from framework.config.conf import check_conf
from framework.config.syntax import parse
from framework.data.chain import create_data_transformer
from framework.errors import UserError
from framework.spaces import Spaces, from_plain, to_plain
from framework.training.algorithm import Algorithm, Setup, build_algorithm
from framework.training.config import TrainerConfig
from framework.training.files import load_tensors, load_weights, save_tensors
from framework.training.policy import Policy

POLICY_FILE = "policy.pt"


def write_policy(root_dir: Path, algorithm: Algorithm, spaces: Spaces, gin_text: str) -> None:
    content = {
        "gin": gin_text,
        "observation_space": to_plain(spaces.observation),
        "action_space": to_plain(spaces.action),
        "image_layout": spaces.image_layout,
        "state_dict": algorithm.state_dict(),
    }
    save_tensors(root_dir / POLICY_FILE, content)


def read_policy(root_dir: str | PathLike[str]) -> Policy:
    """Replaces gin's bindings: `framework.load_policy` shields the caller from that."""
    path = Path(root_dir) / POLICY_FILE
    if not path.is_file():
        raise UserError(f"there is no {path}. Give the folder of a run that has saved its first checkpoint.")
    saved = load_tensors(path, "Repeat the training command, which writes it again from the last checkpoint.")
    spaces = Spaces(
        from_plain(saved["observation_space"]), from_plain(saved["action_space"]), saved["image_layout"]
    )
    with check_conf(parse(saved["gin"], str(path))).applied(), torch.random.fork_rng(devices=[]):
        config, cpu = TrainerConfig(), torch.device("cpu")
        transformer = create_data_transformer(config.data_transformer_ctor, spaces, cpu, device="cpu")
        algorithm = build_algorithm(Setup(config, spaces, transformer, cpu))
    load_weights(algorithm, saved["state_dict"], path)
    return Policy(algorithm, spaces)
