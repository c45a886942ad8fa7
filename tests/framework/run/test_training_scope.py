"""What shapes training never changes a score, and returns of different rewards are never ranked."""

import sys

import gin
import gymnasium
import pytest

import framework
from framework.core.errors import UserError
from framework.reports.comparison import compare
from framework.reports.runs import find_runs, read_run
from framework.reports.writing import write_report
from framework.sweeps.sweep import sweep
from tests.support import BRIEFLY, load, metrics, needs_metadrive, train

LIMIT = "suite_gym.load.max_episode_steps"
VALIDATED = "TrainerConfig.evaluate = True", "TrainerConfig.num_eval_episodes = 1"


@gin.configurable
def step_bonus(state, bonus=1.0, no_literal=sys.version_info):
    return bonus + 0 * state.speed


step_bonus.works_on_arrays = True


@gin.configurable(denylist=["env_name"])
def paying(env_name, bonus=0):
    return gymnasium.wrappers.TransformReward(gymnasium.make(env_name), lambda reward: reward + bonus)


def comparisons(folder):
    return compare(read_run(*each) for each in find_runs(folder).items())


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_line_for_training_reaches_neither_validation_nor_a_score(tmp_path, num_workers):
    lines = f"{LIMIT} = 5", f"training/{LIMIT} = 2", f"create_environment.num_workers = {num_workers}"
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *VALIDATED, *lines)
    last = metrics(tmp_path)[-1]
    assert (last["average_return"], last["eval_average_return"]) == (2, 5)
    scores = framework.evaluate_policy(tmp_path, 1)
    assert scores["mean_return"] == 5 and f"training/{LIMIT}" not in scores["task"]["settings"]


def test_options_for_training_add_to_the_tasks():
    experiment = load(
        "dqn_intersection",
        "suite_highway.load.config = {'duration': 3}",
        "training/suite_highway.load.stock_stepping = True",
    )
    for environments, pay in ((experiment.environments, 4), (experiment.scored_environments, 1)):
        options = environments.spec.kwargs["config"]
        assert (options["duration"], options["arrived_reward"]) == (3, pay)
    assert "training/suite_highway.load.config = {'arrived_reward': 4}\n" in experiment.conf.text()


def test_a_sweep_over_an_unmarked_setting_of_ones_own_loader_asks_about_it(tmp_path, capsys):
    (conf := tmp_path / "sweep.gin").write_text(
        "include 'ppo_cartpole.gin'\nSweep.grid = {'paying.bonus': [0, 1]}"
    )
    sweep(conf, ["create_environment.env_load_fn = @paying"], tmp_path, is_dry_run=True)
    assert "as if paying.bonus left the task alone" in capsys.readouterr().err


@needs_metadrive
def test_a_term_for_training_is_the_twins_alone_and_its_defaults_are_saved():
    experiment = load(
        "ppo_metadrive_quick", "training/suite_metadrive.load.extra_reward_terms = [@step_bonus]"
    )
    assert "step_bonus" in experiment.environments.simulator._task.reward_terms
    assert "step_bonus" not in experiment.scored_environments.simulator._task.reward_terms
    assert experiment.reward_settings["scored"] == load("ppo_metadrive_quick").reward_settings["scored"]
    assert "step_bonus.bonus = 1.0" in experiment.conf.text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["training/suite_highway.load.mask_actions = True"], "change what a policy observes or does"),
        (["training/DQNLoss.gamma = 0.5"], "nothing builds DQNLoss in the scope 'training'"),
        (
            ["suite_highway.load.reward_terms = [@step_bonus]", "training/step_bonus.bonus = 2"],
            "nothing builds step_bonus",
        ),
    ],
)
def test_a_line_that_training_could_not_follow_is_refused(lines, message):
    with pytest.raises(UserError, match=message):
        load("dqn_highway", *lines)


def test_a_terms_own_settings_count_towards_the_scored_reward():
    lines = "suite_highway.load.reward_terms = [@step_bonus]", "step_bonus.bonus = 2"
    assert load("dqn_highway", *lines).reward_settings["scored"]["step_bonus.bonus"] == "2"


def test_a_sweep_over_the_scored_task_has_no_winner_and_its_report_no_joint_ranking(tmp_path, capsys):
    conf = tmp_path / "sweep.gin"
    conf.write_text("\n".join(["include 'ppo_cartpole.gin'", *BRIEFLY, "Sweep.seeds = 1"]))
    with pytest.raises(UserError, match=f"differ in {LIMIT}.*training/"):
        sweep(conf, [f"Sweep.search = {{'{LIMIT}': (2, 5)}}"], tmp_path / "runs")
    sweep(conf, [f"Sweep.grid = {{'{LIMIT}': [2, 5]}}"], tmp_path / "runs")
    assert "There is no winner" in capsys.readouterr().out and not (tmp_path / "runs/best.gin").exists()
    assert [(each.task, len(each.groups)) for each in comparisons(tmp_path / "runs")] == [
        ({LIMIT: "2"}, 1),
        ({LIMIT: "5"}, 1),
    ]
    assert f"{LIMIT} = 5" in write_report(tmp_path / "runs").read_text()


@pytest.mark.parametrize("lines", [(), VALIDATED])
def test_runs_that_training_shapes_otherwise_are_ranked_by_validation_alone(tmp_path, lines):
    for limit in (2, 5):
        train(tmp_path / str(limit), "ppo_cartpole", *BRIEFLY, *lines, f"training/{LIMIT} = {limit}")
    (comparison,) = comparisons(tmp_path)
    assert list(comparison.rankings) == ["eval_average_return"] * bool(lines)
    assert ("Not ranked by training return" in write_report(tmp_path).read_text()) == (not lines)
