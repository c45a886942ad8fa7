from dataclasses import replace

import pytest

from framework.collect.curriculum import CurriculumEnv, seed_with_difficulty
from framework.collect.seeding import SEED_RANGES, split_of
from framework.core.errors import UserError
from framework.reports.comparison import compare
from framework.reports.runs import find_runs, read_run
from tests.probes import Graded
from tests.support import BRIEFLY, load, metrics, outcome, probe, train

RAMP = (
    *BRIEFLY,
    *probe("Graded"),
    "create_environment.difficulty = @ramp/LinearSchedule()",
    "ramp/LinearSchedule.start = 0",
    "ramp/LinearSchedule.end = 1",
    "ramp/LinearSchedule.duration_env_steps = 320",
    "create_environment.num_parallel_environments = 8",
)


@pytest.mark.parametrize(("difficulty", "seen"), [(0, 0), (0.004, 0), (0.374, 0.37), (1, 1)])
def test_a_training_seed_carries_its_difficulty(difficulty, seen):
    env = CurriculumEnv(Graded())
    for seed in (0, 123_456_789, SEED_RANGES["train"][-1]):
        graded = seed_with_difficulty(seed, difficulty)
        assert split_of(graded) == "train" and env.reset(seed=graded)[0] == pytest.approx([seen])


def test_training_follows_the_schedule_and_evaluation_does_not(tmp_path):
    evaluating = "TrainerConfig.evaluate = True", "TrainerConfig.eval_interval = 1"
    train(tmp_path, "ppo_cartpole", *RAMP, *evaluating, "TrainerConfig.num_iterations = 8")
    first, *_, last = lines = metrics(tmp_path)
    assert [line["curriculum/difficulty"] for line in lines] == pytest.approx(
        [0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1]
    )
    assert first["average_return"] == 0 and first["eval_average_return"] >= 3
    assert last["average_return"] == last["average_episode_length"]


def test_a_resume_rebuilds_episodes_at_their_own_difficulty(tmp_path, capsys):
    train(tmp_path / "straight", "ppo_cartpole", *RAMP, "TrainerConfig.num_iterations = 4")
    for settings in ([], ["TrainerConfig.num_iterations = 4", "create_environment.num_workers = 2"]):
        train(tmp_path / "resumed", "ppo_cartpole", *RAMP, *settings)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "straight")
    assert "could not be rebuilt" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ramp/LinearSchedule.end = 2", "must stay from 0 to 1"),
        ("create_environment.env_name = 'CartPole-v1'", "CartPole-v1 takes no difficulty"),
    ],
)
def test_a_mistake_is_refused(setting, message):
    with pytest.raises(UserError, match=message):
        load("ppo_cartpole", *RAMP, setting)


def test_a_schedule_that_strays_midway_is_stopped():
    environments = replace(
        load("ppo_cartpole", *RAMP).environments, difficulty=lambda steps: 1.5 * (steps == 80)
    )
    with pytest.raises(UserError, match=r"gives 1\.5 after 80 steps"):
        environments.difficulty_at(80)


def test_a_falling_schedule_gets_a_warning():
    assert not load("ppo_cartpole", *RAMP).warnings
    (warning,) = load(
        "ppo_cartpole", *RAMP, "ramp/LinearSchedule.start = 1", "ramp/LinearSchedule.end = 0"
    ).warnings
    assert "falls from 1 to 0" in warning


@pytest.mark.parametrize(("evaluates", "noted"), [(False, ["ramp/LinearSchedule.end"]), (True, [])])
def test_a_report_notes_a_curriculum_that_changes_the_score(tmp_path, evaluates, noted):
    for end in (0.5, 1):
        settings = f"ramp/LinearSchedule.end = {end}", f"TrainerConfig.evaluate = {evaluates}"
        train(tmp_path / str(end), "ppo_cartpole", *RAMP, *settings)
    (comparison,) = compare(read_run(*each) for each in find_runs(tmp_path).items())
    assert comparison.task_differences == noted
