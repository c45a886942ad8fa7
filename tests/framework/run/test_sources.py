"""Runs that build on others: warm starts, and stages that train first."""

import weakref

import pytest
import torch

import framework
from framework.collect.collector import Collector
from framework.config.registry import isolated_gin
from framework.core.errors import Interrupted, UserError
from framework.reports.runs import find_runs
from framework.run import trainer
from framework.training.policy_file import start_from_policy
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive, outcome, probe, train

BOX = *probe("Match", action="box"), *BRIEFLY
SQUASHED = "NormalProjectionNetwork.scale_distribution = True"
STAGE = [*BRIEFLY, "TrainerConfig.num_iterations = 3"]
THREE_STAGES = (
    *STAGE,
    "TrainerConfig.teacher = 'ppo_cartpole.gin'",
    f"TrainerConfig.teacher_bindings = {STAGE}",
    "TrainerConfig.initial_policy = 'dagger_cartpole.gin'",
    f"TrainerConfig.initial_policy_bindings = {STAGE}",
    "PPOLoss.teacher_weight = 0.1",
    "PPGAuxOptions.interval = 2",
    "TrainerConfig.random_seed = 7",
)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    with isolated_gin():
        train(folder, "ppo_cartpole", *BOX)
    return f"TrainerConfig.initial_policy = '{folder}'", framework.load_policy(folder).algorithm.network


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with isolated_gin():
        train(folder, "ppg_cartpole", *THREE_STAGES)
    return folder


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["NormalProjectionNetwork.init_std = 0.3"],
            r"distribution of \S+ became 0.\d+(?s:.*)init_std: the default there, 0.3 now",
        ),
        (["MlpEncoder.activation = 'relu'"], r"an action of \S+ became(?s:.*)MlpEncoder.activation"),
        (["MlpEncoder.hidden_sizes = (64, 32)"], "no weights that fit network.encoder"),
        ([SQUASHED], "another kind of network or action head"),
        (
            ["DisjointPolicyValueNetwork.continuous_projection_net_ctor = @StableNormalProjectionNetwork"],
            "act differently",
        ),
        (
            ["TrainerConfig.data_transformer_ctor = [@ObservationScaling]", "ObservationScaling.scale = 0.1"],
            "act differently",
        ),
        (probe("Match"), "has the actions Box"),
    ],
)
def test_weights_that_would_act_differently_are_refused_with_the_difference(tmp_path, first, lines, message):
    with pytest.raises(UserError, match=f"does not fit this run.*{message}"):
        train(tmp_path, "ppo_cartpole", *BOX, first[0], *lines)


def test_ppg_starts_from_ppo_and_warms_up_its_value_and_then_its_rate(tmp_path, first, capsys):
    settings = *BOX, first[0], "Warmup.value_env_steps = 160", "Warmup.rate_env_steps = 160"
    settings += "PPGAuxOptions.interval = 1", "PPGAlgorithm.learning_rate_schedule = None", "AdamTF.lr = 0.01"
    network = train(tmp_path, "ppg_cartpole", *settings).algorithm.network
    shown = capsys.readouterr().out
    assert "and it acts the same; new: network.aux_head" in shown and "Starts from:  " in shown
    assert ", from first0 |" in shown
    torch.testing.assert_close(network.policy_parameters(), first[1].policy_parameters(), rtol=0, atol=0)
    assert not network.value_head.weight.equal(first[1].value_head.weight)

    network = train(tmp_path, "ppg_cartpole", *settings, "TrainerConfig.num_iterations = 6").algorithm.network
    assert [line["learning_rate/policy"] for line in metrics(tmp_path)] == [0.01, 0.01, 0, 0.005, 0.01, 0.01]
    assert not network.head.mean_layer.weight.equal(first[1].head.mean_layer.weight)


