"""GPUs and containers that this machine may not have, as torch and joblib would describe them."""

from collections import Counter

import joblib
import pytest
import torch

import framework
from algorithms.ppo import PPOAlgorithm
from framework.core import devices
from framework.core.errors import RunError, UserError
from framework.core.tensor_files import save_tensors
from framework.sweeps.definition import Sweep
from framework.sweeps.pools import LocalPool
from tests.fake_device import DEVICE, FakeDevice, FakeDeviceTensor
from tests.support import BRIEFLY, load


def pretend(monkeypatch, **answers):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)


def test_a_gpu_under_an_old_driver_counts_as_none(monkeypatch):
    pretend(monkeypatch, device_count=2, is_available=False)
    assert devices.num_gpus() == LocalPool(Sweep(), 2, 1).budget.gpus_per_trial == 0
    assert "Install an NVIDIA driver for CUDA 13.0" in load("ppo_cartpole").warnings[0]


@pytest.mark.parametrize(
    ("capability", "runs"), [((7, 0), False), ((8, 9), True), ((10, 3), False), ((13, 0), True)]
)
def test_a_card_that_torch_has_no_code_for_is_named(monkeypatch, capability, runs):
    built_for = ["sm_75", "sm_80", "sm_90a", "compute_120"]
    card = {"get_device_capability": capability, "get_device_name": "Tesla", "get_arch_list": built_for}
    pretend(monkeypatch, device_count=1, is_available=True, **card)
    if runs:
        assert devices.training_device().type == "cuda"
    else:
        with pytest.raises(UserError, match="Tesla.*for CUDA 12.6" if capability[0] == 7 else "a later CUDA"):
            devices.training_device()


@pytest.mark.parametrize("method", ["_plan_minibatch", "explore"])
def test_a_full_gpu_is_called_that(tmp_path, monkeypatch, method):
    def full(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 MiB")

    monkeypatch.setattr(PPOAlgorithm, method, full)
    with pytest.raises(RunError, match="the GPU is out of memory"):
        framework.train_policy("ppo_cartpole.gin", tmp_path, BRIEFLY)


def test_a_saved_file_holds_no_tensor_of_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeDeviceTensor, "__reduce_ex__", lambda *arguments: pytest.fail("it was saved"))
    with FakeDevice():
        save_tensors(tmp_path / "a.pt", {"state": {"parts": [(torch.ones(2).to(DEVICE),)]}})
    assert torch.load(tmp_path / "a.pt")["state"]["parts"][0][0].tolist() == [1, 1]


@pytest.mark.parametrize(("lines", "inside"), [([], "ieee"), (["TrainerConfig.tf32 = True"], "tf32")])
def test_tf32_is_off_unless_asked_for(lines, inside):
    backends = torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    before = [each.fp32_precision for each in backends]
    with devices.tf32(load("ppo_cartpole", *lines).config.tf32, torch.device("cuda")):
        assert {each.fp32_precision for each in backends} == {inside}
    assert [each.fp32_precision for each in backends] == before and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("is_allowed", [False, True])
def test_an_encoder_can_use_torchs_older_switches_under_either_precision(is_allowed):
    with devices.tf32(is_allowed, torch.device("cuda")):
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == is_allowed
        assert torch.get_float32_matmul_precision() == ("high" if is_allowed else "highest")
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert torch.backends.cudnn.allow_tf32 == is_allowed
        assert (torch.backends.cudnn.conv.fp32_precision == "tf32") == is_allowed
    assert torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_a_counter_is_saved_as_it_is(tmp_path):
    save_tensors(tmp_path / "a.pt", {"visits": Counter({30: 1, 80: 2})})
    assert torch.load(tmp_path / "a.pt")["visits"] == {30: 1, 80: 2}


def test_a_cpu_quota_bounds_workers_threads_and_trials(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    experiment = load("dqn_highway_cnn", "create_environment.num_parallel_environments = 4")
    assert experiment.environments.num_workers == experiment.num_threads == 1
    assert LocalPool(Sweep(), 4, 1).budget.num_slots == 1
