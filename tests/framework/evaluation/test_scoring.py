import json
import shlex

import gymnasium
import pytest
import torch

from framework.collect.episode import Episode
from framework.collect.seeding import evaluation_seeds
from framework.core.errors import NonFiniteError, UserError
from framework.evaluation.request import Evaluation
from framework.evaluation.scorecard import format_scorecard
from framework.evaluation.scoring import _summarize
from framework.run.saved_run import score_run
from tests.support import BRIEFLY, probe, run, train


def workers(count):
    return [f"create_environment.num_workers = {count}"]


@pytest.mark.parametrize("num_workers", [0, 1, 3, 4])
def test_short_episodes_are_not_favoured(tmp_path, monkeypatch, num_workers):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    train(tmp_path, "ppo_cartpole", *probe("ShortOrLong"), *BRIEFLY)
    scores = score_run(Evaluation(tmp_path, 6, seed=1, gin_params=workers(num_workers)))
    assert (scores["returns"], scores["mean_return"], scores["mean_length"]) == ([50, 2] * 3, 26, 26)
    assert [each["seed"] for each in scores["worst"]] == [2, 4, 6, 1, 3]


def test_an_episode_follows_from_its_seed_alone_also_when_sampled(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Dice"), *BRIEFLY)
    sampled = score_run(Evaluation(tmp_path, 5, is_sampled=True), with_baselines=False)
    later = score_run(Evaluation(tmp_path, 3, seed=2, gin_params=workers(2), is_sampled=True))
    greedy = score_run(Evaluation(tmp_path, 5))
    assert later["returns"] == sampled["returns"][2:] != greedy["returns"][2:]
    assert (sampled["actions"], greedy["actions"]) == ("sampled", "greedy")


def test_a_normalised_run_scores_in_a_new_process_as_it_did_in_training(tmp_path):
    normalized = "TrainerConfig.data_transformer_ctor = @ObservationNormalizer"
    train(tmp_path, "ppo_cartpole", *probe("Match"), normalized, "TrainerConfig.num_iterations = 4")
    policy_file = (tmp_path / "policy.pt").read_bytes()
    for checkpoint in (tmp_path / "checkpoints").iterdir():
        checkpoint.unlink()
    assert json.loads(run("evaluate", "--root_dir", tmp_path, "--json").stdout)["returns"] == [1] * 20
    assert (tmp_path / "policy.pt").read_bytes() == policy_file


def test_the_returns_are_those_of_a_plain_loop(tmp_path):
    algorithm = train(tmp_path, "ppo_pendulum", *BRIEFLY).algorithm
    env, expected = gymnasium.make("Pendulum-v1"), []
    for seed in evaluation_seeds("test", 2, 7):
        observation, total = env.reset(seed=seed)[0], 0
        for _ in range(200):
            action = algorithm.greedy_action(
                algorithm.live_input({"observation": torch.tensor(observation)[None]})
            )
            observation, reward, *_ = env.step(action.detach().numpy()[0])
            total += reward
        expected.append(total)
    assert score_run(Evaluation(tmp_path, 2, seed=7))["returns"] == pytest.approx(expected)


def test_baselines_drive_the_same_episodes_and_obey_the_mask(tmp_path):
    train(tmp_path, "dqn_cartpole", *probe("Masked", masks=[[1, 1, 1], [0, 1, 1], [1, 1, 1]]), *BRIEFLY)
    scores = score_run(Evaluation(tmp_path, 60), with_baselines=True)
    random, *constant = scores["baselines"].values()
    assert list(scores["baselines"]) == ["random", "always 0", "always 1", "always 2"]
    assert [each["mean_return"] for each in constant] == [1, 2, 4]
    assert set(random["returns"]) == {1, 2, 3, 4}
    assert constant[0]["policy_lead"] == scores["mean_return"] - 1


def test_a_continuous_action_gets_a_few_constants(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Match", action="box"), *BRIEFLY)
    baselines = score_run(Evaluation(tmp_path, 2), with_baselines=True)["baselines"]
    assert list(baselines)[1:] == [f"always {each:.2f}" for each in (0, 2.5, 5, 7.5, 10)]
    assert baselines["always 5.00"]["returns"] == [0.5, 0.5]


def test_constants_in_a_narrow_range_are_told_apart(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("AnySpaces", action="narrow"), *BRIEFLY)
    baselines = score_run(Evaluation(tmp_path, 1), with_baselines=True)["baselines"]
    assert list(baselines)[1:] == [f"always {each / 1000:.5f}" for each in (-4, -2, 0, 2, 4)]


def test_a_fault_names_the_seed_that_play_takes(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Spoilt", part="reward", value="nan", at=1), *BRIEFLY)
    with pytest.raises(NonFiniteError, match=r"with seed 1500000006 \(--seed 6\)"):
        score_run(Evaluation(tmp_path, 3, seed=4))


def test_the_scorecard_as_text(tmp_path):
    root_dir = tmp_path / "my run; echo"
    train(root_dir, "ppo_cartpole", *probe("ShortOrLong"), *BRIEFLY)
    evaluation = Evaluation(root_dir, 2, seed=3, is_sampled=True)
    *lines, last = format_scorecard(score_run(evaluation), evaluation).splitlines()
    assert lines == [
        "tests.probes:ShortOrLong-v0: the last policy after 160 steps, sampled actions, 2 test episodes "
        "(seeds 3 to 4)",
        "",
        "          mean        95% interval",
        "return   26.00   -278.95 to 330.95",
        "length   26.00      1.00 to 330.95",
        "",
        "worst episodes   return   length",
        "seed 4             2.00        2",
        "seed 3            50.00       50",
        "",
    ]
    assert shlex.split(last)[-7:-2] == ["--root_dir", str(root_dir), "--seed", "4", "--sample"]


def test_an_episode_metric_is_averaged_and_replaces_no_score(tmp_path):
    reporting = probe("Reporting", metrics={"length": 1, "laps": 2, "won": True})
    train(tmp_path, "ppo_cartpole", *reporting, *BRIEFLY)
    scores = score_run(Evaluation(tmp_path, 2))
    assert (scores["mean_length"], scores["mean_laps"], scores["won_rate"]) == (5, 2, 1)


def test_an_endless_episode_is_cut_and_counted_as_a_timeout(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Endless"), *BRIEFLY)
    scores = score_run(Evaluation(tmp_path, 1))
    assert (scores["mean_length"], scores["timeout_rate"]) == (10_000, 1)
    limited = Evaluation(tmp_path, 1, gin_params=["suite_gym.load.max_episode_steps = 7"])
    assert score_run(limited)["mean_length"] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_episodes": 0}, "--num_episodes must be"),
        ({"seed": -1}, "--seed must be"),
        ({"gin_params": ["create_environment.env_name = 'Acrobot-v1'"]}, "Undo the change"),
        ({"gin_params": ["MlpEncoder.hidden_sizes = [8]"]}, "does not affect the environment"),
        ({"gin_params": ["GAMMA = 0.5"]}, "does not affect the environment"),
    ],
)
def test_mistakes_are_refused(tmp_path, settings, message):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    with pytest.raises(UserError, match=message):
        score_run(Evaluation(tmp_path, **{"num_episodes": 1, **settings}))


def test_a_costs_interval_stays_above_zero():
    episodes = [Episode(0, seed, 1.0, 1, {"cost": cost}) for seed, cost in enumerate([0.0, 0.0, 3.0])]
    assert _summarize(episodes, 0, {})["intervals"]["mean_cost"] == (0, pytest.approx(5.3027, 1e-4))
