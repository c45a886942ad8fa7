"""The ranking of a sweep's settings, and the winner's conf."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from framework.core.files import write_atomically
from framework.core.formatting import format_number, format_table
from framework.evaluation.ranking import Standing, rank, verdict
from framework.sweeps.trials import Checker, Setting, why_incomparable

WINNER_FILE = "best.gin"


def conclude(root_dir: Path, settings: Sequence[Setting], checker: Checker) -> str:
    """Write the winner's conf, and return the ranking as text. A setting with a failed seed is unranked."""
    scores, unranked = {}, []
    for setting in settings:
        trials, last = checker.trials(setting), setting.last_iteration
        known = [it for each in trials if (it := each.score(last)) is not None]
        if len(known) == len(trials):
            scores[setting.label] = known
        else:
            unranked.append(
                f"Not ranked: {setting.label}, with a score for {len(known)} of {len(trials)} seeds"
            )
    if not scores:
        return "\n".join(unranked)

    curves = f"Curves:            python -m framework.report --root_dir {shlex.quote(str(root_dir))}"
    ranked = [each for each in settings if each.label in scores]
    if reason := why_incomparable(ranked, checker.measure):
        by_task: dict[frozenset, dict[str, list[float]]] = defaultdict(dict)
        for setting in ranked:
            by_task[frozenset(setting.task.items())][setting.label] = scores[setting.label]
        tables = [
            _table(rank(each, checker.measure.lower_is_better), checker.measure.label)
            for each in by_task.values()
        ]
        (root_dir / WINNER_FILE).unlink(missing_ok=True)
        return "\n\n".join([*tables, "\n".join([f"There is no winner: {reason}", *unranked]), curves])

    standings = rank(scores, checker.measure.lower_is_better)
    ranking = f"{_table(standings, checker.measure.label)}\n\n{verdict(standings)}"
    winner = next(setting for setting in settings if setting.label == standings[0].name)
    header = "".join(f"# {line}".rstrip() + "\n" for line in ranking.splitlines())
    write_atomically(root_dir / WINNER_FILE, f"{header}\n{winner.conf.text()}".encode())
    best_folder = shlex.quote(str(checker.trials(winner)[0].folder))
    return "\n".join(
        [
            ranking,
            *unranked,
            "",
            f"The winner's conf: {root_dir / WINNER_FILE}",
            f"Its test score:    python -m framework.evaluate --root_dir {best_folder}",
            curves,
        ]
    )


def _table(standings: Sequence[Standing], label: str) -> str:
    rows = [[label, "interquartile mean", "95% interval", "by seed"]]
    for each in standings:
        interval = " to ".join(map(format_number, each.interval)) if each.interval else "-"
        rows.append(
            [each.name, format_number(each.mean), interval, ", ".join(map(format_number, each.scores))]
        )
    return format_table(rows)
