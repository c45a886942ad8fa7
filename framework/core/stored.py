"""What each stored file must hold, and the one check that it does. docs/run-folder.md describes them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.core.files import DamagedFileError
from framework.core.migrations import migrate_file
from framework.core.run_files import RUN_FILE

Keys = Mapping[str, Any]  # the type of each, or the keys of a dict within

RUN_RECORD: Keys = {"learning_settings": dict}
POLICY: Keys = {
    "gin": str,
    "observation_space": dict,
    "action_space": dict,
    "image_layout": str | None,
    "state_dict": dict,
}
CHECKPOINT: Keys = {
    "run_state": {
        **dict.fromkeys(["iteration", "env_steps", "num_episodes"], int),
        **dict.fromkeys(["episodes_started", "recent_episodes"], list),
        "wall_seconds": float,
    },
    **dict.fromkeys(["state_dict", "training_state"], dict),
    **dict.fromkeys(["transformer_state", "in_flight"], object),
    **dict.fromkeys(["cpu_rng", "cuda_rng", "python_rng", "numpy_rng"], object),
}
# That of a run with one rank, or of the first rank.
LEADERS_CHECKPOINT: Keys = {
    **CHECKPOINT,
    "monitor": {"diagnostics": dict, "unsummarized": dict, "next_picture": object, "event_file_bytes": dict},
}
METRICS_LINE: Keys = {"iteration": int}
HEALTH_LINE: Keys = {"iteration": int, "code": str}


def require_keys(content: Any, keys: Keys, where: object, remedy: str) -> dict[str, Any]:
    """Return the content of a file or of a line. Raise `DamagedFileError` unless it has the keys."""
    for key, kind in keys.items():
        if isinstance(content, dict) and key in content and isinstance(kind, Mapping):
            require_keys(content[key], kind, where, remedy)
        elif not (isinstance(content, dict) and key in content and isinstance(content[key], kind)):
            raise DamagedFileError(
                f"{where} is damaged, or is another kind of file: it has no valid '{key}'. {remedy}"
            )
    return content


def read_run_record(root_dir: Path, remedy: str = "") -> dict[str, Any]:
    """Return a run's run.json. A missing one counts as damaged."""
    path = root_dir / RUN_FILE
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        record = None
    return require_keys(migrate_file(record, path, remedy), RUN_RECORD, path, remedy)


def run_record_if_whole(root_dir: Path) -> dict[str, Any]:
    """Return a run's run.json, or {}. Training in the folder is what reports a damaged one."""
    try:
        return read_run_record(root_dir)
    except DamagedFileError:
        return {}
