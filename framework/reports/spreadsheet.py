"""The report as CSV, with a row for each run."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from framework.reports.comparison import Comparison, Group
from framework.reports.runs import Run
from framework.reports.settings import UNUSED, differences

Cell = str | float | None

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


def format_csv(comparisons: Sequence[Comparison], damaged: Mapping[str, str]) -> str:
    members = [(each, group, run) for each in comparisons for group in each.groups for run in group.runs]
    rows = [_row(*member) for member in members]
    for key, values in differences([run.settings for *_, run in members]).items():
        for row, value in zip(rows, values, strict=True):
            row[f"conf/{key}"] = _setting(value)
    rows += [{"run": name, "status": "damaged", "problems": reason} for name, reason in damaged.items()]

    columns = list({column: None for row in rows for column in row})
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _row(comparison: Comparison, group: Group, run: Run) -> dict[str, Cell]:
    history = run.history
    return {
        "run": run.name,
        "status": run.status,
        "environment": comparison.environment,
        "setting": group.name,
        "seed": run.seed,
        "score": history.score,
        "scored_by": history.scored_by,
        "iteration": history.iteration,
        "last_iteration": run.last_iteration,
        "env_steps": history.env_steps,
        "wall_seconds": history.wall_seconds,
        "findings": " ".join(finding.code for finding in run.findings),
        "problems": " ".join(run.problems),
        **({"error": run.error} if run.status == "failed" else {}),
        **history.latest,
        **({"test_conditions": "; ".join(run.scorecard.changes)} if run.scorecard else {}),
        **{f"test_{key}": mean for key, mean in (run.scorecard.means if run.scorecard else {}).items()},
        **{f"time/{phase}_seconds": seconds for phase, seconds in history.phase_seconds.items()},
    }


def _setting(value: str) -> Cell:
    if _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return None if value == UNUSED else value


def _inert(cell: Cell) -> Cell:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet runs even if quoted."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
