"""The trainer, and its Python interface. It knows no particular algorithm or simulator: gin wires them in.

The functions here leave the caller's gin bindings, signal handlers and random generators as they were. They
import what they need when called, so that the command lines and the suites start without torch.
"""

import contextlib
import json
import signal
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.core.errors import Interrupted, RunError, UserError, require_linux

if TYPE_CHECKING:
    import gymnasium

    from framework.training.policy import Policy

__all__ = ["RunError", "UserError", "evaluate_policy", "load_policy", "make_environment", "train_policy"]

StrPath = str | PathLike[str]


def train_policy(
    conf: StrPath,
    root_dir: StrPath | None = None,
    bindings: Sequence[str] = (),
    *,
    failures_in: StrPath | None = None,
    dry_run: bool = False,
    allow_imports: bool | None = None,
) -> Path:
    """Train as `python -m framework.train` does, and return the run folder. A stopped run continues.

    Args:
        conf: a gin file. 'confs/x.gin' finds the packaged file when no such path exists.
        root_dir: the run folder (default: runs/<conf>-<settings hash>).
        bindings: lines that override the conf, such as 'Adam.lr = 1e-4'.
        failures_in: a scorecard's JSON. The run then trains on the scenarios that failed there.
        dry_run: only check the conf, and print its settings and memory plan.
        allow_imports: as in `evaluate_policy`, for a teacher or an initial policy.
    """
    require_linux()
    with _callers_state_kept(allow_imports):
        from framework.evaluation.failed_scenarios import binding_for_failures
        from framework.run.start import train_conf

        lines = _lines(bindings) + ([binding_for_failures(_path(failures_in))] if failures_in else [])
        return train_conf(_path(conf), None if root_dir is None else _path(root_dir), lines, dry_run)


def evaluate_policy(
    root_dir: StrPath,
    num_episodes: int = 20,
    seed: int = 0,
    bindings: Sequence[str] = (),
    *,
    policy: StrPath = "last",
    sample: bool = False,
    fast: bool = False,
    baselines: bool = False,
    grid: Sequence[str] = (),
    allow_imports: bool | None = None,
) -> dict[str, Any]:
    """Score a run's policy on test episodes, and return what `python -m framework.evaluate --json` prints.

    Args:
        seed: the number of the first test episode. The others follow it.
        bindings: lines that change the environment, such as 'suite_metadrive.load.traffic_density = 0.4'.
        policy: the 'last' one saved, the 'best' on validation episodes, or the path of a checkpoint.
        sample: draw actions as training does, not greedily.
        fast: score in our compiled simulator, and not in the original.
        baselines: also score random, constant and the simulator's own drivers.
        grid: lines such as 'suite_metadrive.load.map = [3, 6]'. Each combination is scored too.
        allow_imports: whether the run may import Python modules other than ours. By default it may import
            those that you have trained with.
    """
    require_linux()
    with _callers_state_kept(allow_imports):
        from framework.evaluation.request import Evaluation
        from framework.run.saved_run import score_run

        evaluation = Evaluation(
            _path(root_dir), num_episodes, seed, _lines(bindings), str(policy), sample, fast
        )
        scores = score_run(evaluation, baselines, _lines(grid))
        return json.loads(json.dumps(scores))  # intervals become lists


def make_environment(
    root_dir: StrPath,
    bindings: Sequence[str] = (),
    *,
    render_mode: str | None = None,
    allow_imports: bool | None = None,
) -> "gymnasium.Env":
    """Build the Gymnasium environment that a run is scored on. `reset(seed=k)` starts its test episode k.

    For a run of many agents it is a PettingZoo parallel environment.

    Args:
        bindings: lines that change the environment.
        render_mode: Gymnasium's, such as 'rgb_array'.
        allow_imports: as in `evaluate_policy`.
    """
    with _callers_state_kept(allow_imports):
        from framework.run.saved_run import make_scored_env

        return make_scored_env(_path(root_dir), _lines(bindings), render_mode)


def load_policy(
    root_dir: StrPath, policy: StrPath = "last", *, allow_imports: bool | None = None
) -> "Policy":
    """Load a run's policy onto the CPU, without a simulator. The arguments are as in `evaluate_policy`."""
    with _callers_state_kept(allow_imports):
        from framework.training.policy_file import read_policy

        return read_policy(_path(root_dir), str(policy))


@contextlib.contextmanager
def _callers_state_kept(allow_imports: bool | None) -> Iterator[None]:
    """Import within this block too, as a locked gin refuses to register configurables."""
    from framework.config.registry import isolated_gin
    from framework.core.console import guarded_screen
    from framework.core.imports import allowing_imports
    from framework.core.random_streams import random_streams_kept

    try:
        with isolated_gin(), random_streams_kept(), guarded_screen(), allowing_imports(allow_imports):
            yield
    except Interrupted as interruption:
        if interruption.signal_number == signal.SIGINT:  # what scripts and notebooks expect of Ctrl-C
            raise KeyboardInterrupt from None
        raise


def _path(path: StrPath) -> Path:
    return Path(path).expanduser()


def _lines(bindings: Sequence[str]) -> list[str]:
    return [bindings] if isinstance(bindings, str) else list(bindings)
