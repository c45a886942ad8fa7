"""Run folders that were edited, mixed up, or made by someone else."""

import contextlib
import importlib
import json
import shutil
import sys

import gin
import pytest
import torch

import framework
from framework.config.registry import isolated_gin
from framework.core.errors import UserError
from framework.networks.encoders import MlpEncoder
from framework.reports.writing import write_report
from tests.support import BRIEFLY, load, metrics, run, train

LINES = *BRIEFLY, "TrainerConfig.num_iterations = 3", "suite_gym.load.max_episode_steps = 50"
LONGER = *LINES, "TrainerConfig.num_iterations = 5"
LAST = "checkpoints/milestone-000003.pt"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with isolated_gin():
        train(folder := tmp_path_factory.mktemp("original"), "ppo_cartpole", *LINES)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def edit(path, change):
    if path.suffix == ".pt":
        change(content := torch.load(path))
        torch.save(content, path)
    else:
        change(content := json.loads(path.read_text()))
        path.write_text(json.dumps(content))


def test_a_removed_line_of_metrics_leaves_a_gap_and_no_repeat(folder, capsys):
    first, _, third = (folder / "metrics.jsonl").read_text().splitlines(keepends=True)
    (folder / LAST).unlink()
    (folder / "metrics.jsonl").write_text(first + "{oops\n" + third)
    with pytest.raises(UserError, match=r"line 2 .* Remove that line"):
        train(folder, "ppo_cartpole", *LONGER)
    (folder / "metrics.jsonl").write_text(first + third)
    train(folder, "ppo_cartpole", *LONGER)
    assert [line["iteration"] for line in metrics(folder)] == [1, 3, 4, 5]
    assert "no line for 1 of the iterations so far, the first being 2" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["gin", "state_dict", "action_space", "image_layout"])
def test_a_policy_that_lacks_a_key_is_named(folder, key):
    edit(folder / "policy.pt", lambda content: content.pop(key))
    with pytest.raises(UserError, match=f"policy.pt is damaged.*'{key}'"):
        framework.load_policy(folder)


@pytest.mark.parametrize(
    ("one", "other"),
    [("run.json", "config.gin"), ("metrics.jsonl", "config.gin"), ("health.jsonl", "metrics.jsonl")],
)
def test_swapped_files_are_named(folder, one, other):
    contents = [(folder / each).read_bytes() for each in (one, other)]
    (folder / other).write_bytes(contents[0]), (folder / one).write_bytes(contents[1])
    with pytest.raises(UserError, match=f"{one} is (damaged|not JSON)"):
        train(folder, "ppo_cartpole", *LONGER)


def test_a_record_that_lacks_its_settings_is_named(folder):
    edit(folder / "run.json", lambda content: content.pop("learning_settings"))
    with pytest.raises(UserError, match=r"run.json is damaged.*'learning_settings'"):
        train(folder, "ppo_cartpole", *LONGER)


@pytest.mark.parametrize("stranger", ["policy.pt", "checkpoints/milestone-000001.pt"])
def test_another_file_under_a_checkpoints_name_is_passed_over(folder, capsys, stranger):
    shutil.copy(folder / stranger, folder / LAST)
    train(folder, "ppo_cartpole", *LONGER)
    assert "goes back to milestone-000002.pt" in capsys.readouterr().err and len(metrics(folder)) == 5


@pytest.mark.parametrize("name", ["num_threads", "micro_batch_size"])
def test_a_resume_that_rounds_differently_says_so(folder, capsys, name):
    train(folder, "ppo_cartpole", *LONGER, f"TrainerConfig.{name} = 2")
    assert f"the run had TrainerConfig.{name} = " in capsys.readouterr().err


def test_a_checkpoint_is_scored_as_a_policy(folder):
    first = folder / "checkpoints/milestone-000001.pt"
    weights = framework.load_policy(folder, first).algorithm.state_dict()
    assert all(weights[name].equal(each) for name, each in torch.load(first)["state_dict"].items())
    scores = framework.evaluate_policy(folder, 1, policy="checkpoints/milestone-000002.pt")
    assert scores["env_steps"] == metrics(folder)[1]["env_steps"]
    with pytest.raises(UserError, match="is damaged"):
        framework.load_policy(folder, "run.json")


