"""Whole runs away from the CPU. Where there is no GPU, torch's lazy device stands in for one.

It computes on the CPU, but like CUDA it refuses to mix with CPU tensors or to become a NumPy array.
"""

import pytest
import torch
import torch._lazy.ts_backend

from framework import load_policy
from tests.support import BRIEFLY, CPU, metrics, probe, train

SETTINGS = (
    *BRIEFLY,
    *probe("AnySpaces", observation="nested", action="box"),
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


@pytest.fixture(scope="session", params=["lazy", "cuda"])
def device(request):
    if request.param == "lazy":
        torch._lazy.ts_backend.init()
    elif not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.empty(0, device=request.param).device


@pytest.mark.parametrize("stays_on_cpu", [True, False])
def test_a_run_trains_and_resumes_on_the_device_and_its_policy_loads_on_the_cpu(tmp_path, device, stays_on_cpu):
    placement = (
        f"ReplayBuffer.gather_all.convert_to_default_device = {not stays_on_cpu}",
        f"create_data_transformer.device = {'cpu' if stays_on_cpu else None!r}",
    )
    for count in (1, 2):
        length = f"TrainerConfig.num_iterations = {count}"
        algorithm = train(tmp_path, "ppg_cartpole", *SETTINGS, *placement, length, device=device).algorithm

    assert {each.device for each in algorithm.network.parameters()} == {device}
    assert {each.device for each in algorithm.transformer.buffers()} == {CPU if stays_on_cpu else device}
    assert metrics(tmp_path)[-1]["loss/aux_total"] > 0
    policy = load_policy(tmp_path)
    assert policy.act(policy.observation_space.sample()) in policy.action_space
