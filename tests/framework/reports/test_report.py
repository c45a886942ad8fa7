import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from framework.core.errors import UserError
from framework.evaluation.request import Evaluation
from framework.reports.axes import axis_over
from framework.reports.charts import band
from framework.reports.history import MAX_POINTS, read_history
from framework.reports.writing import write_report
from framework.run.saved_run import score_run
from tests.support import BRIEFLY, ROOT, metrics, run, train

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1<\\script>'
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1"]
NAMES = [MARKUP, *FORMULAS, 'it\'s "quoted", twice', "$x$", "_hidden", "{{ 7 * 7 }}", "&amp;", "größe 学習"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    offline = [f"--disable-{each}" for each in ("background-networking", "component-update", "sync", "quic")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def show(browser):
    """Writes a folder's report and opens it. No page may fetch anything, or make the browser complain."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(root_dir):
        page.goto(write_report(root_dir).as_uri())
        return page

    yield show
    assert (set(requests), complaints) == ({page.url}, [])
    page.close()


def write_run(
    folder, score=1.0, seed=0, env="Road-v0", key="eval_average_return", last=3, gin="", **learning
):
    """Three iterations of `last`, with a return that rises to `score`. `learning` has Loss's parameters."""
    folder.mkdir(parents=True)
    settings = {f"Loss.{name}": repr(value) for name, value in learning.items()}
    settings |= {"create_environment.env_name": repr(env), "create_environment.env_load_fn": "@suite.load"}
    bindings = "".join(f"{name} = {value}\n" for name, value in settings.items())
    (folder / "config.gin").write_text(f"import no_such_module\n{bindings}{gin}")
    settings |= {"TrainerConfig.random_seed": str(seed)} if seed else {}
    record = {"format_version": 1, "random_seed": seed, "last_iteration": last, "learning_settings": settings}
    (folder / "run.json").write_text(json.dumps(record))
    each = {"time/collect_seconds": 5, "time/policy_seconds": 4, "time/steps_per_second": 10}
    lines = [
        {"iteration": i, "env_steps": 100 * i, "wall_seconds": 10 * i, key: score - 3 + i, **each}
        for i in (1, 2, 3)
    ]
    write_lines(folder / "metrics.jsonl", lines)
    return folder


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def table(page, section, part="tbody"):
    rows = page.locator(f"{section} {part} tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))")


def ranked(page):
    return [row[1:5] for row in table(page, ".ranking")]


def read_csv(root_dir):
    """By run. Only what is a number to a spreadsheet is a float."""
    with (root_dir / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["run"]: row for row in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)}


def test_real_runs(tmp_path, show):
    common = *BRIEFLY, "TrainerConfig.evaluate = True", "TrainerConfig.num_eval_episodes = 2"
    operational = "TrainerConfig.summary_interval = 3", "TrainerConfig.num_threads = 1"
    train(tmp_path / "a", "ppo_cartpole", *common)
    train(tmp_path / "deep/er/b", "ppo_cartpole", *common, *operational, "TrainerConfig.random_seed = 1")
    train(tmp_path / "c", "ppo_cartpole", *common, "GAMMA = 0.99")  # the default of all that it is bound to
    scores = score_run(Evaluation(tmp_path / "c", 2, 0, [], "last", False))
    (tmp_path / "c/scorecard.json").write_text(json.dumps(scores))

    page = show(tmp_path)
    assert {row[0]: row[1] for row in ranked(page)} == {"GAMMA=0.98": "2", "GAMMA=0.99": "1"}
    assert table(page, ".settings", "thead") == [["Setting", "GAMMA"]]
    assert table(page, ".validation", "thead") == [["Setting", "Runs", "Return", "Episode length"]]
    ((_, episodes, mean_return, _),) = table(page, ".test")
    low, high = scores["intervals"]["mean_return"]
    assert (episodes, mean_return) == ("2", f"{scores['mean_return']:.2f}\n{low:.2f} to {high:.2f}")
    row = read_csv(tmp_path)["c"]
    assert row["score"] == metrics(tmp_path / "c")[-1]["eval_average_return"]
    assert (row["status"], row["conf/GAMMA"], row["test_mean_return"]) == (
        "finished",
        0.99,
        scores["mean_return"],
    )


def test_the_ranking_curves_and_time(tmp_path, show):
    for rate, scores in {0.1: [20, 20, 500], 0.2: [150, 160, 170]}.items():
        for seed, score in enumerate(scores):
            write_run(tmp_path / f"{rate}-{seed}", score, seed, rate=rate)
    page = show(tmp_path)
    assert ranked(page) == [
        ["rate=0.2", "3", "160.00", "150.00 to 170.00"],
        ["rate=0.1", "3", "100.00", "20.00 to 500.00"],
    ]
    assert "3 seeds are too few" in page.inner_text(".verdict")
    assert table(page, ".validation") == [["rate=0.2", "3", "160.00"], ["rate=0.1", "3", "180.00"]]
    assert "--json > RUN/scorecard.json" in page.inner_text(".test")
    assert table(page, ".time", "thead")[0][3:6] == ["collect", "policy", "other"]
    assert table(page, ".time")[0][1:6] == ["30.0 s", "10", "50.0%", "40.0%", "10.0%"]

    captions = ["Validation return against environment steps", "Validation return against seconds"]
    assert page.locator("figcaption").all_inner_texts() == captions
    chart = page.locator(".chart").first
    frame, drawn = chart.evaluate("svg => svg.getBoundingClientRect()"), chart.locator(".c1 .band")
    box = drawn.evaluate("path => path.getBoundingClientRect()")
    # From step 100 of 300 on, and from a return of 18 to one of 500.
    assert (box["x"] - frame["x"]) / frame["width"] == pytest.approx(1 / 3, abs=0.01)
    assert (box["top"], box["height"]) == pytest.approx((frame["top"], frame["height"] * 482 / 500), abs=2)


def test_names_and_values_stay_text(tmp_path, show):
    root_dir = tmp_path / "<b>runs&amp;"
    for index, name in enumerate(NAMES):
        folder = write_run(root_dir / name, -2.5, env=MARKUP, text=f"</title>{name}", bias=-index)
        finding = dict.fromkeys(("code", "seen", "cause", "remedy"), name) | {"iteration": 1}
        write_lines(folder / "health.jsonl", [finding])
    page = show(root_dir)
    assert sorted(page.locator(".runs .name").all_text_contents()) == sorted(NAMES)
    assert {repr(f"</title>{name}") for name in NAMES} < set(page.locator(".value").all_text_contents())
    assert set(page.locator(".chart title").all_text_contents()) == set(NAMES)
    assert (page.inner_text("h1"), page.title()) == (root_dir.name, f"{root_dir.name}: phasedrive report")
    assert page.locator("img, script").count() == 0

    rows = read_csv(root_dir)
    assert set(rows) == {f"'{name}" if name in FORMULAS else name for name in NAMES}
    assert (rows["'=1+1"]["score"], rows["'=1+1"]["conf/Loss.bias"]) == (-2.5, -1)
    texts = [cell for row in rows.values() for cell in row.values() if isinstance(cell, str)]
    assert not [text for text in texts if text.lstrip().startswith(tuple("=+-@"))]


def test_a_name_that_is_not_unicode(tmp_path):
    write_run(tmp_path / os.fsdecode(b"caf\xe9"))
    assert "caf\\udce9" in write_report(tmp_path).read_text()
    assert list(read_csv(tmp_path)) == ["caf\\udce9"]


def test_unfinished_runs_are_marked_and_not_ranked(tmp_path, show):
    write_run(tmp_path / "done", 5, rate=1)
    write_run(tmp_path / "other seed", 99, seed=1, last=10, rate=1)
    write_run(tmp_path / "pruned", 99, last=10, rate=2)
    page = show(tmp_path)
    assert ranked(page) == [["rate=1", "1", "5.00", "—"]]
    assert "Not ranked: 2 unfinished runs" in page.inner_text(".ranking")
    assert [row[2] for row in table(page, ".runs")] == ["3", "unfinished 3 of 10", "unfinished 3 of 10"]
    assert table(page, ".validation") == [["rate=1", "1", "5.00"], ["rate=2", "unfinished 1", "99.00"]]
    assert page.locator(".chart").first.locator(".unfinished").count() == 2
    assert [row["status"] for row in read_csv(tmp_path).values()] == ["finished", "unfinished", "unfinished"]


def test_environments_and_kinds_of_score_are_kept_apart(tmp_path, show):
    write_run(tmp_path / "a", 1, rate=1)
    write_run(tmp_path / "b", 2, rate=2, key="average_return")
    write_run(tmp_path / "c", 3, env="Track-v0")
    page = show(tmp_path)
    assert page.locator("h2 .name").all_inner_texts() == ["Road-v0", "Track-v0"]
    assert [row[:2] for row in table(page, ".ranking")] == [["1", "rate=1"], ["1", "rate=2"], ["1", "c"]]
    road, track = page.locator("article").all()
    assert "training return, as these runs have no validation episodes" in road.inner_text()
    assert "training return" not in track.inner_text().lower()
    assert set(track.locator(".chart title").all_text_contents()) == {"c"}


def test_a_repeated_seed_counts_once_and_a_longer_run_is_another_setting(tmp_path, show):
    for name, score, steps in [("a", 1, 1e3), ("again", 3, 1000), ("longer", 9, 2000)]:
        write_run(tmp_path / name, score, gin=f"TrainerConfig.num_env_steps = {steps}")
    assert [row[:3] for row in ranked(show(tmp_path))] == [
        ["num_env_steps=2000", "1", "9.00"],
        ["num_env_steps=1000", "1", "2.00"],
    ]


def test_folders_name_settings_that_differ_in_much_and_a_changed_task_is_noted(tmp_path, show):
    for name, density in {"calm": 0.1, "dense": 0.4}.items():
        for seed in (0, 1):
            folder = write_run(tmp_path / f"{name},seed={seed}", seed=seed, text=name * 20)
            record = json.loads((folder / "run.json").read_text())
            record["learning_settings"]["suite.load.density"] = str(density)
            (folder / "run.json").write_text(json.dumps(record))
    page = show(tmp_path)
    assert [row[0] for row in ranked(page)] == ["calm", "dense"]
    assert "The task itself differs, in suite.load.density." in page.inner_text(".caution")


def test_a_macro_is_shown_where_it_serves_other_keys_or_gives_their_defaults(tmp_path, show):
    write_run(tmp_path / "a", 2, gamma=0.9, gin="GAMMA = 0.9\nLoss.gamma = %GAMMA")
    write_run(tmp_path / "b", 1, gin="GAMMA = 0.99\nOtherLoss.gamma = %GAMMA")
    assert table(show(tmp_path), ".settings") == [["GAMMA=0.9", "0.9"], ["GAMMA=0.99", "0.99"]]


def test_findings_are_shown(tmp_path, show):
    write_run(tmp_path / "well")
    finding = {"code": "stuck", "seen": "No gain.", "cause": "Too hot.", "remedy": "Cool it.", "iteration": 2}
    write_lines(write_run(tmp_path / "ill", seed=1) / "health.jsonl", [finding])
    page = show(tmp_path)
    assert page.inner_text(".health summary") == "stuck in 1 of 2 runs"
    assert table(page, ".health") == [["ill\niteration 2", "No gain.\nLikely cause: Too hot.\nTry: Cool it."]]
    assert read_csv(tmp_path)["ill"]["findings"] == "stuck"


def test_files_that_are_being_written(tmp_path, show):
    with (write_run(tmp_path / "half", 7) / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 4, "env_steps": 400, "wall_seconds": 40, "eval_average_return": null}\n')
        file.write('{"iteration": 5, "env_st')
    (write_run(tmp_path / "empty", seed=1) / "metrics.jsonl").write_text("")
    for name in ("config.gin", "metrics.jsonl"):
        (write_run(tmp_path / f"no {name}", env=name) / name).unlink()
    (tmp_path / "bare").mkdir()
    write_lines(tmp_path / "bare/metrics.jsonl", metrics(tmp_path / "no config.gin")[:1])
    page = show(tmp_path)
    assert page.locator(".damaged").count() == 0 and page.locator(".dot").count() == 2
    assert {name: (row["status"], row["score"]) for name, row in read_csv(tmp_path).items()} == {
        "half": ("finished", 7),
        "empty": ("unfinished", ""),
        "no config.gin": ("finished", 1),
        "no metrics.jsonl": ("unfinished", ""),
        "bare": ("finished", -1),
    }


@pytest.mark.parametrize(
    ("file", "content", "status"),
    [
        ("metrics.jsonl", "{oops\n", "damaged"),
        ("metrics.jsonl", "[1]\n", "damaged"),
        ("metrics.jsonl", '{"step": 1}\n', "damaged"),
        ("metrics.jsonl", '{"iteration": 1, "env_steps": "many", "wall_seconds": 1}\n', "damaged"),
        ("run.json", "", "damaged"),
        ("run.json", '{"learning_settings": 3}', "damaged"),
        ("config.gin", "Loss.rate = (", "damaged"),
        ("health.jsonl", "{}\n", "finished"),
        ("scorecard.json", "", "finished"),  # as while the shell waits for evaluate's output
    ],
)
def test_a_damaged_file_is_named_and_stops_nothing(tmp_path, file, content, status):
    write_run(tmp_path / "good")
    damaged = write_run(tmp_path / "bad", seed=1) / file
    damaged.write_text(content)
    assert str(damaged) in write_report(tmp_path).read_text()
    rows = read_csv(tmp_path)
    assert (rows["good"]["score"], rows["bad"]["status"]) == (1, status)
    assert str(damaged) in rows["bad"]["problems"]


def test_a_blank_line_and_nan_are_no_damage(tmp_path):
    with (write_run(tmp_path / "run", 7) / "metrics.jsonl").open("a") as file:
        file.write('\n{"iteration": 4, "env_steps": 400, "wall_seconds": 40, "eval_average_return": NaN}\n')
    history = read_history(tmp_path / "run")
    assert (history.iteration, history.score) == (4, 7)


def test_a_folder_with_only_a_damaged_run(tmp_path, show):
    (tmp_path / "run.json").write_text("{")
    assert [row[0] for row in table(show(tmp_path), ".damaged")] == [tmp_path.name]


def test_linked_runs_count_once(tmp_path):
    (root_dir := tmp_path / "chosen").mkdir()
    write_run(tmp_path / "elsewhere")
    for name, target in {"a": tmp_path / "elsewhere", "b": tmp_path / "elsewhere", "loop": root_dir}.items():
        (root_dir / name).symlink_to(target)
    write_report(root_dir)
    assert list(read_csv(root_dir)) == ["a"]


def test_the_command_writes_two_files_and_imports_no_torch(tmp_path):
    folder = write_run(tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    line = [sys.executable, "-X", "importtime", "-m", "framework.report", "--root_dir", folder]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout == f"{folder / 'report.html'}\n"
    assert "jinja2" in result.stderr and "torch" not in result.stderr
    assert {path.name for path in set(folder.iterdir()) - set(before)} == {"report.html", "report.csv"}
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    ("name", "cause"), [("", "there is no metrics.jsonl"), ("missing", "is not a folder")]
)
def test_a_folder_without_runs_is_refused(tmp_path, name, cause):
    result = run("report", "--root_dir", tmp_path / name)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr and "Give --root_dir" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_folder_named_like_the_page_is_left_alone(tmp_path):
    write_run(tmp_path / "report.html")
    with pytest.raises(UserError, match="Rename it"):
        write_report(tmp_path)


def test_a_long_curve_is_averaged_but_its_score_is_the_last_value(tmp_path):
    steps = range(1, 10 * MAX_POINTS + 1)
    lines = [{"iteration": i, "env_steps": i, "wall_seconds": i, "average_return": i % 2} for i in steps]
    write_lines(tmp_path / "metrics.jsonl", lines)
    history = read_history(tmp_path)
    assert (history.score, history.curves["average_return"]["value"].tolist()) == (0, [0.5] * MAX_POINTS)


@pytest.mark.parametrize(
    ("is_finished", "expected"),
    [
        (True, [[2, 3, 4], [2, 4, 4], [6, 12, 17], [10, 20, 30]]),
        (False, [[1, 2, 3, 4], [0, 2, 4, 30], [0, 6, 12, 30], [0, 10, 20, 30]]),
    ],
)
def test_a_band_over_seeds_that_report_at_other_times(is_finished, expected):
    curves = [{"x": np.array(x), "value": np.array(y)} for x, y in [([1, 3], [0, 4]), ([2, 4], [10, 30])]]
    assert band(curves, "x", is_finished).tolist() == expected


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 9.2e6, "0 2M 4M 6M 8M 10M"),
        (-0.25, 0.3, "-0.3 -0.2 -0.1 0 0.1 0.2 0.3"),
        (500, 500, "440 460 480 500 520 540 560"),
        (0, 0, "0 0.2 0.4 0.6 0.8 1"),
    ],
)
def test_axis_labels(low, high, labels):
    assert axis_over(low, high).labels == labels.split()


