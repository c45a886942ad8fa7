"""PPO and PPG on probe environments whose answers are known."""

import numpy as np
import pytest

from framework import load_policy
from framework.experiments.scoring import score_run
from tests.support import metrics, probe, train

both = pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])
SMALL = ("TrainerConfig.unroll_length = 12", "TrainerConfig.num_updates_per_train_iter = 5")
NORMALISED = "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer]"


def iterations(count):
    return (*SMALL, f"TrainerConfig.num_iterations = {count}")


@both
@pytest.mark.parametrize("transformers", ["None", "@RewardNormalizer"])
def test_a_time_limit_is_not_terminal(tmp_path, conf, transformers):
    chain = f"TrainerConfig.data_transformer_ctor = {transformers}"
    train(tmp_path, conf, *probe("TimeLimited"), *iterations(80), "GAMMA = 0.9", chain)
    assert load_policy(tmp_path).value(np.ones(1)) == pytest.approx(10, abs=0.3)


@both
def test_values_end_at_a_termination(tmp_path, conf):
    train(tmp_path, conf, *probe("Counter"), *iterations(40), "GAMMA = 0.5", NORMALISED)
    values = [load_policy(tmp_path).value([500, step]) for step in range(3)]
    assert values == pytest.approx([1.75, 1.5, 1], abs=0.1)
    assert {(line["average_return"], line["average_episode_length"]) for line in metrics(tmp_path)} == {
        (3, 3)
    }


@both
@pytest.mark.parametrize("action", ["discrete", "multi_discrete", "multi_binary", "box"])
def test_each_head_learns_and_the_loaded_policy_keeps_its_statistics(tmp_path, conf, action):
    # Under noise as wide as the box, the best mean would lie at its edge.
    narrow = ["NormalProjectionNetwork.init_std = 0.2"] if action == "box" else []
    train(tmp_path, conf, *probe("Match", action=action), *iterations(25), NORMALISED, *narrow)
    assert score_run(tmp_path, 20)["mean_return"] > 0.85


def test_the_stable_head_learns_through_tanh(tmp_path):
    head = [
        "DisjointPolicyValueNetwork.continuous_projection_net_ctor = @StableNormalProjectionNetwork",
        "StableNormalProjectionNetwork.scale_distribution = True",
        "StableNormalProjectionNetwork.state_dependent_std = True",
    ]
    train(tmp_path, "ppg_cartpole", *probe("Match", action="box"), *iterations(25), NORMALISED, *head)
    assert score_run(tmp_path, 20)["mean_return"] > 0.85


@both
def test_pictures_are_learnt_through_a_shared_encoder(tmp_path, conf):
    network = "ImpalaEncoder.cnn_channel_list = [8]", "DisjointPolicyValueNetwork.is_sharing_encoder = True"
    train(tmp_path, conf, *probe("Match", picture=True), *iterations(8), *network)
    assert score_run(tmp_path, 20)["mean_return"] == 1


def test_a_frame_stack_remembers(tmp_path):
    stack = "TrainerConfig.data_transformer_ctor = @FrameStacker", "FrameStacker.stack_size = 2"
    train(tmp_path, "ppo_cartpole", *probe("Recall"), *iterations(15), *stack)
    assert score_run(tmp_path, 20)["mean_return"] == 1