def test_a_checkpoint_is_read_with_its_own_runs_networks(folder, tmp_path):
    train(other := tmp_path / "other", "ppo_cartpole", *LINES, "MlpEncoder.activation = 'elu'")
    values = [framework.load_policy(each, folder / LAST).value([0, 0, 0.1, 0]) for each in (folder, other)]
    assert values[0] == values[1]
    with pytest.raises(UserError, match="Put it back into its run's checkpoints folder"):
        framework.load_policy(folder, shutil.copy(folder / LAST, tmp_path))


def test_a_key_that_is_missing_further_in_is_noticed(folder, capsys):
    edit(folder / "policy.pt", lambda content: content["action_space"].clear())
    with pytest.raises(UserError, match="does not describe its spaces"):
        framework.load_policy(folder)
    edit(folder / LAST, lambda content: content["monitor"].pop("diagnostics"))
    train(folder, "ppo_cartpole", *LONGER)
    assert "goes back to milestone-000002.pt" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        ([], None),
        (["suite_gym.load.max_episode_steps = 3"], "max_episode_steps: 3, where the run has 50"),
        (["suite_gym.load.max_episode_steps = None"], "the default, where the run has 50"),
    ],
)
def test_the_report_says_where_a_scorecards_task_differs(folder, lines, shown):
    (folder / "scorecard.json").write_text(json.dumps(framework.evaluate_policy(folder, 1, bindings=lines)))
    page, table = write_report(folder).read_text(), (folder / "report.csv").read_text()
    assert (shown in page and shown in table) if shown else "other task" not in page


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("policy.pt", "import stranger"),
        ("config.gin", "import stranger"),
        ("config.gin", "create_environment.env_name = 'stranger:CartPole-v1'"),
    ],
)
def test_a_module_that_a_run_names_is_refused_unless_allowed(folder, monkeypatch, capsys, file, line):
    (folder / "stranger.py").write_text("import sys; print('it runs', file=sys.stderr)")
    monkeypatch.syspath_prepend(folder)
    if file == "policy.pt":
        edit(folder / file, lambda content: content.update(gin=f"{content['gin']}\n{line}"))
    else:
        (folder / file).write_text(f"{(folder / file).read_text()}\n{line}")
    with pytest.raises(UserError, match=r"would import the module stranger.*--allow_imports"):
        framework.evaluate_policy(folder, 1)
    assert capsys.readouterr().err == ""
    framework.evaluate_policy(folder, 1, allow_imports=True)
    del sys.modules["stranger"]
    said = f"{folder / file} imports the module stranger, from {folder / 'stranger.py'}\nit runs\n"
    assert capsys.readouterr().err == said


