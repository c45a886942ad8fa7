"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import jinja2

from framework.core.formatting import format_number
from framework.evaluation.conditions import CONDITION_COLUMNS, short_names
from framework.evaluation.ranking import Standing, verdict
from framework.reports import charts
from framework.reports.axes import Axis, axis_over
from framework.reports.comparison import Comparison
from framework.reports.history import VALIDATION_RETURN
from framework.reports.scorecards import format_score, label
from framework.reports.timing import OTHER, format_duration, timings


def format_page(title: str, comparisons: Sequence[Comparison], damaged: Mapping[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "all_keys": _all_keys,
        "count_of": _count_of,
        "duration": format_duration,
        "label": label,
        "number": format_number,
        "percent": "{:.1%}".format,
        "score": format_score,
        "whole": "{:,.0f}".format,
    }
    environment.globals |= {
        "CONDITION_COLUMNS": CONDITION_COLUMNS,
        "OTHER": OTHER,
        "VALIDATION_RETURN": VALIDATION_RETURN,
        "charts": charts,
        "score_axis": _score_axis,
        "short_names": short_names,
        "timings": timings,
        "verdict": verdict,
    }
    return environment.get_template("page.html").render(
        title=title,
        comparisons=comparisons,
        runs=[run for comparison in comparisons for run in comparison.runs],
        damaged=damaged,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
    )


def _all_keys(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    return list({key: None for mapping in mappings for key in mapping})


def _count_of(items: Sequence[object], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _score_axis(standings: Sequence[Standing]) -> Axis:
    scores = [score for standing in standings for score in standing.scores]
    return axis_over(min(scores), max(scores))
