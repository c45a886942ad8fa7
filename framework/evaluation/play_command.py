"""The command that replays an episode. A report shows it too, and must not import torch."""

import shlex
from collections.abc import Sequence
from pathlib import Path


def play_command(root_dir: Path, seed: int, flags: Sequence[str], record_file: str) -> str:
    words = "--root_dir", str(root_dir), "--seed", str(seed), *flags, "--record_file", record_file
    return f"python -m framework.play {shlex.join(words)}"
