"""Environments as users write them either train rightly, or get one message."""

import pytest
import torch

import framework
from framework.core.errors import UserError
from tests.awkward import awkward
from tests.support import BRIEFLY, load, metrics, train

CNN = "DefaultEncoder.image_encoder_ctor = @ImpalaEncoder", "ImpalaEncoder.cnn_channel_list = [2]"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (awkward("OldStep"), "OldStep-v0 follows the old Gym API"),
        ((*awkward("OldStep"), "suite_gym.load.max_episode_steps = 5"), "old Gym API"),
        ((*awkward("OldStep"), "create_environment.num_workers = 1"), "old Gym API"),
        (awkward("OldReset"), "old Gym API"),
        (awkward("BareReset"), "old Gym API"),
        (awkward("WithMetrics", metrics={"gaps": [1.0, 2.0]}), r"has \[1.0, 2.0\] as 'gaps'"),
        (awkward("WithMetrics", metrics={"end": "crash"}), "has 'crash' as 'end'"),
        (awkward("WithMetrics", metrics=[1]), "is a list. Make it a dict"),
        (awkward("Category", value=2), "gave 2 as 'observation'.*only -1 to 1"),
        (awkward("Category", size=10**9), "1,000,000,000 categories in its 'observation'"),
        (awkward("Category", num_actions=10**9), "1,000,000,000 categories in its 'action'"),
    ],
)
def test_a_mistake_is_named_once_and_not_retried(tmp_path, capsys, lines, message):
    with pytest.raises(UserError, match=message) as refusal:
        train(tmp_path, "ppo_cartpole", *BRIEFLY, *lines)
    assert "Traceback" not in refusal.value.message and "failure" not in capsys.readouterr().err


def test_a_reset_without_options_trains_and_is_scored(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *awkward("NoOptions"))
    assert framework.evaluate_policy(tmp_path, 2)["mean_return"] == 1


def test_a_metric_named_like_one_of_the_scorecards_is_kept(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *awkward("WithMetrics", metrics={"length": 456.0, "return": 7}))
    scores = framework.evaluate_policy(tmp_path, 2)
    assert [scores[f"mean_{name}"] for name in ("length", "reported_length", "reported_return")] == [
        1,
        456,
        7,
    ]


def test_wrappers_that_keep_statistics_are_refused_with_the_line_that_replaces_them():
    with pytest.raises(UserError, match=r"ctor = \[@ObservationNormalizer, @RewardNormalizer\]"):
        load("ppo_cartpole", *awkward("Normalised"))


@pytest.mark.parametrize("limit", [None, 5])
def test_a_step_of_six_values_has_its_cost(tmp_path, limit):
    train(
        tmp_path,
        "ppo_cartpole",
        *BRIEFLY,
        *awkward("SixValues"),
        f"suite_gym.load.max_episode_steps = {limit}",
    )
    assert (metrics(tmp_path)[-1]["average_return"], metrics(tmp_path)[-1]["mean_cost"]) == (1, 3)


def test_an_environments_own_verdict_is_its_success(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *awkward("SixValues"))
    assert (
        metrics(tmp_path)[-1]["success_rate"] == 1 == framework.evaluate_policy(tmp_path, 2)["success_rate"]
    )


@pytest.mark.parametrize("shape", [(16, 20, 3), (3, 16, 20)])
def test_a_stack_of_images_is_one_image(shape):
    algorithm = load("ppo_cartpole", *awkward("Stacked", shape=shape), *CNN).algorithm
    assert algorithm.network.encoder.image_encoders[0].stacks[0].in_channels == 6
    stack = torch.randint(256, (1, 2, *shape)).byte()
    seen = algorithm.live_input({"observation": stack})["observation"]
    assert seen[0, 4].equal(stack[0, 1, 1] if shape[0] == 3 else stack[0, 1, :, :, 1])
