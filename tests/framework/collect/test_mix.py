"""Several tasks as one environment."""

import pytest

import framework
from framework.core.errors import UserError
from tests.support import load, metrics, train

MIX = (
    "create_environment.env_load_fn = @task_mix",
    "create_environment.env_name = 'tests.probes:Counter-v0'",
    "task_mix.tasks = {'short': @short/suite_gym.load, 'long': @long/suite_gym.load}",
    "task_mix.weights = {'short': 3}",
    "short/suite_gym.load.env_kwargs = {'length': 2}",
    "long/suite_gym.load.env_kwargs = {'length': 6}",
)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_each_task_has_its_share_and_its_metrics(tmp_path, num_workers):
    brief = "TrainerConfig.num_iterations = 1", f"create_environment.num_workers = {num_workers}"
    train(tmp_path, "ppo_cartpole", *MIX, *brief)
    for scores in (metrics(tmp_path)[-1], framework.evaluate_policy(tmp_path, 100)):
        assert (scores["mean_return_in_short"], scores["mean_return_in_long"]) == (2, 6)
    assert scores["mean_return"] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("task_mix.weights = {'shrot': 2}", "no task 'shrot'. Did you mean 'short'"),
        ("task_mix.tasks = {'one': @suite_gym.load}", "two tasks or more"),
        ("logn/suite_gym.load.max_episode_steps = 5", "nothing builds suite_gym.load in the scope 'logn'"),
    ],
)
def test_a_wrong_mix_is_refused(line, message):
    with pytest.raises(UserError, match=message):
        load("ppo_cartpole", *MIX, line)
