"""Whole runs away from the CPU: on a fake device everywhere, and on CUDA where there is one."""

import importlib.util

import numpy as np
import pytest
import torch

from framework import load_policy
from framework.core.devices import training_device
from tests.fake_device import DEVICE, FakeDevice
from tests.support import BRIEFLY, metrics, probe, train

SETTINGS = (
    *BRIEFLY,
    "create_environment.num_parallel_environments = 2",
    "ImpalaEncoder.cnn_channel_list = [2]",
    "ImpalaEncoder.num_blocks_per_stack = 0",
    "PPGAuxOptions.interval = 2",
    "PPGAuxOptions.num_updates_per_train_iter = 1",
    "TrainerConfig.data_transformer_ctor = [@FrameStacker, @ObservationNormalizer, @RewardNormalizer]",
    "TrainerConfig.evaluate = True",
    "TrainerConfig.num_eval_episodes = 1",
    "TrainerConfig.debug_summaries = True",
    "TrainerConfig.summarize_grads_and_vars = True",
    "TrainerConfig.summarize_action_distributions = True",
)
HIGHWAY = ("suite_highway.load.config = {'vehicles_count': 3}",)
needs_highway = pytest.mark.skipif(not importlib.util.find_spec("highway_env"), reason="no highway-env")


def devices_of(tensors):
    return {each.device.type for each in tensors}


@pytest.fixture(params=["fake", "cuda"])
def device(request):
    if request.param == "fake":
        with FakeDevice():
            yield DEVICE
    elif torch.cuda.is_available():
        yield training_device()  # which has no index, as in a real run
    else:
        pytest.skip("no CUDA device")


def test_the_device_refuses_what_a_gpu_refuses(device):
    on_device = torch.ones(2).to(device)
    assert (on_device + on_device).cpu().tolist() == [2, 2]
    for misuse in (
        lambda: on_device + torch.ones(2),
        lambda: torch.ones(2)[on_device.long()],
        on_device.numpy,
    ):
        with pytest.raises((RuntimeError, TypeError)):
            misuse()


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize(("action", "stays_on_cpu"), [("box", True), ("multi_discrete", False)])
def test_a_run_trains_and_resumes_there_and_its_policy_loads_on_the_cpu(
    tmp_path, device, action, stays_on_cpu
):
    placement = (
        *probe("AnySpaces", observation="nested", action=action),
        f"ReplayBuffer.gather_all.convert_to_default_device = {not stays_on_cpu}",
        f"create_data_transformer.device = {'cpu' if stays_on_cpu else None!r}",
    )
    for count in (1, 2):
        length = f"TrainerConfig.num_iterations = {count}"
        algorithm = train(tmp_path, "ppg_cartpole", *SETTINGS, *placement, length, device=device).algorithm

    assert devices_of(algorithm.network.parameters()) == {device.type}
    assert devices_of(algorithm.transformer.buffers()) == {"cpu" if stays_on_cpu else device.type}
    assert metrics(tmp_path)[-1]["loss/aux_total"] > 0
    policy = load_policy(tmp_path)
    assert policy.act(policy.observation_space.sample()) in policy.action_space


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize(
    ("conf", "environment"),
    [
        ("dqn_cartpole", (*probe("Beacon"), "Replay.prioritized = True")),
        ("dqn_cartpole", (*probe("Beacon"), "DQNAlgorithm.exploration = @Boltzmann()")),
        ("ppo_cartpole", probe("Beacon")),
        ("ppo_cartpole_memory", (*probe("Beacon"), "TrainerConfig.mini_batch_length = 4")),
        ("sac_pendulum", (*probe("Reach"), "Replay.hindsight = @Hindsight()", "Replay.prioritized = True")),
        pytest.param("dqn_highway_cnn", HIGHWAY, marks=needs_highway),
        pytest.param(
            "dqn_highway",
            (*HIGHWAY, "DQNAlgorithm.encoding_network_ctor = @EgoAttentionEncoder"),
            marks=needs_highway,
        ),
    ],
)
def test_replays_masks_and_memories_train_and_resume_there(tmp_path, device, conf, environment):
    changes = [*BRIEFLY, *environment, "create_environment.num_parallel_environments = 1"]
    changes += [f"Adam.fused = {device != DEVICE}"]
    if conf.startswith(("dqn", "sac")):
        changes += [f"{conf[:3].upper()}Algorithm.initial_collect_env_steps = 0"]
    for count in (1, 2):
        experiment = train(tmp_path, conf, *changes, f"TrainerConfig.num_iterations = {count}", device=device)
    assert devices_of(experiment.algorithm.network.parameters()) == {device.type}
    assert [line["iteration"] for line in metrics(tmp_path) if line["loss/total"]] == [1, 2]
    policy = load_policy(tmp_path)
    observation = policy.observation_space.sample()
    if "cartpole" in conf:
        observation["action_mask"] = np.arange(6) == 4
        assert policy.act(observation) == 4
    assert np.isfinite(policy.value(observation))


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_a_teacher_advises_there_and_its_student_is_a_warm_start(tmp_path, device):
    stage = [*BRIEFLY, *probe("Hinted", action="box"), "Adam.fused = False"]
    lines = (
        "TrainerConfig.teacher = 'ppo_cartpole.gin'",
        "TrainerConfig.initial_policy = 'dagger_cartpole.gin'",
    )
    lines += tuple(f"TrainerConfig.{role}_bindings = {stage}" for role in ("teacher", "initial_policy"))
    small = "PPOLoss.teacher_weight = 1", "TrainerConfig.micro_batch_size = 32"
    train(tmp_path, "ppo_cartpole", *stage, *lines, *small, device=device)
    assert all(metrics(each)[-1]["imitation/disagreement"] > 0 for each in (tmp_path, tmp_path / "initial"))


@pytest.mark.parametrize("name", ["cpu", "cuda"])  # cuDNN alone refuses a backward pass in evaluation mode
def test_a_recurrent_encoder_has_gradients_and_no_dropout(tmp_path, name):
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    encoder = "import tests.probes", "PPOAlgorithm.encoding_network_ctor = @RecurrentEncoder"
    algorithm = train(tmp_path, "ppo_cartpole", *BRIEFLY, *encoder, device=torch.device(name)).algorithm
    assert devices_of(algorithm.network.parameters()) == {name}
    observation = {"observation": torch.ones(3, 4, device=algorithm.device)}
    assert algorithm.network.encoder.gru.training
    assert algorithm.value(observation).equal(algorithm.value(observation))
