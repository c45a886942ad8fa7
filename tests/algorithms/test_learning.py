"""The algorithms on probe environments whose answers are known."""

import numpy as np
import pytest

from framework import load_policy
from framework.collect.seeding import evaluation_seeds
from framework.evaluation.exporting import export_run
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from tests.probes import Beacon
from tests.support import metrics, probe, train

both = pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])
SMALL = ("TrainerConfig.unroll_length = 12", "TrainerConfig.num_updates_per_train_iter = 5")
NORMALISED = "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer]"
QUICK_DQN = (
    "TrainerConfig.num_iterations = 30",
    "TrainerConfig.mini_batch_size = 32",
    "TargetNetwork.interval_env_steps = 20",
    "DQNAlgorithm.initial_collect_env_steps = 0",
    "rate/LinearSchedule.duration_env_steps = 3000",
)


def iterations(count):
    return (*SMALL, f"TrainerConfig.num_iterations = {count}")


@both
@pytest.mark.parametrize("transformers", ["None", "@RewardNormalizer"])
def test_a_time_limit_is_not_terminal(tmp_path, conf, transformers):
    chain = f"TrainerConfig.data_transformer_ctor = {transformers}"
    train(tmp_path, conf, *probe("TimeLimited"), *iterations(80), "GAMMA = 0.9", chain)
    assert load_policy(tmp_path).value(np.ones(1)) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("n_steps", [1, 3, 8])
def test_a_time_limit_is_not_terminal_under_dqn(tmp_path, n_steps):
    train(
        tmp_path,
        "dqn_cartpole",
        *probe("TimeLimited"),
        *QUICK_DQN,
        "GAMMA = 0.9",
        f"DQNLoss.n_steps = {n_steps}",
    )
    assert load_policy(tmp_path).value(np.ones(1)) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("switched_on", [False, True])
def test_dqn_learns_the_values_of_legal_actions_with_every_switch(tmp_path, switched_on):
    switches = [
        f"{name} = {switched_on}" for name in ("DQNLoss.double_q", "QNetwork.dueling", "Replay.prioritized")
    ]
    others = (
        "DQNAlgorithm.exploration = @Boltzmann()",
        "TargetNetwork.tau = 0.5",
        "DQNLoss.td_error_loss_fn = @element_wise_squared_loss",
    )
    masked = probe("Masked", masks=[[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]])
    train(
        tmp_path,
        "dqn_cartpole",
        *masked,
        *QUICK_DQN,
        "GAMMA = 0.5",
        "DQNLoss.n_steps = 1",
        *switches,
        *others * switched_on,
    )
    policy = load_policy(tmp_path)
    seen = [{"step": step, "action_mask": np.arange(3) < 3 - step} for step in range(3)]
    assert [policy.act(each) for each in seen] == [2, 1, 0]
    assert [policy.value(each) for each in seen] == pytest.approx([2.5, 1, 0], abs=0.05)


def test_a_shift_reaches_the_values_and_not_the_logged_returns(tmp_path):
    shift = "TrainerConfig.data_transformer_ctor = @RewardShifting", "RewardShifting.bias = -3"
    train(tmp_path, "dqn_cartpole", *probe("Counter", shows_seed=False), *QUICK_DQN, "GAMMA = 0.5", *shift)
    assert [load_policy(tmp_path).value([0, step]) for step in range(3)] == pytest.approx(
        [-3.5, -3, -2], abs=0.1
    )
    assert {line["average_return"] for line in metrics(tmp_path)} == {3}


@pytest.mark.parametrize("num_environments", [8, 32])
@pytest.mark.parametrize("conf", ["dqn_cartpole", "ppo_cartpole", "ppg_cartpole"])
def test_the_beacon_is_learnt_and_the_no_op_is_not(tmp_path, conf, num_environments):
    size = (
        f"create_environment.num_parallel_environments = {num_environments}",
        f"TrainerConfig.unroll_length = {(128 if 'dqn' in conf else 512) // num_environments}",
        "TrainerConfig.num_env_steps = 1e4",
    )
    train(tmp_path, conf, *probe("Beacon"), *size, "GAMMA = 0.9")
    env, best = Beacon(), 0.0
    for seed in evaluation_seeds("test", 20):
        env.reset(seed=seed)
        best += sum(env.step(env.best_action())[1] for _ in range(24)) / 20
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] > 0.9 * best > 5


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
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] > 0.85


def test_the_beta_head_learns_and_is_exported(tmp_path):
    head = "DisjointPolicyValueNetwork.continuous_projection_net_ctor = @BetaProjectionNetwork"
    train(tmp_path, "ppo_cartpole", *probe("Match", action="box"), *iterations(25), NORMALISED, head)
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] > 0.85
    assert "actions within" in export_run(tmp_path, "last", tmp_path / "policy.onnx")[-1]


def test_the_stable_head_learns_through_tanh(tmp_path):
    head = [
        "DisjointPolicyValueNetwork.continuous_projection_net_ctor = @StableNormalProjectionNetwork",
        "StableNormalProjectionNetwork.scale_distribution = True",
        "StableNormalProjectionNetwork.state_dependent_std = True",
    ]
    train(tmp_path, "ppg_cartpole", *probe("Match", action="box"), *iterations(25), NORMALISED, *head)
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] > 0.85


@both
@pytest.mark.parametrize("bfloat16", [False, True])
def test_pictures_are_learnt_through_a_shared_encoder(tmp_path, conf, bfloat16):
    network = (
        "ImpalaEncoder.cnn_channel_list = [8]",
        f"ImpalaEncoder.bfloat16 = {bfloat16}",
        "DisjointPolicyValueNetwork.is_sharing_encoder = True",
    )
    train(tmp_path, conf, *probe("Match", picture=True), *iterations(8), *network)
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] == 1


def test_a_frame_stack_remembers(tmp_path):
    stack = "TrainerConfig.data_transformer_ctor = @FrameStacker", "FrameStacker.stack_size = 2"
    train(tmp_path, "ppo_cartpole", *probe("Recall"), *iterations(15), *stack)
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] == 1
