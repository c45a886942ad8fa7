import numpy as np
import pytest
import torch

from algorithms.ppo import PPOAlgorithm
from framework import load_policy
from framework.collect.seeding import training_seed
from framework.core.errors import NonFiniteError
from framework.training.algorithm import require_finite
from tests.support import BRIEFLY, findings, load, probe, run, train

LONGER = *BRIEFLY, "TrainerConfig.num_iterations = 9"


@pytest.mark.parametrize(
    ("part", "value", "step", "num_workers", "seen"),
    [
        ("reward", "nan", 7, 0, "reward = nan at step 7"),
        ("reward", "-inf", 10, 2, "reward = -inf at step 10"),
        ("lidar", "inf", 10, 0, "observation['lidar'][1, 2] = inf at step 10"),
        ("lidar", "1e39", 10, 0, "observation['lidar'][1, 2] = 1e+39 at step 10"),
        ("lidar", "nan", 0, 0, "observation['lidar'][1, 2] = nan at the reset"),
    ],
)
def test_an_environments_number_is_traced_to_its_step(tmp_path, part, value, step, num_workers, seen):
    spoilt = (
        *probe("Spoilt", part=part, value=value, at=step),
        f"create_environment.num_workers = {num_workers}",
    )
    with pytest.raises(NonFiniteError):
        train(tmp_path, "ppo_cartpole", *LONGER, *spoilt)
    rows = (0, 5) if num_workers else (0,)  # either worker may be the first to tell
    expected = [
        f"environment {row} gave {seen} of the episode with seed {training_seed(0, row, 2)}." for row in rows
    ]
    assert findings(tmp_path)["non_finite"]["seen"] in expected
    policy = load_policy(tmp_path)
    assert policy.env_steps == (240 if step else 160)
    assert np.isfinite(policy.value({"speed": [1], "lidar": np.ones((2, 3))}))


def test_the_command_exits_with_1_and_no_traceback(tmp_path):
    spoilt = probe("Spoilt", part="reward", value="nan", at=1)
    result = run("train", "--conf", "ppo_cartpole.gin", "--root_dir", tmp_path, gin_params=[*LONGER, *spoilt])
    assert result.returncode == 1
    assert result.stderr.startswith("error: environment 0 gave reward = nan at step 1")
    assert "goes on from iteration 2" in result.stdout and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("conf", "setting", "seen"),
    [
        ("ppo_cartpole", "PPOLoss.td_error_loss_fn = @infinite_loss", "the loss term 'value'"),
        ("ppg_cartpole", "PPGAuxPhaseLoss.td_error_loss_fn = @infinite_loss", "the loss term 'aux_value'"),
        ("dqn_cartpole", "DQNLoss.td_error_loss_fn = @infinite_loss", "the loss term"),
        (
            "ppo_cartpole",
            "PPOAlgorithm.encoding_network_ctor = @RootEncoder",
            r"the gradient of '.*\.weight'",
        ),
    ],
)
def test_a_loss_term_or_gradient_is_named(tmp_path, conf, setting, seen):
    with pytest.raises(NonFiniteError, match=seen):
        train(tmp_path, conf, *BRIEFLY, "TrainerConfig.num_iterations = 20", "import tests.probes", setting)


def test_statistics_may_be_infinite_but_not_nan():
    algorithm = load("ppo_pendulum").algorithm
    mean = algorithm.transformer.stages[-1].moments.mean
    mean.fill_(torch.inf)
    require_finite(algorithm)
    mean.fill_(torch.nan)
    with pytest.raises(NonFiniteError, match=r"moments\.mean"):
        require_finite(algorithm)


@pytest.mark.parametrize(
    ("weight", "num_checkpoints", "evaluates", "noticed_in"),
    [(torch.nan, 9, False, 4), (torch.nan, 3, True, 4), (torch.nan, 3, False, 5), (3e38, 3, False, 5)],
)
def test_spoilt_weights_displace_no_good_policy(
    tmp_path, monkeypatch, weight, num_checkpoints, evaluates, noticed_in
):
    update = PPOAlgorithm.update

    def spoiling_update(self, rollout, env_steps, report):
        update(self, rollout, env_steps, report)
        if env_steps == 240:
            for parameter in self.parameters():
                parameter.data.fill_(weight)

    monkeypatch.setattr(PPOAlgorithm, "update", spoiling_update)
    settings = f"TrainerConfig.num_checkpoints = {num_checkpoints}", f"TrainerConfig.evaluate = {evaluates}"
    with pytest.raises(NonFiniteError):
        train(tmp_path, "ppo_cartpole", *LONGER, *settings, "TrainerConfig.eval_interval = 4")
    assert findings(tmp_path)["non_finite"]["iteration"] == noticed_in
    assert not (tmp_path / "best_policy.pt").exists()
    assert max(path.name for path in (tmp_path / "checkpoints").iterdir()) == "milestone-000003.pt"
    assert load_policy(tmp_path).env_steps == 240
