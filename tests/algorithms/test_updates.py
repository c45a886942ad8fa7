"""What single updates of PPO and PPG do."""

import copy

import pytest
import torch

from algorithms.ppo import PPOLoss
from framework.core.errors import UserError
from framework.core.schedules import LinearSchedule
from framework.training.logger import Logger
from tests.support import collect, load, probe

ONE_STEP = ("TrainerConfig.num_updates_per_train_iter = 1", "TrainerConfig.mini_batch_size = None")
SHARED = "DisjointPolicyValueNetwork.is_sharing_encoder = True"
TANH_HEAD = (
    "DisjointPolicyValueNetwork.continuous_projection_net_ctor = @StableNormalProjectionNetwork",
    "StableNormalProjectionNetwork.scale_distribution = True",
)


def update(experiment, rollout=None):
    logger = Logger(debug_summaries=True)
    experiment.algorithm.update(rollout or collect(experiment), 0, logger)
    return logger.scalars


def gradients(module):
    return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])


def test_the_first_minibatch_has_ratio_one_despite_dropout_and_batch_norm():
    encoder = "import tests.probes", "PPOAlgorithm.encoding_network_ctor = @NoisyEncoder"
    experiment = load("ppo_cartpole", *encoder, *ONE_STEP, "PPOLoss.importance_ratio_clipping = 1e-5")
    assert update(experiment)["loss/clip_fraction"] == 0
    assert [warning.split()[0] for warning in experiment.warnings] == ["BatchNorm1d", "Dropout"]


def test_a2c_follows_the_plain_policy_gradient():
    unclipped = "TrainerConfig.data_transformer_ctor = None", "PPOAlgorithm.max_grad_norm = None"
    experiment = load(
        "a2c_cartpole", *unclipped, *probe("Match", picture=True), "ImpalaEncoder.cnn_channel_list = [2]"
    )
    rollout, network = collect(experiment), experiment.algorithm.network
    before = copy.deepcopy(network)
    advantage = rollout.reward - rollout.extras["value"]  # each episode has one step
    for index, action, weight in zip(
        rollout.frame_index.flatten(), rollout.action.flatten(), advantage.flatten(), strict=True
    ):
        log_probabilities = before(experiment.algorithm.live_input(rollout.frames.read(index))).policy
        (-weight * log_probabilities[0, 0, action] / advantage.numel()).backward()

    update(experiment, rollout)
    for part in ("encoder", "head"):  # the value has an encoder of its own
        expected = gradients(getattr(before, part))
        assert (gradients(getattr(network, part)) - expected).norm() < 1e-4 * expected.norm()


def test_advantages_cannot_be_normalised_only_in_minibatches():
    with pytest.raises(UserError, match="Set both to False"):
        load("a2c_cartpole", "PPOLoss.compute_advantages_internally = True")


def test_the_entropy_bonus_follows_its_schedule():
    loss, zero = PPOLoss(entropy_regularization=LinearSchedule(100, start=0.5)), torch.zeros(1)
    totals = [loss(zero, zero, zero, zero, zero + 2, env_steps)["total"] for env_steps in (0, 50, 200)]
    assert totals == [-1, -0.5, 0]


def test_saturated_actions_keep_ratio_one():
    experiment = load("ppo_pendulum", *TANH_HEAD, *ONE_STEP, "PPOLoss.importance_ratio_clipping = 1e-3")
    experiment.algorithm.network.head.mean_layer.bias.data.fill_(20)
    rollout = collect(experiment, 200)
    assert (rollout.action == 2).all()
    assert update(experiment, rollout)["loss/clip_fraction"] == 0


@pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])
def test_micro_batches_and_layout_do_not_change_the_gradient(conf):
    common = [
        *probe("AnySpaces", observation="nested", action="box"),
        *TANH_HEAD,
        *ONE_STEP,
        "TrainerConfig.unroll_length = 5",
        "PPOLoss.compute_advantages_internally = True",
        "PPOLoss.entropy_regularization = 0.5",
    ]
    whole = load(conf, *common, "TrainerConfig.micro_batch_size = 50", "ImpalaEncoder.channels_last = False")
    split = load(conf, *common, "TrainerConfig.micro_batch_size = 7")
    rollout, reports = collect(whole), []
    for experiment in (whole, split):
        torch.manual_seed(1)
        reports.append(update(experiment, rollout))
    # Rounding may tip a ReLU or a pooling, and so change a few entries by more than rounding.
    expected = gradients(whole.algorithm)
    assert (gradients(split.algorithm) - expected).norm() < 1e-4 * expected.norm()
    assert reports[1] == pytest.approx(reports[0], abs=1e-5)