@pytest.mark.parametrize("role", ["teacher", "initial_policy"])
def test_a_strangers_policy_is_no_source_unless_allowed(folder, tmp_path, monkeypatch, role):
    names = [f"{role}_{each}" for each in "ab"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("")
        edit(folder / "policy.pt", lambda content: content.update(gin=f"{content['gin']}\nimport {name}"))  # noqa: B023
    monkeypatch.syspath_prepend(tmp_path)
    conf = "dagger_cartpole.gin" if role == "teacher" else "ppo_cartpole.gin"
    arguments = conf, tmp_path / "new", [f"TrainerConfig.{role} = '{folder}'"]
    with pytest.raises(UserError, match=f"module {names[0]}, .* and the module {names[1]}"):
        framework.train_policy(*arguments, dry_run=True)
    framework.train_policy(*arguments, dry_run=True, allow_imports=True)
    assert all(sys.modules.pop(name) for name in names)


def test_the_very_files_that_a_user_trained_with_need_no_flag(tmp_path, monkeypatch):
    (module := tmp_path / "here/mine/parts/road.py").parent.mkdir(parents=True)
    module.write_text("")
    monkeypatch.syspath_prepend(tmp_path / "here")
    train(tmp_path / "run", "ppo_cartpole", *BRIEFLY, "import mine.parts.road")

    def opens(**options):
        for name in ("mine", "mine.parts", "mine.parts.road"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        with contextlib.suppress(UserError):
            return bool(framework.make_environment(tmp_path / "run", **options))
        return False

    assert opens() and not opens(allow_imports=False)
    module.write_text("changed = True")
    assert not opens()
    module.write_text("")
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
        assert not opens()
    monkeypatch.syspath_prepend((tmp_path / "here").rename(tmp_path / "there"))
    assert not opens()


def test_the_saved_conf_has_the_defaults_and_a_changed_one_is_noticed(folder):
    conf = (folder / "config.gin").read_text()
    for line in ("PPOAlgorithm.optimizer = @Adam", "PPOLoss.td_error_loss_fn = @element_wise_squared_loss"):
        assert line in conf
    (folder / "config.gin").write_text(conf.replace("Adam.eps = 1e-08", "Adam.eps = 1e-05"))
    with pytest.raises(UserError, match=r"Adam\.eps: 1e-05 there, 1e-08 now"):
        train(folder, "ppo_cartpole", *LONGER)
    assert len(metrics(folder)) == 3
    train(folder, "ppo_cartpole", *LONGER, "Adam.eps = 1e-5")
    assert {"numba", "llvmlite"} < json.loads((folder / "run.json").read_text())["versions"].keys()


def test_a_module_of_the_run_that_a_simulator_imports_is_refused(folder, monkeypatch):
    (folder / "stowaway.py").write_text("raise SystemExit('it runs')")
    monkeypatch.syspath_prepend(folder)
    lines = [
        "create_environment.env_name = 'highway_env:highway-fast-v0'",
        "suite_gym.load.env_kwargs = {'config': {'other_vehicles_type': 'stowaway.Car'}}",
    ]
    with pytest.raises(UserError, match="would import the module stowaway"):
        framework.make_environment(folder, lines)


def test_a_run_imports_the_module_that_its_program_imported_for_it():
    import tests.awkward  # noqa: F401

    experiment = load("ppo_cartpole", "PPOAlgorithm.encoding_network_ctor = @KeywordEncoder")
    assert "tests.awkward" in experiment.conf.imports and "tests.awkward" in experiment.policy_conf.imports
    assert experiment.warnings == []


def test_a_policy_with_a_modules_constant_loads_in_another_process(tmp_path):
    train(
        tmp_path,
        "ppo_cartpole",
        *BRIEFLY,
        "import tests.awkward",
        "MlpEncoder.hidden_sizes = %awkward.LAYERS",
    )
    assert "import tests.awkward" in torch.load(tmp_path / "policy.pt")["gin"]
    # 25ec4b2 left that line out.
    edit(
        tmp_path / "policy.pt",
        lambda saved: saved.update(gin=saved["gin"].replace("import tests.awkward", ""), format_version=1),
    )
    result = run("evaluate", "--root_dir", tmp_path, "--num_episodes", 1)
    assert result.returncode == 0 and "imports the module tests.awkward" in result.stderr


def test_a_policy_that_would_not_load_is_refused_before_it_trains(tmp_path):
    growing = "import tests.awkward", "PPOAlgorithm.encoding_network_ctor = @GrowingEncoder"
    with pytest.raises(UserError, match="policy could not be loaded again"):
        train(tmp_path, "ppo_cartpole", *growing)
    assert not (tmp_path / "run.json").exists()


def test_a_name_that_only_the_running_program_defines_is_warned_of():
    gin.register(type("OfScript", (MlpEncoder,), {"__module__": "__main__"}))
    (warning,) = load("ppo_cartpole", "PPOAlgorithm.encoding_network_ctor = @OfScript").warnings
    assert "no import line of the conf defines OfScript" in warning