def test_other_values_another_task_and_a_restarted_curriculum_are_named(tmp_path, capsys):
    settings = *BRIEFLY, *probe("Graded"), "create_environment.difficulty = @up/LinearSchedule()"
    settings += tuple(
        f"up/LinearSchedule.{each}" for each in ("start = 0", "end = 1", "duration_env_steps = 320")
    )
    train(tmp_path / "first", "ppo_cartpole", *settings)
    assert "warning" not in capsys.readouterr().err
    changes = "suite_gym.load.max_episode_steps = 3", "TrainerConfig.data_transformer_ctor = None"
    train(
        tmp_path / "second",
        "ppo_cartpole",
        *settings,
        *changes,
        f"TrainerConfig.initial_policy = '{tmp_path / 'first'}'",
    )
    shown, warnings = capsys.readouterr()
    assert "meets the curriculum from its start, at difficulty 0" in warnings
    assert (
        "Difficulty:   0.00 at the start, 0.50 at the end" in shown
        and " at difficulty 0.50, from first" in shown
    )
    assert "its values differ" in shown and "max_episode_steps: the default there, 3 now" in shown


def test_stages_train_once_each_with_the_runs_seed_as_they_would_alone(tmp_path, unbroken):
    assert sorted(str(path.relative_to(unbroken)) for path in unbroken.rglob("policy.pt")) == [
        "initial/policy.pt", "policy.pt", "teacher/policy.pt",
    ]  # fmt: skip
    train(tmp_path, "ppo_cartpole", *STAGE, "TrainerConfig.random_seed = 7")
    assert outcome(tmp_path) == outcome(unbroken / "teacher")
    assert (unbroken / "teacher.pt").read_bytes() == (unbroken / "teacher/policy.pt").read_bytes()
    assert "new: network.aux_head" in (unbroken / "train.log").read_text()


def test_a_run_stopped_in_and_between_all_stages_ends_as_an_unbroken_one(tmp_path, unbroken, monkeypatch):
    """Each attempt stops at its second rollout, or just after it has finished a stage."""
    collect, finish, stops = Collector.collect, trainer._Run.finish, []

    def collect_once(*arguments):
        if calls.append(1) or len(calls) == 2:
            stops.append("within")
            raise Interrupted(2)
        return collect(*arguments)

    def finish_and_die(*arguments):
        finish(*arguments)
        stops.append("after")
        raise SystemExit

    monkeypatch.setattr(Collector, "collect", collect_once)
    monkeypatch.setattr(trainer._Run, "finish", finish_and_die)
    for _ in range(9):
        calls = []
        with pytest.raises((Interrupted, SystemExit)):
            train(tmp_path, "ppg_cartpole", *THREE_STAGES)
    assert stops == ["within", "within", "after"] * 3
    for folder in ("teacher", "initial", ""):
        assert outcome(tmp_path / folder) == outcome(unbroken / folder)


def test_an_edited_stage_makes_another_run(unbroken):
    edited = *THREE_STAGES, f"TrainerConfig.teacher_bindings = {[*STAGE, 'Adam.lr = 0.5']}"
    with pytest.raises(UserError, match=r"teacher: Adam\.lr: 0\.001 there, 0\.5 now"):
        train(unbroken, "ppg_cartpole", *edited)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "TrainerConfig.teacher_bindings = ['Adam.lrr = 1']",
            "teacher_bindings 'Adam.lrr = 1': Adam has no parameter",
        ),
        ("MlpEncoder.activation = 'relu'", "dagger_cartpole.gin does not fit this run"),
        ("TrainerConfig.initial_policy = 'runs/first'", "these lines are for a conf"),
        ("TrainerConfig.teacher = 'ppo_cartpol.gin'", "Did you mean 'ppo_cartpole.gin'"),
    ],
)
def test_a_mistake_in_any_stage_shows_before_the_first_trains(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, "ppg_cartpole", *THREE_STAGES, line)
    assert not (tmp_path / "teacher").exists()


