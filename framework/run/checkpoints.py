"""Checkpoints: all that a run needs to go on, taken between iterations."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from framework.core import ranks, stored
from framework.core.errors import UserError
from framework.core.files import DamagedFileError
from framework.core.run_files import CHECKPOINT_FOLDER
from framework.core.tensor_files import load_tensors, load_weights, save_tensors
from framework.training.algorithm import Algorithm, require_finite
from framework.training.run_state import RunState

_NAME = re.compile(r"(milestone|recent)-(\d+)\.pt")
NUM_RECENT_KEPT = 2


def save_checkpoint(
    root_dir: Path, algorithm: Algorithm, state: RunState, rest: Mapping[str, Any], is_milestone: bool
) -> None:
    """Save a checkpoint, with the further keys in `rest`, and delete old ones that are not milestones."""
    require_finite(algorithm)
    content = {
        "run_state": asdict(state),
        "state_dict": algorithm.state_dict(),
        "training_state": algorithm.training_state(),
        "transformer_state": algorithm.transformer.training_state(),
        **rest,
    }
    name = f"{'milestone' if is_milestone else 'recent'}-{state.iteration:06d}.pt"
    # The leader writes last, so its file vouches for all the others.
    for is_my_turn in (not ranks.is_leader(), ranks.is_leader()):
        with ranks.failing_together():
            if is_my_turn:
                save_tensors(_own_folder(root_dir) / name, content)
    if ranks.is_leader():
        recent = [path for path in _checkpoints(root_dir) if path.name.startswith("recent")]
        for path in recent[:-NUM_RECENT_KEPT]:
            path.unlink()
        for part in (root_dir / CHECKPOINT_FOLDER).glob("rank-*/*.pt"):
            if not (root_dir / CHECKPOINT_FOLDER / part.name).exists():
                part.unlink()


def latest_iteration(root_dir: Path) -> int:
    """Return the iteration of the latest checkpoint, or 0 if there is none."""
    return max(_checkpoints(root_dir).values(), default=0)


def load_latest_checkpoint(
    root_dir: Path, algorithm: Algorithm, warn: Callable[[str], None]
) -> tuple[RunState, dict[str, Any]] | None:
    """Load the latest undamaged checkpoint into the algorithm.

    Return its run state and its remaining keys, or None if the run has no checkpoint.
    """
    damaged: list[Path] = []
    keys = stored.LEADERS_CHECKPOINT if ranks.is_leader() else stored.CHECKPOINT
    for path, iteration in reversed(_checkpoints(root_dir).items()):
        saved = {}
        with ranks.failing_together(), contextlib.suppress(DamagedFileError):
            saved = load_tensors(_own_folder(root_dir) / path.name, "", keys)
        if not all(ranks.gather(bool(saved) and saved["run_state"]["iteration"] == iteration)):
            damaged.append(path)
            continue
        load_weights(algorithm, saved.pop("state_dict"), path)
        algorithm.load_training_state(saved.pop("training_state"))
        algorithm.transformer.load_training_state(saved.pop("transformer_state"))
        if ranks.is_leader():
            for each in damaged:  # or it would count as the latest, and displace whole ones
                each.replace(each.with_suffix(".damaged"))
                warn(f"{each} is damaged, and now ends in .damaged. The run goes back to {path.name}.")
        return RunState(**saved.pop("run_state")), saved
    if damaged:
        raise UserError(
            f"{damaged[0]} is damaged, and no earlier checkpoint is whole. Start anew in another --root_dir; "
            f"TrainerConfig.initial_policy = {str(root_dir)!r} takes this run's weights along."
        )
    return None


def _own_folder(root_dir: Path) -> Path:
    """Return this rank's checkpoint folder. Each rank saves its own buffers, episodes and random streams."""
    return root_dir / CHECKPOINT_FOLDER / ("" if ranks.is_leader() else f"rank-{ranks.index()}")


def _checkpoints(root_dir: Path) -> dict[Path, int]:
    """Return each checkpoint's iteration by its path, oldest first."""
    paths = (root_dir / CHECKPOINT_FOLDER).glob("*.pt")
    numbered = [(int(match[2]), path) for path in paths if (match := _NAME.fullmatch(path.name))]
    return {path: iteration for iteration, path in sorted(numbered)}
