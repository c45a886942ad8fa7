"""Formats an evaluation's scores as a text scorecard."""

from framework.core.formatting import format_number, format_table
from framework.core.run_files import ORIGINAL_SIMULATOR
from framework.evaluation.conditions import CONDITION_COLUMNS, short_names
from framework.evaluation.play_command import play_command
from framework.evaluation.request import Evaluation
from framework.evaluation.scoring import Scores

_NUM_SEEDS = 5  # that are named for each cause
_BASELINE_COLUMNS = (
    *("success_rate", "crash_rate", "at_fault_rate", "off_road_rate", "red_light_rate", "mean_cost"),
    *("mean_speed", "mean_route_completion", "mean_displacement", "mean_arrivals_per_minute"),
)


def format_scorecard(scores: Scores, evaluation: Evaluation) -> str:
    first, count = scores["seed"], scores["episodes"]
    episodes = f"{count:,} test episodes (seeds {first} to {first + count - 1})"
    steps = f" after {scores['env_steps']:,} steps" if scores["env_steps"] else ""
    title = (
        f"{scores['environment']}: the {scores['policy']} policy{steps}, {scores['actions']} actions, "
        f"{episodes if count > 1 else f'the test episode with seed {first}'}"
    )
    notes = [f"  with {each}" for each in evaluation.gin_params]
    if scores["simulator"] != ORIGINAL_SIMULATOR:
        notes.append(
            f"  in {scores['simulator']}" + ", and not in the original simulator" * evaluation.is_fast
        )
    if "agents" in scores:
        notes.append(
            f"  Means and rates count its {scores['agents']:,} agents. Intervals are over the episodes."
        )
    parts = ["\n".join([title, *notes]), _scores(scores)]
    if "baselines" in scores:
        parts.append(_baselines(scores))
    if "causes" in scores:
        parts.append(_causes(scores))
    if any(each["failures"] for each in scores.get("places", {}).values()):
        parts.append(_places(scores))
    if "conditions" in scores:
        parts.append(_conditions(scores))
    command = play_command(
        evaluation.root_dir, scores["worst"][0]["seed"], evaluation.play_flags, "worst.mp4"
    )
    return "\n\n".join([*parts, _worst(scores), f"Watch the worst: {command}"])


def _scores(scores: Scores) -> str:
    rows = [["", "mean", "95% interval"]]
    for name, interval in scores["intervals"].items():
        ends = " to ".join(_number(scores, name, end) for end in interval) if interval else "-"
        rows.append([_label(scores, name), _number(scores, name, scores[name]), ends])
    return format_table(rows)


def _baselines(scores: Scores) -> str:
    columns = [name for name in _BASELINE_COLUMNS if name in scores]
    rows = [["same episodes", "return", "policy's lead", *(_label(scores, name) for name in columns)]]
    for name, each in {"the policy": scores, **scores["baselines"]}.items():
        others = (_number(scores, column, each[column]) if column in each else "-" for column in columns)
        rows.append([name, _with_margin(each, "mean_return"), _with_margin(each, "policy_lead"), *others])
    return format_table(rows)


def _causes(scores: Scores) -> str:
    rows = [["cause of failure", "episodes", "of all", "seeds"]]
    for cause, group in scores["causes"].items():
        seeds = group["seeds"]
        first = ", ".join(map(str, seeds[:_NUM_SEEDS])) + ", …" * (len(seeds) > _NUM_SEEDS)
        rows.append([cause, f"{len(seeds):,}", f"{len(seeds) / scores['episodes']:.1%}", first])
    return format_table(rows)


def _places(scores: Scores) -> str:
    rows = [["kind of road", "episodes there", "failed there", "95% interval", "how"]]
    for place, each in scores["places"].items():
        how = ", ".join(f"{count} {outcome}" for outcome, count in each["failures"].items())
        interval = "{:.1%} to {:.1%}".format(*each["interval"])
        rows.append([place, f"{each['episodes']:,}", f"{each['failure_rate']:.1%}", interval, how])
    return format_table(rows)


def _conditions(scores: Scores) -> str:
    cells = scores["conditions"]
    columns = [name for name in CONDITION_COLUMNS if all(name in cell for cell in cells)]
    rows = [[*short_names(cells[0]["settings"]), *(_label(scores, name) for name in columns)]]
    for cell in cells:
        rows.append([*cell["settings"].values(), *(_with_interval(cell, name) for name in columns)])
    return format_table(rows)


def _with_interval(scores: Scores, name: str) -> str:
    ends = " to ".join(_number(scores, name, end) for end in scores["intervals"][name] or ())
    return _number(scores, name, scores[name]) + (f" ({ends})" if ends else "")


def _worst(scores: Scores) -> str:
    has_outcomes = any(each["outcome"] for each in scores["worst"])
    rows = [["worst episodes", "return", "length", "outcome" if has_outcomes else ""]]
    for each in scores["worst"]:
        rows.append(
            [f"seed {each['seed']}", format_number(each["return"]), f"{each['length']:,}", each["outcome"]]
        )
    return format_table(rows)


def _label(scores: Scores, name: str) -> str:
    label = name.removeprefix("mean_") if name.startswith("mean_") else name.removesuffix("_rate")
    unit = scores["units"].get(name, "%")
    return label.replace("_", " ") + ("" if unit == "%" else f" ({unit})")


def _number(scores: Scores, name: str, value: float) -> str:
    is_rate = not name.startswith("mean_")
    return f"{value:.1%}" if is_rate or scores["units"].get(name) == "%" else format_number(value)


def _with_margin(scores: Scores, name: str) -> str:
    if name not in scores:
        return ""
    interval = scores["intervals"][name]
    return format_number(scores[name]) + (
        f" ± {format_number(interval[1] - scores[name])}" if interval else ""
    )
