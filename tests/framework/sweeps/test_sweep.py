"""Sweeps, with real trial processes."""

import csv
import json
import shutil
import subprocess
import time
from pathlib import Path

import optuna
import psutil
import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from framework.core.errors import RunError, UserError
from framework.reports.writing import write_report
from framework.run import trainer
from framework.run.experiment import load_experiment
from framework.sweeps.definition import Sweep
from framework.sweeps.pools import Budget, LocalPool, make_budget
from framework.sweeps.sweep import sweep
from tests.support import (
    BRIEFLY,
    ROOT,
    command,
    load,
    metrics,
    needs_envpool,
    needs_metadrive,
    outcome,
    probe,
    train,
)
from tests.worlds import world

GRID = "Sweep.grid = {'Adam.lr': [1e-7, 1e-2]}"
QUICK = "TrainerConfig.num_iterations = 12", "TrainerConfig.num_updates_per_train_iter = 2"


def write(folder, *lines):
    path = folder / "my sweep.gin"
    path.write_text("\n".join(["include 'ppo_cartpole.gin'", "TrainerConfig.num_eval_episodes = 3", *lines]))
    return path


def trials(root_dir):
    """By name, without its hash."""
    return {path.parent.name[:-7]: path.parent for path in sorted(root_dir.glob("*/run.json"))}


def listed(capsys, conf, *gin_params):
    sweep(conf, gin_params, is_dry_run=True)
    return [line[:-7] for line in capsys.readouterr().out.splitlines()[3:]]


@pytest.fixture
def started(monkeypatch):
    """Trials run in this process, which saves their imports. Gives the names of those that were started."""
    names = []

    class Ended:
        def __init__(self, pool, launch, slot):
            names.append(launch.root_dir.name[:-7])
            self.status = 0
            launch.error_file.write_text("warning: something" * ("lr=1e-06" in names[-1]))
            try:
                trainer.train(load_experiment(launch.conf_file), launch.root_dir, launch.pause_iteration)
            except RunError as error:
                launch.error_file.write_text(f"warning: earlier\nerror: {error}")
                self.status = 1

        def poll(self):
            return self.status

    monkeypatch.setattr(LocalPool, "start", lambda *arguments: Ended(*arguments))
    return names


def test_a_killed_sweep_ends_the_same_and_a_trial_reruns_from_its_folder(tmp_path, started):
    conf, killed = write(tmp_path, GRID, "Sweep.seeds = [7]", *QUICK), tmp_path / "killed"
    line = command("sweep", "--conf", conf, "--root_dir", killed)
    with psutil.Popen(line, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while not list(killed.glob("*/checkpoints/*.pt")):
            assert process.poll() is None
            time.sleep(0.005)
        children = process.children()
        assert len({tuple(child.cpu_affinity()) for child in children}) == len(children)
        process.kill()
    assert subprocess.run(line, cwd=ROOT, stdout=subprocess.DEVNULL).returncode == 0
    assert any("Going on from" in path.read_text() for path in killed.glob("*/train.log"))

    sweep(conf, root_dir=tmp_path / "straight")
    assert (killed / "best.gin").read_text() == (tmp_path / "straight/best.gin").read_text()
    assert list(trials(killed)) == ["lr=0.01,seed=7", "lr=1e-07,seed=7"]
    for name, folder in trials(killed).items():
        assert outcome(folder) == outcome(trials(tmp_path / "straight")[name])
    shutil.copy(folder / "config.gin", tmp_path / "alone.gin")
    train(tmp_path / "alone", tmp_path / "alone")
    assert outcome(tmp_path / "alone") == outcome(folder)


def test_the_winner_is_a_conf_and_an_added_value_runs_only_its_trials(tmp_path, started, capsys):
    sweep(write(tmp_path, GRID, "Sweep.seeds = 2", *QUICK), root_dir=tmp_path)
    assert "Adam.lr = 0.01\n" in load(tmp_path / "best").conf.text()
    sweep(write(tmp_path, GRID.replace("[", "[1e-6, "), "Sweep.seeds = 2", *QUICK), root_dir=tmp_path)
    assert started[4:] == ["lr=1e-06,seed=0", "lr=1e-06,seed=1"]
    assert capsys.readouterr().err.count("had warnings: 1") == 2

    logs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path))
    logs.Reload()
    view = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(logs, str(tmp_path))))
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}
    answer = Client(view.get_plugin_apps()["/session_groups"]).post("/", data=json.dumps(request)).json
    group = next(each for each in answer["sessionGroups"] if each["hparams"] == {"lr": 0.01})
    scores = [metrics(trials(tmp_path)[f"lr=0.01,seed={seed}"])[-1]["eval_average_return"] for seed in (0, 1)]
    shown = next(each["value"] for each in group["metricValues"] if each["name"]["group"] == "eval")
    assert len(answer["sessionGroups"]) == 3 and shown == pytest.approx(sum(scores) / 2)


