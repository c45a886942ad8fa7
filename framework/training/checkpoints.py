"""Checkpoints: all that a run needs to go on, taken between iterations."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from framework.training.algorithm import Algorithm
from framework.training.files import load_tensors, load_weights, save_tensors

CHECKPOINT_FOLDER = "checkpoints"

_NAME = re.compile(r"(milestone|recent)-(\d+)\.pt")
_NUM_RECENT_KEPT = 2


@dataclass
class RunState:
    """How far a run has come."""

    episodes_started: list[int]  # by each environment; the count picks its next seed
    iteration: int = 0
    env_steps: int = 0
    wall_seconds: float = 0.0
    num_episodes: int = 0
    recent_episodes: list[dict] = field(default_factory=list)  # those that the averages cover


def save_checkpoint(root_dir: Path, algorithm: Algorithm, state: RunState, is_milestone: bool) -> None:
    """Milestones are kept for good, and of the others only the latest few."""
    algorithm.require_finite()
    folder = root_dir / CHECKPOINT_FOLDER
    folder.mkdir(exist_ok=True)
    content = {
        "run_state": asdict(state),
        "state_dict": algorithm.state_dict(),
        "training_state": algorithm.training_state(),
        "cpu_rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state() if algorithm.device.type == "cuda" else None,
    }
    save_tensors(folder / f"{'milestone' if is_milestone else 'recent'}-{state.iteration:06d}.pt", content)
    recent = [path for path in _checkpoints(root_dir) if path.name.startswith("recent")]
    for path in recent[:-_NUM_RECENT_KEPT]:
        path.unlink()


def latest_checkpoint(root_dir: Path) -> Path | None:
    return next(reversed(_checkpoints(root_dir)), None)


def latest_iteration(root_dir: Path) -> int:
    """That of the latest checkpoint, or 0."""
    return max(_checkpoints(root_dir).values(), default=0)


def load_checkpoint(path: Path, algorithm: Algorithm) -> RunState:
    saved = load_tensors(path, "Move it away, and the run goes on from the checkpoint before it.")
    load_weights(algorithm, saved["state_dict"], path)
    algorithm.load_training_state(saved["training_state"])
    torch.set_rng_state(saved["cpu_rng"])
    if saved["cuda_rng"] is not None and algorithm.device.type == "cuda":
        torch.cuda.set_rng_state(saved["cuda_rng"])
    return RunState(**saved["run_state"])


def _checkpoints(root_dir: Path) -> dict[Path, int]:
    """Each one's iteration, oldest first."""
    paths = (root_dir / CHECKPOINT_FOLDER).glob("*.pt")
    numbered = [(int(match[2]), path) for path in paths if (match := _NAME.fullmatch(path.name))]
    return {path: iteration for iteration, path in sorted(numbered)}
