"""Policies with memory: their state at every boundary, against plain loops."""

import numpy as np
import onnxruntime
import pytest
import torch

from framework import load_policy, make_environment
from framework.collect.collector import Collector, Decision
from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.collect.failures import FailureLimit
from framework.config.registry import isolated_gin
from framework.core.errors import UserError
from framework.data.signals import NEXT_STATE_KEY, STATE_KEY
from framework.evaluation.exporting import export_run
from framework.evaluation.request import Evaluation
from framework.networks.recurrent import GRUMemory, LSTMMemory
from framework.run.saved_run import score_run
from framework.training.algorithm import initial_state
from framework.training.logger import Logger
from tests.framework.collect.test_recovery import Unreliable
from tests.probes import Counter
from tests.support import BRIEFLY, collect, load, metrics, outcome, probe, train

GRU, LSTM = (f"TrainerConfig.memory_ctor = @{kind}Memory" for kind in ("GRU", "LSTM"))
SHARED = "DisjointPolicyValueNetwork.is_sharing_encoder = True"
SEQUENCES = "TrainerConfig.mini_batch_length = 4", "TrainerConfig.mini_batch_size = 10"
RECALL = (
    *probe("LongRecall"),
    "GAMMA = 0.99",
    "MlpEncoder.hidden_sizes = (16,)",
    "TrainerConfig.data_transformer_ctor = None",
    "create_environment.num_parallel_environments = 32",
    "TrainerConfig.unroll_length = 62",
    "TrainerConfig.mini_batch_length = 31",
    "TrainerConfig.mini_batch_size = 32",
    "TrainerConfig.num_updates_per_train_iter = 2",
    "TrainerConfig.num_iterations = 12",
)
QUIET = "PPOLoss.td_lambda = 0.3"  # only the last action matters


@pytest.fixture(scope="module")
def recaller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recaller")
    with isolated_gin():
        train(folder, "ppo_cartpole", *RECALL, GRU, SHARED, QUIET, "Adam.lr = 5e-3")
    return folder


@pytest.mark.parametrize("kind", [GRUMemory, LSTMMemory])
def test_a_sequence_is_its_steps_one_by_one_and_no_gradient_crosses_an_episodes_start(kind):
    memory, features = kind(3, 5), torch.randn(2, 4, 3, requires_grad=True)
    state, is_first = torch.randn(2, memory.state_size), torch.tensor([[0, 0, 1, 0], [0, 0, 0, 0]]).bool()
    output, last = memory(features.flatten(0, 1), state, is_first)
    for sequence in range(2):
        own = state[sequence, None]
        for step in range(4):
            expected, own = memory(features[sequence, step, None], own * ~is_first[sequence, step])
            torch.testing.assert_close(output[4 * sequence + step], expected[0])
        torch.testing.assert_close(last[sequence], own[0])
    last.sum().backward()
    assert features.grad.any(2).tolist() == [[False, False, True, True], [True] * 4]


def test_the_collectors_state_is_that_of_the_episode_whatever_fails():
    def count_steps(frames):
        return Decision(torch.zeros(3).long(), next_state=frames[STATE_KEY] + 1)

    buffers = StepBuffers.allocate(Counter.observation_space, 3)
    envs = LocalBatch(lambda: Unreliable(Counter(length=4)), range(3), buffers)
    collector = Collector(envs, 1, 0, [0] * 3, failures=FailureLimit(10**6, lambda text: None), state_size=1)
    for _ in range(30):
        rollout = collector.collect(count_steps, 5)[0]
        steps = rollout.frames.read(rollout.frame_index)["observation"].view(5, 3, 2)[..., 1:]
        assert rollout.signals[STATE_KEY].equal(steps) and rollout.signals[NEXT_STATE_KEY].equal(steps + 1)


@torch.no_grad()
def test_a_truncations_value_comes_from_the_old_episodes_state():
    task = *probe("TimeLimited"), "TrainerConfig.data_transformer_ctor = None"
    experiment = load("ppo_cartpole", *task, LSTM, *SEQUENCES, "TrainerConfig.unroll_length = 12")
    algorithm, values = experiment.algorithm, []
    seen = {"observation": torch.ones(1, 1)} | initial_state(algorithm, 1)
    for _ in range(6):
        values.append(algorithm.value(seen).item())
        seen[STATE_KEY] = algorithm.next_recurrent_state(seen)
    assert abs(values[5] - values[0]) > 0.01
    next_values = algorithm._next_values(collect(experiment))[:, 0]
    assert next_values.tolist() == pytest.approx([*values[1:], *values[1:], *values[1:3]], abs=1e-5)