def test_a_failed_trial_is_reported_and_stops_no_other(tmp_path, started, capsys):
    grid = (
        "Sweep.grid = {'create_environment.env_name': ['tests.probes:FailsInEvaluation-v0', 'CartPole-v1']}"
    )
    with pytest.raises(RunError, match="1 of the trials failed"):
        sweep(write(tmp_path, grid, "Sweep.seeds = 1", *BRIEFLY), root_dir=tmp_path)
    output, errors = capsys.readouterr()
    assert "seed=0 failed: environment 0 failed" in errors and "not a training episode" in errors
    assert "Not ranked: env_name=tests.probes:FailsInEvaluation-v0" in output
    assert load(tmp_path / "best").environments.name == "CartPole-v1"
    with pytest.raises(RunError, match="1 of the trials failed"):
        sweep(tmp_path / "my sweep.gin", root_dir=tmp_path)

    page = write_report(tmp_path).read_text()
    assert "1 failed" in page and "not a training episode" in page and "unfinished run" not in page
    with (tmp_path / "report.csv").open(encoding="utf-8-sig") as file:
        statuses = {row["setting"]: row["status"] for row in csv.DictReader(file)}
    assert statuses == {
        "env_name=tests.probes:FailsInEvaluation-v0": "failed",
        "env_name=CartPole-v1": "finished",
    }
    with pytest.raises(UserError, match="is the folder of a sweep"):
        trainer.train(load("ppo_cartpole"), tmp_path)


def test_a_search_prunes_and_goes_on_from_its_study(tmp_path, started):
    def search(root_dir, count):
        space = "Sweep.search = {'Adam.lr': (1e-6, 3e-2, 'log'), 'MlpEncoder.activation': ['relu', 'tanh']}"
        options = "Sweep.seeds = 1", "Sweep.settings_per_round = 2", f"Sweep.num_settings = {count}"
        sweep(write(tmp_path, space, *options, *QUICK), root_dir=root_dir)
        study = optuna.load_study(study_name=None, storage=f"sqlite:///{root_dir}/study.db")
        return [(each.params, each.state.name, each.value) for each in study.trials]

    straight = search(tmp_path / "straight", 6)
    lengths = sorted(len(metrics(folder)) for folder in trials(tmp_path / "straight").values())
    assert 0 < [state for _, state, _ in straight].count("PRUNED") == sum(each < 12 for each in lengths)
    started.clear()
    search(tmp_path / "stopped", 3)
    assert search(tmp_path / "stopped", 6) == straight
    assert len(started) == sum({3: 1, 6: 2, 12: 3}[each] for each in lengths)
    assert (tmp_path / "stopped/best.gin").read_text() == (tmp_path / "straight/best.gin").read_text()


