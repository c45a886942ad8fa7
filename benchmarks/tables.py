"""Writes the tables of the README and the manual from benchmarks/results, so that they cannot disagree.

A page asks for one with a line such as `<!-- scores: conf other_conf -->`, and the table follows that line.
notes.json holds what no run folder does: labels, and the scores of seeds whose policies were not kept.
A folder's other_scores.json has those of baselines, and of its policy on other tasks.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS, PAGES = ROOT / "benchmarks/results", (ROOT / "README.md", ROOT / "docs/results.md")

Rows = Iterator[Sequence[object]]  # the first is the head
Scores = dict[str, Any]

_AGENTS_HEAD = "Agents", "Success", "95% interval", "Crash", "Off road", "Timeout"
_NO_GAP = "stuck behind a queue with no gap"


def summary(confs: Sequence[str]) -> Rows:
    yield "Conf", "Task", "Sees", "Minutes", "Return", "Success", "Crash", "Timeout", "Seeds"
    for conf in confs:
        notes, seeds = _notes(conf), _seeds(conf)
        rates = _rates(mean := _mean(seeds), "success", "crash", "timeout")
        if "safe" in conf:  # where a crash ends nothing, and is no outcome
            rates[1] = f"cost {mean['mean_cost']:.2f}"
        minutes, mean_return = f"{_minutes(conf):.0f}", _number(mean["mean_return"])
        yield f"`{conf}`", notes["task"], notes["sees"], minutes, mean_return, *rates, len(seeds)


def scores(confs: Sequence[str]) -> Rows:
    yield "Conf", "Seed", "Return", "Success", "Crash", "Off road", "Timeout", "m/s"
    for conf in confs:
        yield from _rows_of_seeds(f"`{conf}`", _seeds(conf))


def dense(confs: Sequence[str]) -> Rows:
    """Scores under each condition of a scorecard's grid too, with the share that no policy could finish."""
    yield "Conf", "Seed", "Return", "Success", "Crash", "Off road", "Timeout", "m/s", "No gap"
    for conf in confs:
        cards = {f"`{conf}`": (seeds := _seeds(conf))}
        for seed, card in seeds.items():
            for each in card.get("conditions", []):
                label = ", ".join(f"`{key.split('.')[-1]} = {it}`" for key, it in each["settings"].items())
                cards.setdefault(f"With {label}", {})[seed] = each
        for label, by_seed in cards.items():
            for each in by_seed.values():
                if "causes" in each:  # notes.json gives the rate itself
                    each["no_gap_rate"] = len(each["causes"][_NO_GAP]["seeds"]) / len(each["returns"])
            yield from _rows_of_seeds(label, by_seed, "no_gap")


