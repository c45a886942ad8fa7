"""Runs the checks after each iteration, and keeps their findings in health.jsonl."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from framework.collect.episode import Episode
from framework.data.rollout import Rollout
from framework.errors import UserError
from framework.monitor.health.finding import Finding, Metrics
from framework.monitor.health.vitals import Vitals
from framework.monitor.metrics_file import HEALTH_FILE, append_line, read_lines, read_metrics
from framework.training.experiment import Experiment
from framework.training.files import write_atomically


class Health:
    def __init__(self, root_dir: Path, experiment: Experiment, iteration: int) -> None:
        """Go on from `iteration`, to which the metrics have been cut."""
        self._path, self._settings = root_dir / HEALTH_FILE, experiment.health_checks
        kept = [line for line in read_lines(self._path) if line["iteration"] <= iteration]
        write_atomically(self._path, "".join(f"{json.dumps(line)}\n" for line in kept).encode())
        self.codes = [line["code"] for line in kept]

        algorithm, environments = experiment.algorithm, experiment.environments
        self._vitals = Vitals(algorithm, environments.spaces, experiment.steps_per_iteration)
        self._checks = self._settings.built_in(algorithm, environments)
        for line in read_metrics(root_dir) if self._settings.enabled else ():
            metrics = {name: float("nan") if value is None else value for name, value in line.items()}
            for check in self._checks:
                check(metrics)

    def examine(
        self, metrics: Metrics, rollout: Rollout, episodes: Sequence[Episode]
    ) -> tuple[dict[str, float], list[Finding]]:
        """The iteration's vitals, and what the checks find in them."""
        if not self._settings.enabled:
            return {}, []
        vitals = self._vitals.read(rollout, episodes, metrics)
        metrics = {**metrics, **vitals}
        found = [check(metrics) for check in self._checks]
        for check in self._settings.extra_checks:
            found.append(check(metrics, rollout))
            if not isinstance(found[-1], Finding | None):
                raise UserError(
                    f"a health check returned {found[-1]!r}. Return a Finding, or None.",
                    "HealthChecks.extra_checks",
                )
        return vitals, [each for each in found if each and each.code not in self._settings.ignore]

    def record(self, finding: Finding, iteration: int, env_steps: int) -> bool:
        """Whether the finding was new."""
        if finding.code in self.codes:
            return False
        self.codes.append(finding.code)
        append_line(self._path, {**asdict(finding), "iteration": iteration, "env_steps": env_steps})
        return True
