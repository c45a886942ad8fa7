"""The examples in the docs, run as a reader would."""

import re
import sqlite3

import pytest

from benchmarks import tables
from framework.sweeps.sweep import sweep
from tests.support import ROOT, examples_on, load, metrics, needs_metadrive, run

EXAMPLES = examples_on(ROOT / "docs/extending.md")


def run_example(folder, name, *gin_params):
    for file in (f"{name}.py", f"{name}.gin"):
        (folder / file).write_text(EXAMPLES[file])
    return run("train", "--conf", f"{name}.gin", "--root_dir", "run", gin_params=gin_params, cwd=folder)


def train_example(folder, name, *gin_params):
    result = run_example(folder, name, *gin_params)
    assert (result.returncode, result.stderr) == (0, "")
    return metrics(folder / "run")[-1]


def test_the_environment_is_learnt(tmp_path):
    last = train_example(tmp_path, "corridor", "TrainerConfig.num_iterations = 8")
    assert last["success_rate"] == 1 and last["average_episode_length"] < 7


def test_the_batched_simulator_is_learnt_across_a_resume_and_scored_on_the_environment(tmp_path):
    (tmp_path / "corridor.py").write_text(EXAMPLES["corridor.py"])
    train_example(tmp_path, "corridors", "TrainerConfig.num_iterations = 2")
    last = train_example(
        tmp_path, "corridors", "TrainerConfig.num_iterations = 8", "TrainerConfig.evaluate = True"
    )
    assert last["success_rate"] == 1 and last["eval_average_episode_length"] == 5
    assert "in a batched simulator" in (tmp_path / "run/train.log").read_text()


@pytest.mark.parametrize(("name", "iterations"), [("wide", 15), ("dual_clip", 15), ("reinforce", 40)])
def test_the_encoder_the_loss_and_the_algorithm_learn_cartpole(tmp_path, name, iterations):
    assert (
        train_example(tmp_path, name, f"TrainerConfig.num_iterations = {iterations}")["average_return"] > 60
    )


@needs_metadrive
def test_the_reward_term_reaches_the_workers(tmp_path):
    brief = "TrainerConfig.num_iterations = 1", "create_environment.num_parallel_environments = 1"
    everything_is_too_fast = "suite_metadrive.load.horizon = 10", "speeding_cost.limit_m_per_s = -1000"
    last = train_example(tmp_path, "speeding", *brief, *everything_is_too_fast)
    assert last["average_return"] == pytest.approx(-1000, abs=10) and last["mean_reward_danger_cost"] == 0


def test_the_highway_term_is_logged(tmp_path):
    empty_road = "suite_highway.load.config = {'vehicles_count': 0, 'duration': 3}"
    brief = "TrainerConfig.num_iterations = 1", "DQNAlgorithm.initial_collect_env_steps = 0"
    slow = "suite_highway.load.action = {'target_speeds': [20, 25]}"
    last = train_example(tmp_path, "dawdling", *brief, empty_road, slow)
    assert last["mean_reward_dawdling_cost"] == pytest.approx(-0.6)


def test_the_health_check_reports(tmp_path):
    result = run_example(tmp_path, "leaning", "TrainerConfig.num_iterations = 2", "leaning_check.limit = 0.1")
    assert result.returncode == 0 and result.stderr.startswith("warning: iteration 2: [leaning] ")


def test_the_callback_logs_to_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    assert run_example(tmp_path, "tracking", "TrainerConfig.num_iterations = 3").returncode == 0
    database = sqlite3.connect(tmp_path / "mlflow.db")
    logged = database.execute("select step, value from metrics where key = 'average_return' order by step")
    assert list(logged) == [(line["env_steps"], line["average_return"]) for line in metrics(tmp_path / "run")]
    assert list(database.execute("select name, status from runs")) == [("run", "FINISHED")]


def test_the_two_agents_of_the_selfplay_page_learn(tmp_path):
    for file, text in examples_on(ROOT / "docs/selfplay.md").items():
        (tmp_path / file).write_text(text)
    result = run("train", "--conf", "junction.gin", "--root_dir", "run", cwd=tmp_path)
    assert result.returncode == 0 and metrics(tmp_path / "run")[-1]["success_rate"] > 0.9


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    exec(example, names := {})
    assert names["total"] > 20


@pytest.mark.parametrize(
    "page",
    [
        *["start", "algorithms", "highway", "imitation"],
        pytest.param("twin", marks=needs_metadrive),
    ],
)
def test_the_conf_on_a_page_loads(tmp_path, page):
    (example,) = re.findall(r"```gin\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    (tmp_path / "example.gin").write_text(example)
    assert load(tmp_path / "example").warnings == []


def test_the_sweeps_on_their_page_pass_their_checks(tmp_path, capsys):
    for example in re.findall(r"```gin\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S):
        (tmp_path / "example.gin").write_text(example)
        sweep(tmp_path / "example.gin", is_dry_run=True)
    assert re.findall(r"Trials: +(\d+)", capsys.readouterr().out) == ["12", "36"]


def test_links_lead_to_files_and_headings():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    page.name
                )


def test_the_tables_are_those_of_the_published_results():
    for page in tables.PAGES:
        assert tables.with_tables(page.read_text()) == page.read_text() and "-->\n\n|" in page.read_text()