@pytest.mark.parametrize(("conf", "network"), [("ppo_cartpole", [LSTM]), ("ppg_cartpole", [GRU, SHARED])])
def test_the_first_ratio_of_every_update_is_one(tmp_path, conf, network):
    settings = [
        *BRIEFLY,
        *network,
        "TrainerConfig.num_iterations = 6",
        "TrainerConfig.debug_summaries = True",
    ]
    settings += ["TrainerConfig.mini_batch_length = 4", "TrainerConfig.mini_batch_size = None"]
    settings += ["PPOLoss.importance_ratio_clipping = 1e-5", "TrainerConfig.micro_batch_size = 14"]
    settings += ["TrainerConfig.data_transformer_ctor = [@FrameStacker, @ObservationNormalizer]"]
    if "ppg" in conf:
        settings += [f"PPGAuxOptions.{each}" for each in ("interval = 2", "mini_batch_length = 8")]
        settings += [
            f"PPGAuxOptions.{each}" for each in ("mini_batch_size = None", "num_updates_per_train_iter = 1")
        ]
    train(tmp_path, conf, *settings)
    assert [line["loss/clip_fraction"] for line in metrics(tmp_path)] == [0] * 6
    aux_kl = [line["loss/aux_kl"] for line in metrics(tmp_path) if "loss/aux_kl" in line]
    assert aux_kl == pytest.approx([0] * 3 * ("ppg" in conf), abs=1e-7)


def test_the_auxiliary_phase_sees_the_values_that_acting_saw():
    frozen = (
        "policy/AdamTF.lr = 1e-12",
        "aux/AdamTF.lr = 1e-12",
        "TrainerConfig.num_updates_per_train_iter = 1",
    )
    phase = (
        "interval = 1",
        "mini_batch_length = 10",
        "mini_batch_size = None",
        "num_updates_per_train_iter = 1",
    )
    experiment = load("ppg_cartpole", GRU, *frozen, *(f"PPGAuxOptions.{each}" for each in phase))
    algorithm, rollout, logger = experiment.algorithm, collect(experiment), Logger(debug_summaries=True)
    aux_loss = algorithm.aux_loss
    errors = algorithm._advantages(
        rollout, algorithm._next_values(rollout), aux_loss.gamma, aux_loss.td_lambda
    )
    algorithm.update(rollout, 0, logger)
    assert logger.scalars["loss/aux_value"] == pytest.approx(errors.square().mean().item(), rel=1e-5)


def test_micro_batches_hold_whole_sequences():
    settings = GRU, *BRIEFLY, "TrainerConfig.mini_batch_length = 8", "TrainerConfig.mini_batch_size = None"
    gradients, rollout = [], collect(load("ppo_cartpole", *settings))
    for size in (80, 20, 3):
        algorithm = load("ppo_cartpole", *settings, f"TrainerConfig.micro_batch_size = {size}").algorithm
        algorithm.update(rollout, 0, Logger())
        gradients.append(torch.cat([each.grad.flatten() for each in algorithm.parameters()]))
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2)


def test_stalls_a_lost_worker_and_a_resume_change_nothing(tmp_path):
    settings = *BRIEFLY, GRU, *SEQUENCES, "create_environment.num_parallel_environments = 4"
    flaky = *probe("Flaky", fuse=str(tmp_path / "fuse"), at=6), "TrainerConfig.num_iterations = 5"
    train(tmp_path / "calm", "ppo_cartpole", *settings, *flaky)
    (tmp_path / "fuse").touch()
    two = "create_environment.num_workers = 2"
    train(tmp_path / "hit", "ppo_cartpole", *settings, *flaky, two, "TrainerConfig.num_iterations = 3")
    train(tmp_path / "hit", "ppo_cartpole", *settings, *flaky)
    assert "exit code 3" in (tmp_path / "hit/train.log").read_text()
    assert outcome(tmp_path / "hit") == outcome(tmp_path / "calm")

    stalling = *settings, *probe("Stalling", env_name="CartPole-v1"), "TrainerConfig.num_iterations = 4"
    train(tmp_path / "in_step", "ppo_cartpole", *stalling)
    train(tmp_path / "ahead", "ppo_cartpole", *stalling, two)
    assert outcome(tmp_path / "ahead") == outcome(tmp_path / "in_step")