def test_the_gallery_shows_failures_by_cause_with_the_command_that_replays_each(tmp_path, show):
    folder = write_run(tmp_path / "my run")
    sketch = {"own_bodies": [[[2, 1], [-2, 1], [-2, -1], [2, -1]]], "bodies": [[[12, 6], [8, 6], [8, 4]]]}
    scores = {
        "policy": "last",
        "actions": "greedy",
        "env_steps": 1,
        "episodes": 9,
        "intervals": {},
        "units": {},
    }
    scores["play_flags"] = ["--gin_param", "a.b = 1"]
    scores["causes"] = {
        "hit": {"seeds": [3, 5], "sketches": [sketch]},
        MARKUP: {"seeds": [4], "sketches": [{}]},
    }
    (folder / "scorecard.json").write_text(json.dumps(scores))

    gallery = show(tmp_path).locator(".gallery")
    assert gallery.locator("h4").all_inner_texts() == ["hit 2 of 9 episodes", f"{MARKUP} 1 of 9 episodes"]
    assert gallery.locator("code").first.inner_text() == (
        f"python -m framework.play --root_dir '{folder}' --seed 3 "
        "--gin_param 'a.b = 1' --record_file failure_3.mp4"
    )
    own, other = (gallery.locator(each).bounding_box() for each in (".own_bodies", ".bodies"))
    metre = own["width"] / 2
    assert [(own[it] - other[it]) / metre for it in "xy"] == pytest.approx([5, 10], 0.01)  # left, and ahead
    assert gallery.locator("svg").count() == 1