def test_references_and_macros_are_values_and_options_count_only_where_they_act(tmp_path, capsys):
    grid = """Sweep.grid = {
        'PPOAlgorithm.optimizer': [@Adam, @SGD], 'SGD.momentum': %MOMENTA, 'MlpEncoder.hidden_sizes': [%WIDE],
    }"""
    conf = write(tmp_path, grid, "MOMENTA = [0, 0.9]", "WIDE = (99,)", "SGD.lr = 0.1", "Sweep.seeds = 1")
    assert listed(capsys, conf) == [
        "optimizer=Adam,hidden_sizes=WIDE,seed=0",
        "optimizer=SGD,momentum=0,hidden_sizes=WIDE,seed=0",
        "optimizer=SGD,momentum=0.9,hidden_sizes=WIDE,seed=0",
    ]


def test_values_that_look_alike_stay_apart(tmp_path, capsys):
    for name, rate in (("old", 0.1), ("new", 0.2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.gin").write_text(f"Adam.lr = {rate}")
    conf = write(tmp_path, "Sweep.grid = {'include': ['old/mine.gin', 'new/mine.gin']}", "Sweep.seeds = 1")
    assert listed(capsys, conf) == ["conf=_old_mine.gin_,seed=0", "conf=_new_mine.gin_,seed=0"]


def test_longer_trials_do_not_compete_with_shorter_ones(tmp_path, started):
    conf = write(tmp_path, GRID, "Sweep.seeds = 1", *BRIEFLY)
    sweep(conf, root_dir=tmp_path)
    with pytest.raises(UserError, match="has trained for longer"):
        sweep(conf, ["TrainerConfig.num_iterations = 1"], tmp_path)


def test_a_value_stays_inside_its_folders_name(tmp_path, capsys):
    grid = f"Sweep.grid = {{'suite_gym.load.env_kwargs': [{{'fuse': '../$(é)'}}, {{'fuse': '{'x' * 999}'}}]}}"
    first, second = listed(capsys, write(tmp_path, probe("Flaky")[0], grid, "Sweep.seeds = 1"))
    assert first == "env_kwargs=_fuse_.._é_,seed=0" and len(second) < 200


@pytest.mark.parametrize(
    ("conf", "first", "count"),
    [
        ("cartpole", "td_lambda=0.8,GAMMA=0.98,seed=0", 12),
        pytest.param(
            "highway", "encoding_network_ctor=EgoAttentionEncoder,lr=0.0005,seed=0", 24, marks=needs_envpool
        ),
        pytest.param("metadrive", "conf=ppg_metadrive,seed=0", 8, marks=needs_metadrive),
    ],
)
def test_the_shipped_sweeps_pass_their_checks(capsys, conf, first, count):
    names = listed(capsys, Path(f"confs/sweep_{conf}.gin"), "TrainerConfig.ignore_memory_plan = True")
    assert (names[0], len(names)) == (first, count)
    with pytest.raises(UserError, match=r"python -m framework\.sweep --conf"):
        load(f"sweep_{conf}")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Sweep.grid = {'GAMMA': [0.9, 2]}"], r"(?s)sweep.gin:3: GAMMA does not fit.*with GAMMA = 2"),
        (["Sweep.grid = {'PPOLoss.td_lamda': [0.9]}"], "Did you mean 'td_lambda'"),
        (["Sweep.grid = {'GAMA': [0.9]}"], "nothing reads the macro 'GAMA'"),
        (["Sweep.grid = {'SGD.lr': [0.1]}"], "SGD.lr has no effect"),
        ([GRID, "SGD.lr = 0.1"], "sweep.gin:4: SGD.lr has no effect"),
        (["Sweep.grid = {'GAMMA': 0.9}"], "needs a list of values"),
        (["Sweep.grid = {'GAMMA = 1': [0.9]}"], "is no name to sweep"),
        (["Sweep.grid = {'include': ['ppo_cartpol.gin']}"], "Did you mean 'ppo_cartpole.gin'"),
        (["Sweep.grid = {'TrainerConfig.random_seed': [0, 1]}"], "Set Sweep.seeds"),
        ([GRID, "TrainerConfig.initial_policy = 'nowhere'"], "there is no nowhere"),
        ([GRID, "Sweep.grid = {'GAMMA': [0.9]}"], "Put all keys in one"),
        (["Sweep.search = {'GAMMA': (0, 1)}"], r"Write \(0.0, 1.0\)"),
        (["Sweep.grid = {'Adam.lr': (0.1, 1, 'log')}"], "and in Sweep.search"),
        (["Sweep.gird = {}"], "Did you mean 'grid'"),
        (["Swep.grid = {}"], "Did you mean 'Sweep'"),
        ([], "sweeps nothing"),
        ([GRID, "Sweep.seeds = [1, 1]"], "no seed repeats"),
        ([GRID, "Sweep.seeds = 6000"], "12,000 trials"),
        ([GRID, "Sweep.pruning = False"], "no effect without Sweep.search"),
        ([GRID, "Sweep.max_memory_gb = 0.01"], "Raise Sweep.max_memory_gb"),
        ([GRID, "Sweep.cores_per_trial = 9999"], "cores_per_trial is more than"),
        ([GRID, "TrainerConfig.evaluate = False"], "ranks its trials on validation"),
        (["Sweep.search = {'GAMMA': (0, 1, 'log')}"], "needs a range"),
        (["Sweep.search = {'GAMMA': (0.5, 1.5)}"], "with GAMMA = 1.5"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        sweep(write(tmp_path, *lines), root_dir=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("options", "num_trials", "num_gpus", "expected"),
    [
        ({}, 100, 0, Budget(16, 64e9, 1, 0)),
        ({}, 3, 0, Budget(3, 64e9, 5, 0)),
        ({"max_memory_gb": 5}, 100, 0, Budget(2, 5e9, 8, 0)),
        ({"max_cores": 5, "cores_per_trial": 2}, 100, 0, Budget(2, 64e9, 2, 0)),
        ({}, 100, 2, Budget(2, 64e9, 8, 1)),
        ({"gpus_per_trial": 0.25, "max_gpus": 1}, 100, 2, Budget(4, 64e9, 4, 0.25)),
    ],
)
def test_the_budget_is_shared_out(options, num_trials, num_gpus, expected):
    assert make_budget(Sweep(**options), num_trials, 2e9, 16, num_gpus, 64e9) == expected


def test_any_measure_ranks_the_same_trials(tmp_path, started, capsys):
    grid = "Sweep.grid = {'suite_gym.load.env_kwargs': [{'least_cost': 2}, {'least_cost': 1}]}"
    conf = write(
        tmp_path, probe("Tolled")[0], *BRIEFLY, grid, "Sweep.seeds = 1", "Sweep.rank_by = 'mean_cost'"
    )
    for lines, winner in (([], 1), (["Sweep.lower_is_better = False"], 2)):
        sweep(conf, lines, tmp_path / "runs")
        assert f"env_kwargs = {{'least_cost': {winner}}}" in (tmp_path / "runs/best.gin").read_text()
    assert len(started) == 2 and "validation cost 10.0" in capsys.readouterr().out
    with pytest.raises(UserError, match="has only average_return, average_episode_length, mean_cost"):
        sweep(conf, ["Sweep.rank_by = 'success_rate'"], tmp_path / "runs")


@pytest.mark.parametrize("length", ["TrainerConfig.num_env_steps = 1000", "TrainerConfig.num_iterations = 2"])
def test_trials_of_many_agents_run_to_their_end_once(tmp_path, started, length):
    conf = write(
        tmp_path, GRID, "Sweep.seeds = 1", "TrainerConfig.unroll_length = 8", length, *world("Comers")
    )
    for _ in range(2):
        sweep(conf, root_dir=tmp_path / "sweep")
    assert len(started) == 2 and (tmp_path / "sweep/best.gin").exists()
    for last in (metrics(each)[-1] for each in trials(tmp_path / "sweep").values()):
        assert last["env_steps"] >= 1000 if "steps" in length else last["iteration"] == 2