def costs(confs: Sequence[str]) -> Rows:
    yield "Run", "Seed", "Success", "Cost", "m/s", "Cost in training", "Multiplier"
    for conf in confs:
        for place, (seed, each) in enumerate(_seeds(conf).items()):
            cells = *_rates(each, "success"), f"{each['mean_cost']:.2f}", f"{each['mean_speed']:.1f}"
            lines = _metrics(each["folder"])
            late = lines[len(lines) * 2 // 3 :]
            cost, multiplier = (
                fmean(it.get(key, 0) for it in late) for key in ("mean_cost", "constraint/multiplier")
            )
            yield f"`{conf}`" * (not place), seed, *cells, f"{cost:.3f}", f"{multiplier:.1f}"


def selfplay(confs: Sequence[str]) -> Rows:
    yield "Conf", "Driver", *_AGENTS_HEAD, "Arrivals a minute", "Published"
    for conf in confs:
        cards = {f"Seed {seed}": each for seed, each in _seeds(conf).items()}
        cards |= {name: each for name, each in _others(conf).items() if not name.startswith("among ")}
        for place, (name, each) in enumerate(cards.items()):
            cells = name, *_agents_cells(each), f"{each['mean_arrivals_per_minute']:.0f}"
            yield f"`{conf}`" * (not place), *cells, _notes(conf)["published"] * (not place)


def strangers(confs: Sequence[str]) -> Rows:
    yield "Conf", "Among", *_AGENTS_HEAD
    for conf in confs:
        yield f"`{conf}`", "Itself", *_agents_cells(_seeds(conf)["0"])
        for name, each in _others(conf).items():
            if name.startswith("among "):
                yield "", name.removeprefix("among "), *_agents_cells(each)


def sources(confs: Sequence[str]) -> Rows:
    yield "Source", "Driver", *_AGENTS_HEAD, "At fault", "Red light", "Metres from the person"
    for conf in confs:
        for source, card in ({"Held-out districts": _seeds(conf)["0"]} | _others(conf)).items():
            for place, (name, each) in enumerate(({"Policy": card} | card.get("baselines", {})).items()):
                metres = f"{each['mean_displacement']:.1f}" if "mean_displacement" in each else ""
                cells = *_agents_cells(each), *_rates(each, "at_fault", "red_light"), metres
                yield source * (not place), name, *cells


def runs(confs: Sequence[str]) -> Rows:
    yield "Conf", "Steps", "Minutes", "Threads", "Peak GB", "Test episodes", "Best baseline"
    for conf in confs:
        card, lines = _read(RESULTS / conf / "scorecard.json"), _metrics(RESULTS / conf)
        peak_gb = max(line.get("memory/total_gb", 0) for line in lines)
        baselines = {name: each["mean_return"] for name, each in card.get("baselines", {}).items()}
        best = [
            f"{name}: {_number(each)}" for name, each in baselines.items() if each == max(baselines.values())
        ]
        threads = _read(RESULTS / conf / "run.json")["num_threads"]
        sizes = f"{card['env_steps']:,}", f"{_minutes(conf):.1f}", threads, f"{peak_gb:.1f}"
        yield f"`{conf}`", *sizes, card["episodes"], "".join(best[:1])


def peer(cases: Sequence[str]) -> Rows:
    yield "Case", "Steps a second", "Stable-Baselines3's", "Peak GB", "Its", "Seconds to the target", "Its"
    for case in cases:
        own = [run for run in _read(RESULTS / "peer.json") if run["case"] == case]
        cells = []
        for key, style in (("steps_per_second", ",.0f"), ("peak_gb", ".2f"), ("seconds_to_target", ".1f")):
            for trainer in ("phasedrive", "Stable-Baselines3"):
                values = [run[key] for run in own if run["trainer"] == trainer]
                cells.append("" if None in values else format(median(values), style))
        yield f"`{case}`", *cells


def with_tables(page: str) -> str:
    def table(request: re.Match[str]) -> str:
        kinds = summary, scores, dense, costs, selfplay, strangers, sources, runs, peer
        kind = {each.__name__: each for each in kinds}[request[2]]
        head, *rows = ("| " + " | ".join(map(str, row)) + " |\n" for row in kind(request[3].split()))
        return "".join([request[1], "\n", head, "|---" * (head.count("|") - 1) + "|\n", *rows])

    return re.sub(r"(?m)^(<!-- (\w+): (.*) -->\n)(?:\n(?:\|.*\n)+)?", table, page)


def write_tables() -> None:
    for page in PAGES:
        page.write_text(with_tables(page.read_text("utf-8")), "utf-8")


def _seeds(conf: str) -> dict[str, Scores]:
    seeds = dict(_notes(conf).get("other_seeds", {}))
    for folder in (RESULTS / conf, *(RESULTS / conf).glob("seed_*")):
        seeds[str(_read(folder / "run.json")["random_seed"])] = _read(folder / "scorecard.json") | {
            "folder": folder
        }
    return dict(sorted(seeds.items()))


def _rows_of_seeds(label: str, seeds: dict[str, Scores], *more_rates: str) -> Rows:
    for place, (seed, each) in enumerate(seeds.items()):
        yield label * (not place), seed, *_cells(each), *_rates(each, *more_rates)
    if len(seeds) > 1:
        mean = _mean(seeds)
        yield "", "Mean", *(f"**{cell}**" for cell in (*_cells(mean), *_rates(mean, *more_rates)))


def _others(conf: str) -> dict[str, Scores]:
    return _read(RESULTS / conf / "other_scores.json")


def _agents_cells(each: Scores) -> list[str]:
    success, *failures = _rates(each, "success", "crash", "off_road", "timeout")
    interval = "{:.0%} to {:.0%}".format(*each["intervals"]["success_rate"])
    return [f"{each['agents']:,}", success, interval, *failures]


def _mean(seeds: dict[str, Scores]) -> Scores:
    shared = set.intersection(*map(set, seeds.values()))
    keys = [key for key in shared if key.startswith("mean_") or key.endswith("_rate")]
    return {key: fmean(each[key] for each in seeds.values()) for key in keys}


def _cells(each: Scores) -> list[str]:
    mean_return, interval = _number(each["mean_return"]), each.get("intervals", {}).get("mean_return")
    margin = f" ± {(interval[1] - interval[0]) / 2:.2g}" if interval else ""
    return [
        mean_return + margin,
        *_rates(each, "success", "crash", "off_road", "timeout"),
        f"{each['mean_speed']:.1f}",
    ]


def _rates(each: Scores, *outcomes: str) -> list[str]:
    return [f"{round(100 * each[f'{outcome}_rate'], 1):g}%" for outcome in outcomes]


def _number(value: float) -> str:
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}").replace("-", "−")


def _minutes(conf: str) -> float:
    return _notes(conf).get("minutes_with_stages") or _metrics(RESULTS / conf)[-1]["wall_seconds"] / 60


def _metrics(folder: Path) -> list[dict[str, float]]:
    return list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))


def _notes(conf: str) -> dict[str, Any]:
    return _read(RESULTS / "notes.json").get(conf, {})


def _read(path: Path) -> Any:
    return json.loads(path.read_text())


if __name__ == "__main__":
    write_tables()