@pytest.mark.parametrize(("conf", "trains_encoder"), [("ppo_cartpole", True), ("ppg_cartpole", False)])
def test_only_in_ppo_does_the_value_head_train_a_shared_encoder(conf, trains_encoder):
    network = load(conf, SHARED).algorithm.network
    network({"observation": torch.randn(3, 4)}).value.sum().backward()
    assert all((each.grad is not None) == trains_encoder for each in network.encoder.parameters())


def run_aux_phase(*gin_params):
    """The value error before and after an auxiliary phase, and the KL that it caused."""
    frozen_policy_phase = "policy/AdamTF.lr = 1e-12", "TrainerConfig.num_updates_per_train_iter = 1"
    phase = "PPGAuxOptions.interval = 1", "PPGAuxOptions.num_updates_per_train_iter = 80"
    experiment = load("ppg_cartpole", *frozen_policy_phase, *phase, "GAMMA = 0", *gin_params)
    network = experiment.algorithm.network
    network.head.logits.weight.data *= 10  # a policy that depends on the features
    rollout = collect(experiment)
    observation = rollout.frames.read(rollout.frame_index)
    before = network(observation)
    update(experiment, rollout)
    after = network(observation)
    # At γ = 0 every target is the reward, 1.
    errors = [(each.value - 1).square().mean().item() for each in (before, after)]
    return *errors, network.head.kl(before.policy, after.policy).mean().item()


@pytest.mark.parametrize("sharing", [True, False])
def test_the_aux_phase_improves_the_value_while_the_kl_stays_small(sharing):
    before, after, kl = run_aux_phase(f"DisjointPolicyValueNetwork.is_sharing_encoder = {sharing}")
    assert after < before / 20
    assert kl < 0.005


def test_it_is_the_kl_term_that_holds_the_policy():
    assert (
        run_aux_phase(SHARED, "PPGAuxPhaseLoss.policy_kl_loss_weight = 0")[2] > 5 * run_aux_phase(SHARED)[2]
    )


def test_the_aux_kl_is_against_the_policy_at_the_start_of_the_phase():
    one_aux_step = "PPGAuxOptions.mini_batch_size = None", "PPGAuxOptions.num_updates_per_train_iter = 1"
    scalars = update(load("ppg_cartpole", "PPGAuxOptions.interval = 1", *one_aux_step))
    assert scalars["loss/approx_kl"] > 1e-4
    assert scalars["loss/aux_kl"] == pytest.approx(0, abs=1e-7)


def test_aux_targets_use_the_aux_discount_and_bootstrap_their_last_row():
    aux = "PPGAuxPhaseLoss.gamma = 0.5", "PPGAuxPhaseLoss.td_lambda = 1", "PPGAuxOptions.mini_batch_size = 1"
    experiment = load("ppg_cartpole", *probe("Endless"), "TrainerConfig.unroll_length = 2", *aux)
    rollout = collect(experiment)
    update(experiment, rollout)
    value = rollout.extras["value"][0, 0].item()
    targets = experiment.algorithm.training_state()["aux_buffer"]["parts"][0]["target"]
    assert targets.tolist() == pytest.approx([1.5 + value / 4, 1 + value / 2] * 10, abs=1e-6)


@pytest.mark.parametrize(("enabled", "expected"), [(True, [False, False, True] * 2), (False, [False] * 6)])
def test_the_aux_phase_runs_each_interval(enabled, expected):
    options = "PPGAuxOptions.interval = 3", f"PPGAuxOptions.enabled = {enabled}"
    experiment = load("ppg_cartpole", *ONE_STEP, *options)
    logger = Logger()
    for has_phase in expected:
        assert logger.next_update_is_long == has_phase
        experiment.algorithm.update(collect(experiment), 0, logger := Logger())
        assert ("loss/aux_total" in logger.scalars) == has_phase


def test_a_clipped_value_gains_nothing_beyond_its_range():
    value, zero = torch.tensor([0.1, 3.0, -3.0], requires_grad=True), torch.zeros(3)
    terms = PPOLoss(value_clipping=1, td_loss_weight=1)(zero, zero, value, zero + 4, zero, old_value=zero)
    terms["total"].backward()
    assert terms["value"].item() == pytest.approx((3.9**2 + 3**2 + 7**2) / 3)
    assert value.grad.tolist() == pytest.approx([-7.8 / 3, 0, -14 / 3])


@pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])
def test_a_kl_target_ends_the_update_early(conf):
    steps = "TrainerConfig.mini_batch_size = None", "TrainerConfig.num_updates_per_train_iter = 8"
    shares = [
        update(load(conf, *steps, "PPOLoss.value_clipping = 0.2", f"PPOLoss.target_kl = {target}"))
        for target in (1e-7, 10)
    ]
    # The first step is taken from the policy that acted, and the second shows how far that went.
    assert [each["policy/share_of_steps_taken"] for each in shares] == [2 / 8, 1]
