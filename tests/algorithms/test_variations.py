"""A user's variation of an algorithm or of its loss inherits the conf's settings."""

from dataclasses import dataclass

import gin
import pytest

import framework
from algorithms.dqn import DQNAlgorithm, DQNLoss
from algorithms.ppg import PPGAlgorithm, PPGAuxPhaseLoss
from algorithms.ppo import PPOAlgorithm, PPOLoss
from algorithms.sac import SACAlgorithm, SACLoss
from framework.core.errors import UserError
from framework.training.algorithm import Needs
from tests.support import BRIEFLY, load, metrics, probe, train

IMPORT = f"import {__name__}"


@gin.configurable
class PlainPPO(PPOAlgorithm): ...


@gin.register
class PlainPPG(PPGAlgorithm): ...


@gin.configurable
class PlainSAC(SACAlgorithm): ...


@gin.configurable
class OwnDQN(DQNAlgorithm):
    def __init__(self, setup, bonus=1.0):
        super().__init__(setup)


@gin.configurable
class PricedPPO(PPOAlgorithm):
    def __init__(self, setup):
        super().__init__(setup)
        self.needs = Needs(signals=["price"])

    def update(self, rollout, env_steps, logger):
        logger.scalar("error", (rollout.signals["price"] - rollout.action[..., 0]).abs().max())
        logger.scalar("price", rollout.signals["price"].max())


def constant(base):
    def __call__(self, *arguments):
        terms = base.__call__(self, *arguments)
        return terms | {"total": 0 * terms["total"] + 7}

    return gin.configurable(type(f"Constant{base.__name__}", (base,), {"__call__": __call__}))


CONSTANT_LOSSES = [constant(each) for each in (PPOLoss, PPGAuxPhaseLoss, DQNLoss)]


@gin.configurable
@dataclass(frozen=True)
class ConstantSACLoss(SACLoss):
    level: float = 1.0

    def critic(self, q, target, weight):
        return 0 * q.sum() + self.level


@pytest.mark.parametrize(
    ("conf", "name"),
    [
        ("ppo_cartpole", "PlainPPO"),
        ("ppg_cartpole", "PlainPPG"),
        ("sac_pendulum", "PlainSAC"),
        ("dqn_cartpole", "OwnDQN"),
    ],
)
def test_a_subclass_inherits_its_bases_bindings_and_its_saved_conf_keeps_them(tmp_path, conf, name):
    base = f"{conf[:3].upper()}Algorithm"
    optimizer = "policy_optimizer" if "ppg" in conf else "optimizer"
    lines = (
        f"{base}.{optimizer} = @SGD",
        "SGD.lr = 0.125",
        f"{base}.max_grad_norm = 3",
        f"{base}.encoding_network_ctor = @MlpEncoder",
    )
    train(tmp_path, conf, IMPORT, *BRIEFLY, *lines, f"TrainerConfig.algorithm_ctor = @{name}")
    for algorithm in (load(tmp_path / "config").algorithm, framework.load_policy(tmp_path).algorithm):
        assert type(algorithm).__name__ == name and algorithm.learner._max_grad_norm == 3
        assert algorithm.learner.learn_slower == "lower SGD.lr (now 0.125)"
        assert "DefaultEncoder" not in repr(algorithm)


@pytest.mark.parametrize(
    ("conf", "lines", "tag"),
    [
        ("ppo_cartpole", ["PPOAlgorithm.loss_ctor = @ConstantPPOLoss"], "total"),
        ("ppg_cartpole", ["PPGAlgorithm.loss_ctor = @ConstantPPOLoss"], "total"),
        (
            "ppg_cartpole",
            ["PPGAlgorithm.aux_loss_ctor = @ConstantPPGAuxPhaseLoss", "PPGAuxOptions.interval = 1"],
            "aux_total",
        ),
        (
            "dqn_cartpole",
            ["DQNAlgorithm.loss_ctor = @ConstantDQNLoss", "DQNAlgorithm.initial_collect_env_steps = 0"],
            "total",
        ),
        (
            "sac_pendulum",
            [
                "SACAlgorithm.loss_ctor = @ConstantSACLoss",
                "ConstantSACLoss.level = 7",
                "SACAlgorithm.initial_collect_env_steps = 0",
            ],
            "critic",
        ),
    ],
)
def test_a_loss_of_your_own_is_minimised_and_keeps_the_confs_discount(tmp_path, conf, lines, tag):
    run = train(
        tmp_path, conf, IMPORT, *BRIEFLY, *lines, "GAMMA = 0.5", "TrainerConfig.debug_summaries = True"
    )
    assert metrics(tmp_path)[-1][f"loss/{tag}"] == 7 and not run.inactive
    assert run.algorithm.gamma == load(tmp_path / "config").algorithm.gamma == 0.5


def test_a_loss_of_another_algorithm_is_refused():
    with pytest.raises(UserError, match="a kind of PPOLoss, not @ConstantDQNLoss"):
        load("ppo_cartpole", IMPORT, "PPOAlgorithm.loss_ctor = @ConstantDQNLoss")


def test_a_declared_signal_comes_from_the_info_and_a_missing_one_is_refused(tmp_path):
    lines = IMPORT, *BRIEFLY, "TrainerConfig.algorithm_ctor = @PricedPPO"
    train(tmp_path / "a", "ppo_cartpole", *lines, *probe("Tolled", key="price"))
    assert metrics(tmp_path / "a")[-1]["error"] == 0 < metrics(tmp_path / "a")[-1]["price"]
    with pytest.raises(UserError, match="needs the signal 'price'"):
        train(tmp_path / "b", "ppo_cartpole", *lines, *probe("Tolled"))


def test_a_subclasses_own_binding_wins_over_its_bases():
    lines = "TrainerConfig.algorithm_ctor = @PlainPPO", "PlainPPO.max_grad_norm = 0.25"
    run = load(
        "ppo_cartpole",
        IMPORT,
        *lines,
        "PPOAlgorithm.loss_ctor = @ConstantPPOLoss",
        "ConstantPPOLoss.gamma = 0.5",
    )
    assert (run.algorithm.learner._max_grad_norm, run.algorithm.gamma) == (0.25, 0.5)
    for scope in ("", "mine/"):
        lines = f"SACAlgorithm.loss_ctor = @{scope}ConstantSACLoss", "ConstantSACLoss.n_steps = 5"
        assert load("sac_pendulum", IMPORT, *lines).algorithm.loss.n_steps == 5
