import io

import pytest
import torch
from PIL import Image

from framework import load_policy
from framework.core.errors import UserError
from tests.probes import Fickle
from tests.support import BRIEFLY, events, load, metrics, probe, train

EVALUATING = "TrainerConfig.evaluate = True", "TrainerConfig.num_eval_episodes = 1"


def test_evaluation_leaves_training_as_it_was(tmp_path):
    statistics = "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @FrameStacker]"
    settings = *BRIEFLY, *probe("Dice"), statistics, "TrainerConfig.num_iterations = 5"
    plain = train(tmp_path / "plain", "ppo_cartpole", *settings)
    evaluated = train(tmp_path, "ppo_cartpole", *settings, *EVALUATING, "TrainerConfig.eval_interval = 2")
    assert [line["iteration"] for line in metrics(tmp_path) if "eval_average_return" in line] == [2, 4, 5]
    torch.testing.assert_close(evaluated.algorithm.state_dict(), plain.algorithm.state_dict(), rtol=0, atol=0)


def test_the_best_policy_is_kept_beside_the_last_also_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(Fickle, "evaluations", 0)
    settings = *BRIEFLY, *probe("Fickle"), *EVALUATING, "TrainerConfig.eval_interval = 1"
    second = train(tmp_path, "ppo_cartpole", *settings).algorithm
    train(tmp_path, "ppo_cartpole", *settings, "TrainerConfig.num_iterations = 4")
    assert [line["eval_average_return"] for line in metrics(tmp_path)] == [1, 5, 3, 1]
    best, last = load_policy(tmp_path, "best"), load_policy(tmp_path)
    assert (best.env_steps, last.env_steps) == (160, 320)
    torch.testing.assert_close(best.algorithm.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_run_without_evaluation_says_how_to_get_a_best_policy(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY)
    with pytest.raises(UserError, match="evaluate is True"):
        load_policy(tmp_path, "best")


def test_tensorboard_gets_sample_observations_and_a_video(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *EVALUATING, "TrainerConfig.summarize_eval_video = True")
    assert [each.step for each in events(tmp_path / "train").Images("observation/samples")] == [1, 2]
    (video,) = events(tmp_path / "eval").Images("video/first_episode")
    num_frames = Image.open(io.BytesIO(video.encoded_image_string)).n_frames
    assert num_frames == metrics(tmp_path)[-1]["eval_average_episode_length"] + 1


def test_a_failing_video_is_dropped_and_the_run_goes_on(tmp_path, capsys):
    recording = "TrainerConfig.summarize_eval_video = True", "TrainerConfig.eval_interval = 1"
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *probe("BadPainter"), *EVALUATING, *recording)
    assert capsys.readouterr().err.count("from 0 to 255, not float64") == 1
    assert [line["eval_average_return"] for line in metrics(tmp_path)] == [5, 5]


def test_a_video_needs_evaluation():
    with pytest.raises(UserError, match="records evaluation, which is off"):
        load("ppo_cartpole", "TrainerConfig.summarize_eval_video = True")
