"""Programs and confs that were written against a release keep working."""

import importlib
import subprocess
import sys

import gin
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard.summary import scalar

import framework
from algorithms.ppo import PPOAlgorithm
from framework.monitor.metrics_file import append_metrics, read_metrics
from framework.run.memory_plan import checked_plan
from framework.sweeps.definition import read_sweep
from framework.training.algorithm import MemoryEstimate
from framework.training.logger import Logger
from tests.support import BRIEFLY, HAS_ENVPOOL, HAS_METADRIVE, ROOT, collect, examples_on, load, metrics, run

RELEASE = ROOT / "tests/fixtures/release_25ec4b2"
# Each line is a module and its public names.
NAMES = {module: names for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines())}
NEEDS_EXTRAS = ("benchmarks.peer.",)


def test_every_released_name_imports():
    missing = []
    for module, names in NAMES.items():
        if module.startswith(NEEDS_EXTRAS) or (
            not HAS_METADRIVE and module.startswith(("envs.meta", "bench"))
        ):
            continue
        found = importlib.import_module(module)
        missing += [f"{module}.{name}" for name in names if not hasattr(found, name)]
    assert missing == []


def test_an_old_name_is_the_new_object():
    from framework.errors import UserError
    from framework.monitor.report import Report

    from framework import ranks
    from framework.training.algorithm import Appetite

    assert (UserError, Report, Appetite, ranks.count()) == (framework.UserError, Logger, MemoryEstimate, 1)
    with pytest.raises(ImportError):
        from framework.errors import Nothing  # noqa: F401


def test_tensorboard_reads_the_released_event_file(tmp_path):
    from framework.monitor.event_files import EventFile

    (file := EventFile(tmp_path)).add(scalar("speed", 2.5), 7)
    file.flush()
    (event,) = EventAccumulator(str(tmp_path)).Reload().Scalars("speed")
    assert (event.step, event.value) == (7, 2.5)


def test_a_moved_benchmark_runs_under_its_old_command():
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.learning", "--help"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0 and "--seeds" in result.stdout


@gin.register
class SetsAppetite(PPOAlgorithm):
    def __init__(self, setup):
        super().__init__(setup)
        self.appetite = MemoryEstimate(buffer_steps=self.appetite.weight_copies, buffer_name="archive")


@gin.register
class DeclaresAppetite(PPOAlgorithm):
    appetite = MemoryEstimate(buffer_steps=3, buffer_name="archive")


@pytest.mark.parametrize("name", ["SetsAppetite", "DeclaresAppetite"])
def test_an_appetite_reaches_the_memory_plan(tmp_path, name):
    experiment = load("ppo_cartpole", f"TrainerConfig.algorithm_ctor = @{name}")
    assert experiment.algorithm.memory_estimate.buffer_steps == 3
    assert "archive" in checked_plan(experiment, tmp_path).lines()[0]


def test_update_takes_its_logger_as_report():
    experiment, logger = load("ppo_cartpole", *BRIEFLY), Logger()
    experiment.algorithm.update(collect(experiment), 0, report=logger)
    assert "loss/total" in logger.scalars


def test_a_gin_name_may_spell_out_its_released_module():
    spelt_out = "framework.training.schedules.LinearSchedule.end = 0.5"
    assert load("a2c_cartpole", spelt_out).conf.bindings["LinearSchedule.end"].value == 0.5
    assert gin.get_configurable("framework.experiments.sweeping.conf.Sweep")


@pytest.mark.parametrize("line", (RELEASE / "run_folders.txt").read_text().splitlines())
def test_a_released_conf_still_finds_its_run_folder(line):
    name = line.rpartition("-")[0]
    if ("metadrive" in name and not HAS_METADRIVE) or (
        name.endswith(("_fast", "_atari")) and not HAS_ENVPOOL
    ):
        pytest.skip("its simulator is not installed")
    assert load(RELEASE / "confs" / name).default_root_dir.name == line


def test_the_released_sweeps_are_read():
    paths = sorted((RELEASE / "confs").glob("sweep_*.gin"))
    assert len([read_sweep(path, ()) for path in paths]) == 3


@pytest.mark.parametrize("name", ["corridor", "wide", "speeding", "dawdling", "leaning", "reinforce"])
def test_a_released_example_trains(tmp_path, name):
    """Where today's page has the very same example, tests/test_docs.py has run it."""
    if name == "speeding" and not HAS_METADRIVE:
        pytest.skip("MetaDrive needs Python 3.11")
    released, current = examples_on(RELEASE / "extending.md"), examples_on(ROOT / "docs/extending.md")
    files = {file: released[file] for file in (f"{name}.py", f"{name}.gin")}
    if not files.items() <= current.items():
        for file, text in files.items():
            (tmp_path / file).write_text(text)
        brief = ["TrainerConfig.num_iterations = 2", "create_environment.num_parallel_environments = 1"]
        result = run("train", "--conf", f"{name}.gin", "--root_dir", "run", gin_params=brief, cwd=tmp_path)
        assert (result.returncode, result.stderr, len(metrics(tmp_path / "run"))) == (0, "", 2)


def test_metrics_that_name_no_iteration_read_back(tmp_path):
    append_metrics(tmp_path, {"env_steps": 8})
    assert list(read_metrics(tmp_path)) == [{"env_steps": 8}]
