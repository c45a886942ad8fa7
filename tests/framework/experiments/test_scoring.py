import pytest

from framework.errors import UserError
from framework.experiments.scoring import score_run
from tests.support import BRIEFLY, probe, train


@pytest.mark.parametrize("num_workers", [0, 1, 3, 4])
def test_short_episodes_are_not_favoured(tmp_path, num_workers):
    train(tmp_path, "ppo_cartpole", *probe("ShortOrLong"), *BRIEFLY)
    scores = score_run(tmp_path, 6, seed=1, gin_params=[f"create_environment.num_workers = {num_workers}"])
    assert scores == {"episodes": 6, "mean_return": 26, "mean_length": 26, "returns": [50, 2] * 3}


def test_an_episode_metric_is_averaged_and_replaces_no_score(tmp_path):
    train(
        tmp_path, "ppo_cartpole", *probe("Reporting", metrics={"length": 1, "laps": 2, "won": True}), *BRIEFLY
    )
    scores = score_run(tmp_path, 2)
    assert (scores["mean_length"], scores["mean_laps"], scores["won_rate"]) == (5, 2, 1)


def test_an_endless_episode_is_cut(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Endless"), *BRIEFLY)
    assert score_run(tmp_path, 1)["mean_length"] == 10_000
    assert score_run(tmp_path, 1, gin_params=["suite_gym.load.max_episode_steps = 7"])["mean_length"] == 7


@pytest.mark.parametrize(
    ("num_episodes", "gin_params", "message"),
    [
        (0, [], "--num_episodes must be"),
        (1, ["create_environment.env_name = 'Acrobot-v1'"], "Undo the change"),
        (1, ["MlpEncoder.hidden_sizes = [8]"], "does not affect the environment"),
        (1, ["GAMMA = 0.5"], "does not affect the environment"),
    ],
)
def test_mistakes_are_refused(tmp_path, num_episodes, gin_params, message):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    with pytest.raises(UserError, match=message):
        score_run(tmp_path, num_episodes, gin_params=gin_params)
