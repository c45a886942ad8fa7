"""Runs the checks after each iteration, and keeps their findings in health.jsonl."""

import json
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from framework.collect.episode import Episode
from framework.core.files import write_atomically
from framework.core.run_files import HEALTH_FILE
from framework.core.stored import HEALTH_LINE
from framework.data.rollout import Rollout
from framework.monitor.health.diagnostics import Diagnostics
from framework.monitor.health.finding import Finding, Metrics
from framework.monitor.metrics_file import append_line, read_iterations, read_lines
from framework.monitor.monitored_run import MonitoredRun


class Health:
    def __init__(
        self, root_dir: Path, experiment: MonitoredRun, iteration: int, start_up_bytes: float
    ) -> None:
        """Restore the checks' state from metrics.jsonl, which must already be cut back to `iteration`."""
        self._path, self._settings = root_dir / HEALTH_FILE, experiment.health_checks
        kept = [line for line in read_lines(self._path, HEALTH_LINE) if line["iteration"] <= iteration]
        write_atomically(self._path, "".join(f"{json.dumps(line)}\n" for line in kept).encode())
        self.codes = [line["code"] for line in kept]

        algorithm, environments = experiment.algorithm, experiment.environments
        self.diagnostics = Diagnostics(algorithm, environments.spaces, experiment.rollout_size)
        self._checks = self._settings.built_in(algorithm, environments, start_up_bytes)
        self._extra_checks = list(self._settings.extra_checks)
        for line in read_iterations(root_dir) if self._settings.enabled else ():
            metrics = {name: float("nan") if value is None else value for name, value in line.items()}
            for check in self._checks:
                check(metrics)

    def examine(
        self, metrics: Metrics, rollout: Rollout, episodes: Sequence[Episode], warn: Callable[[str], None]
    ) -> tuple[dict[str, float], list[Finding]]:
        """Return the iteration's diagnostics, and what the checks find in them."""
        if not self._settings.enabled:
            return {}, []
        diagnostics = self.diagnostics.read(rollout, episodes, metrics)
        metrics = {**metrics, **diagnostics}
        found = [check(metrics) for check in self._checks]
        for extra_check in list(self._extra_checks):
            try:
                found.append(_require_finding(extra_check(metrics, rollout)))
            except Exception:  # a slip in a check must not cost days of training
                self._extra_checks.remove(extra_check)
                trace = traceback.format_exc().rstrip()
                warn(f"one of HealthChecks.extra_checks failed, and the run goes on without it:\n{trace}")
        return diagnostics, [each for each in found if each and each.code not in self._settings.ignore]

    def record(self, finding: Finding, iteration: int, env_steps: int) -> bool:
        """Append a finding to health.jsonl if its code is new, and return whether it was."""
        if finding.code in self.codes:
            return False
        self.codes.append(finding.code)
        append_line(self._path, {**asdict(finding), "iteration": iteration, "env_steps": env_steps})
        return True


def _require_finding(result: object) -> Finding | None:
    if not isinstance(result, Finding | None):
        raise TypeError(f"a health check returned {result!r}. Return a Finding, or None.")
    return result