def test_ppo_recalls_a_cue_for_30_steps(recaller):
    assert score_run(Evaluation(recaller, 20))["mean_return"] == 1


def test_ppg_recalls_it_with_an_lstm(tmp_path):
    phase = (
        "interval = 4",
        "mini_batch_length = 31",
        "mini_batch_size = 128",
        "num_updates_per_train_iter = 1",
    )
    train(
        tmp_path,
        "ppg_cartpole",
        *RECALL,
        LSTM,
        SHARED,
        QUIET,
        "AdamTF.lr = 5e-3",
        *(f"PPGAuxOptions.{it}" for it in phase),
    )
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] == 1


def test_the_loaded_policy_and_the_onnx_file_carry_the_state(recaller, tmp_path):
    assert "next recurrent states within" in export_run(recaller, "last", tmp_path / "policy.onnx")[-1]
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    policy, env = load_policy(recaller), make_environment(recaller)
    for seed in range(4):
        observation, state = env.reset(seed=seed)[0], np.zeros((1, 64), np.float32)
        policy.reset()
        first_value = policy.value(observation)
        for step in range(31):
            inputs = {"observation": observation[None], "recurrent_state": state}
            action, value, state = session.run(["action", "value", "next_recurrent_state"], inputs)
            assert policy.act(observation) == action[0]
            assert policy.value(observation) == pytest.approx(value[0], abs=1e-4)
            assert step or first_value == policy.value(observation)
            observation, reward, *_ = env.step(action[0])
        assert reward == 1


def test_a_student_with_memory_learns_from_a_teacher_with_memory(recaller, tmp_path):
    student = LSTM, "LSTMMemory.hidden_size = 16", SHARED, "TrainerConfig.num_updates_per_train_iter = 8"
    teacher = f"TrainerConfig.teacher = '{recaller}'", "Adam.lr = 1e-2", "TrainerConfig.num_iterations = 4"
    train(
        tmp_path,
        "dagger_cartpole",
        *RECALL,
        *student,
        *teacher,
        "ImitationAlgorithm.prioritized = True",
        "ImitationLoss.feature_weight = 0.01",
    )
    assert score_run(Evaluation(tmp_path, 20))["mean_return"] == 1


def test_a_warm_start_takes_the_memory_or_is_refused(recaller, tmp_path):
    start = (
        *RECALL,
        f"TrainerConfig.initial_policy = '{recaller}'",
        SHARED,
        "TrainerConfig.num_iterations = 1",
    )
    train(tmp_path / "same", "ppo_cartpole", *start, GRU)
    assert metrics(tmp_path / "same")[0]["average_return"] > 0.7
    with pytest.raises(UserError, match="memory_ctor: @GRUMemory there, the default now"):
        train(tmp_path / "without", "ppo_cartpole", *start)


@pytest.mark.parametrize("conf", ["dqn_cartpole", "sac_pendulum"])
def test_dqn_and_sac_refuse_a_memory(conf):
    with pytest.raises(UserError, match=r"cannot train a memory. Use PPO or PPG.*@FrameStacker"):
        load(conf, GRU, "TrainerConfig.mini_batch_length = 2")


def test_the_plan_counts_a_whole_sequence():
    settings = GRU, "TrainerConfig.mini_batch_length = 50", "TrainerConfig.micro_batch_size = 8"
    algorithm = load("ppo_cartpole", *settings).algorithm
    assert algorithm.memory_estimate.activation_bytes == 50 * algorithm._row_bytes


def test_a_decision_without_its_state_is_refused():
    envs = LocalBatch(Counter, range(1), StepBuffers.allocate(Counter.observation_space, 1))
    with pytest.raises(UserError, match="Give the Decision a next_state"):
        Collector(envs, 1, 0, [0], state_size=1).collect(lambda _: Decision(torch.zeros(1).long()), 1)


def test_sequences_of_one_step_get_a_warning():
    (warning,) = load("ppo_cartpole", GRU).warnings
    assert "Raise TrainerConfig.mini_batch_length" in warning