def test_a_stage_that_cannot_fit_or_would_act_differently_once_trained_is_refused_first(tmp_path):
    huge = [*STAGE, "TrainerConfig.num_iterations = 1e12", "TrainerConfig.num_env_steps = None"]
    huge += ["ImitationAlgorithm.buffer_env_steps = 1e12"]
    with pytest.raises(UserError, match="the run needs"):
        train(tmp_path, "ppg_cartpole", *THREE_STAGES, f"TrainerConfig.initial_policy_bindings = {huge}")
    stage = (
        "TrainerConfig.initial_policy = 'ppo_cartpole.gin'",
        f"TrainerConfig.initial_policy_bindings = {[*BOX]}",
    )
    with pytest.raises(UserError, match="act differently"):
        train(tmp_path, "ppo_cartpole", *BOX, *stage, "NormalProjectionNetwork.squash_mean = True")
    assert not list(tmp_path.rglob("run.json"))


def test_a_teacher_beside_the_users_conf_is_found_again_and_its_task_compared(tmp_path, capsys):
    (tmp_path / "mine.gin").write_text("\n".join(["include 'ppo_cartpole.gin'", *BRIEFLY]))
    lines = "include 'dagger_cartpole.gin'", "NAME = 'mine.gin'", "TrainerConfig.teacher = %NAME", *BRIEFLY
    (tmp_path / "student.gin").write_text("\n".join([*lines, "suite_gym.load.max_episode_steps = 9"]))
    experiment = train(tmp_path / "run", tmp_path / "student")
    shown = capsys.readouterr().out
    assert shown.startswith("First mine trains, as the teacher of student.")
    assert "The teacher's task differs in suite_gym.load.max_episode_steps: the default there, 9 now" in shown
    assert load(tmp_path / "run/config").learning_settings == experiment.learning_settings
    assert list(find_runs(tmp_path)) == ["run"]


@needs_metadrive
def test_a_long_list_of_scenarios_is_cut_short_where_tasks_are_compared(tmp_path, capsys):
    lines = [
        f"TrainerConfig.initial_policy = '{ROOT / 'benchmarks/results/ppo_metadrive_twin_hour'}'",
        f"suite_metadrive.load.scenarios = {[*range(10000, 10100)]}",
    ]
    framework.train_policy("confs/ppo_metadrive_twin.gin", tmp_path, lines, dry_run=True)
    assert "there, [10000, 10001, 10002, …, 10099] now" in capsys.readouterr().out


def test_a_checkpoint_is_an_initial_policy_too(tmp_path):
    train(tmp_path / "first", "ppo_cartpole", *BRIEFLY)
    path = tmp_path / "first/checkpoints/milestone-000001.pt"
    (tmp_path / "alone.pt").write_bytes(path.read_bytes())
    for source in (path, tmp_path / "alone.pt"):
        start_from_policy(algorithm := load("ppo_cartpole").algorithm, str(source))
        torch.testing.assert_close(algorithm.state_dict(), torch.load(path)["state_dict"], rtol=0, atol=0)


def test_a_conf_that_is_its_own_teacher_is_refused(tmp_path):
    (tmp_path / "loop.gin").write_text("include 'dagger_cartpole.gin'\nTrainerConfig.teacher = 'loop.gin'\n")
    with pytest.raises(UserError, match="Does a conf name itself"):
        load(tmp_path / "loop")


def test_a_stage_frees_its_memory_before_the_run_trains(tmp_path, monkeypatch):
    trained, alive, train_one = [], [], trainer._train_one

    def note(experiment, *arguments):
        alive.append([each() is not None for each in trained])
        trained.append(weakref.ref(experiment.algorithm))
        train_one(experiment, *arguments)

    monkeypatch.setattr(trainer, "_train_one", note)
    run = train(tmp_path, "dagger_cartpole", *BRIEFLY, f"TrainerConfig.teacher_bindings = {list(BRIEFLY)}")
    assert alive == [[], [False]] and "Stage 1:      ppo_cartpole in teacher/" in run.describe(tmp_path)
