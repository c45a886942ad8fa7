import shutil

import gin
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space

from framework import load_policy
from framework.core.errors import UserError
from framework.training.policy import Policy
from tests.probes import ACTION_SPACES, OBSERVATION_SPACES
from tests.support import BRIEFLY, probe, train

SPACES = [(name, "discrete") for name in OBSERVATION_SPACES] + [("matrix", name) for name in ACTION_SPACES]


@pytest.mark.parametrize(("observation", "action"), SPACES)
def test_every_supported_space_trains_and_loads(tmp_path, observation, action):
    settings = "TrainerConfig.data_transformer_ctor = @FrameStacker", "PPGAuxOptions.interval = 2"
    train(
        tmp_path,
        "ppg_cartpole",
        *probe("AnySpaces", observation=observation, action=action),
        *BRIEFLY,
        *settings,
    )
    policy, space = load_policy(tmp_path), OBSERVATION_SPACES[observation]
    assert (policy.observation_space, policy.action_space) == (space, ACTION_SPACES[action])
    assert policy.act(space.sample()) in ACTION_SPACES[action]
    assert np.isfinite(policy.value(space.sample()))
    policy.reset()
    assert policy.act(batch_space(space, 3).sample()) in batch_space(ACTION_SPACES[action], 3)


def test_the_policy_file_stands_alone_and_loading_disturbs_nothing(tmp_path, monkeypatch):
    algorithm = train(tmp_path / "run", "ppo_pendulum", *BRIEFLY).algorithm
    shutil.move(tmp_path / "run/policy.pt", tmp_path)
    shutil.rmtree(tmp_path / "run")
    monkeypatch.delattr(gymnasium, "make")
    gin.bind_parameter("MlpEncoder.hidden_sizes", [3])
    gin.finalize()
    bindings, random_state = gin.config_str(), torch.get_rng_state()

    policy = load_policy(str(tmp_path))
    assert (gin.config_str(), gin.config_is_locked()) == (bindings, True)
    assert torch.get_rng_state().equal(random_state)
    observation = np.array([0.6, 0.8, -3.0], np.float32)
    expected = algorithm.greedy_action(algorithm.live_input({"observation": torch.tensor(observation[None])}))
    assert [policy.act(observation).item() for _ in range(2)] == [expected.item()] * 2


def test_the_policy_holds_the_frame_stack_until_reset(tmp_path):
    stack = "TrainerConfig.data_transformer_ctor = @FrameStacker", "FrameStacker.stack_size = 3"
    algorithm = train(tmp_path, "ppo_cartpole", *probe("Endless"), *BRIEFLY, *stack).algorithm
    policy = load_policy(tmp_path)

    def value_of(*frames):
        return pytest.approx(algorithm.value({"observation": torch.tensor([frames]).float()}).item())

    policy.act([1])
    assert policy.value([2]) == value_of(1, 1, 2)
    policy.act([2])
    assert policy.value([2]) == value_of(1, 1, 2)
    assert policy.value([3]) == value_of(1, 2, 3)
    policy.reset()
    assert policy.value([3]) == value_of(3, 3, 3)


@pytest.mark.parametrize("folder", ["", "first/checkpoints", "first/policy.pt"])
def test_a_folder_near_a_run_points_to_it(tmp_path, folder):
    train(tmp_path / "first", "ppo_cartpole", *BRIEFLY)
    with pytest.raises(UserError, match=f"Give a run folder, such as {tmp_path / 'first'}.$"):
        load_policy(tmp_path / folder)


def test_a_missing_damaged_or_newer_policy_is_named(tmp_path):
    with pytest.raises(UserError, match="there is no"):
        load_policy(tmp_path)
    (tmp_path / "policy.pt").write_text("not a policy")
    with pytest.raises(UserError, match="is damaged"):
        load_policy(tmp_path)
    torch.save({"format_version": 99}, tmp_path / "policy.pt")
    with pytest.raises(UserError, match="format version 99"):
        load_policy(tmp_path)


@pytest.mark.parametrize(
    "line", ["TrainerConfig.data_transformer_ctor = @FrameStacker", "TrainerConfig.memory_ctor = @GRUMemory"]
)
def test_each_row_of_a_batch_has_an_episode_of_its_own(tmp_path, line):
    train(tmp_path, "ppo_pendulum", *BRIEFLY, line)
    together, *alone = (load_policy(tmp_path) for _ in range(4))
    for step, batch in enumerate(np.random.default_rng(0).normal(size=(6, 3, 3))):
        if step == 3:
            together.reset([False, True, False])
            alone[1].reset()
        assert together.value(batch) == pytest.approx([*map(Policy.value, alone, batch)], abs=1e-4)
        assert together.act(batch) == pytest.approx(np.array([*map(Policy.act, alone, batch)]), abs=1e-6)
    with pytest.raises(ValueError, match=r"holds 3 episodes, and got 2\. Call reset"):
        together.act(batch[:2])
