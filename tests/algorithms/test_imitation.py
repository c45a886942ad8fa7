"""Imitation's losses against literal answers, and students of teachers with known behaviour."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from pytest import approx

import framework
from algorithms.imitation import ImitationLoss
from algorithms.teaching import disagreement, teacher_divergence
from framework.config.registry import isolated_gin
from framework.core.errors import UserError
from framework.data.minibatch import Batch
from framework.evaluation.exporting import export_run
from framework.networks.heads import CategoricalProjectionNetwork, NormalProjectionNetwork
from framework.training.algorithm import has_trained_values
from tests.probes import Hinted
from tests.support import BRIEFLY, collect, load, metrics, outcome, probe, train

BLURRED = "TrainerConfig.policy_entries = ['blur']"
ORACLE = "TrainerConfig.teacher = 'oracle'"
SHORT = "TrainerConfig.unroll_length = 16", "TrainerConfig.num_iterations = 6"
tensor = torch.tensor


def seen(blur, **others):
    return {"blur": np.array([blur], np.float32), **others}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """PPO that has learnt to answer the hint, from a stack of two and with scaled rewards."""
    folder = tmp_path_factory.mktemp("teacher")
    settings = "TrainerConfig.policy_entries = ['hint']", "TrainerConfig.num_iterations = 6", "GAMMA = 0"
    transformers = "TrainerConfig.data_transformer_ctor = [@FrameStacker, @RewardScaling]"
    with isolated_gin():
        own = transformers, "RewardScaling.scale = 3", "FrameStacker.stack_size = 2"
        train(folder, "ppo_cartpole", *probe("Hinted"), *settings, *own)
    return folder


def test_the_divergence_is_the_kl_or_else_the_negative_log_likelihood():
    head, student = CategoricalProjectionNetwork(1, Discrete(2, start=5)), tensor([[[0.25, 0.75]]]).log()
    action = {"teacher_action": tensor([5])}
    assert teacher_divergence(head, student, action) == approx(math.log(4))
    with_distribution = action | {"teacher_policy": tensor([[[0.5, 0.5]]]).log()}
    assert teacher_divergence(head, student, with_distribution) == approx(0.5 * math.log(4 / 3))
    # 7.5 is at 0.5 of ±1, and so one deviation from the mean.
    normal, parameters = NormalProjectionNetwork(1, Box(0, 10, (1,))), tensor([[[0.0], [0.5]]])
    expected = 0.5 + math.log(0.5 * math.sqrt(math.tau))
    assert teacher_divergence(normal, parameters, {"teacher_action": tensor([[7.5]])}) == approx(expected)


@pytest.mark.parametrize("is_squashed", [False, True])
def test_an_action_leads_back_to_its_sample_also_at_a_bound(is_squashed):
    head = NormalProjectionNetwork(
        1, Box(np.array([0.0, 2]), np.array([10.0, 2]), dtype=float), scale_distribution=is_squashed
    )
    actions = tensor([[3.0, 2], [10.0, 2]])
    assert head.sample_for(actions).isfinite().all()
    torch.testing.assert_close(head.action(head.sample_for(actions)), actions, atol=0.03, rtol=0)


def test_a_mean_far_beyond_a_bound_is_taught_as_one_just_beyond_it():
    head = NormalProjectionNetwork(1, Box(np.float32([0, 0, 0, -np.inf]), np.float32([9, 9, 9, np.inf])))
    target = head.as_target(tensor([[[100.0, -100, 0.5, 100], [0.2, 0.1, 0.2, 0.2]]]))
    torch.testing.assert_close(target, tensor([[[1.3, -1.15, 0.5, 100], [0.2, 0.1, 0.2, 0.2]]]))


def test_the_losses_add_their_terms():
    assert disagreement(tensor([[1, 2], [0, 0]]), tensor([[1, 0], [0, 0]])).tolist() == [0.5, 0]
    assert disagreement(tensor([[1.0, 2.0]]), tensor([[0.0, 4.0]])).tolist() == [1.5]
    loss, arguments = ImitationLoss(2.0, 0.5), (tensor([1.0, 3.0]), tensor([0.5, 0.0]), tensor([1.0, 1.0]))
    assert loss(*arguments, None)["total"] == 2.5 and loss(*arguments, tensor([3.0, 1.0]))["total"] == 3.5
    assert ImitationLoss(feature_weight=2.0)(*arguments, None, tensor([[1.0, 0], [0, -3]]))["total"] == 3.5


def test_a_teachers_weight_in_ppo_follows_its_schedule():
    fading = (
        "PPOLoss.teacher_weight = @pull/LinearSchedule()",
        "pull/LinearSchedule.duration_env_steps = 100",
        "pull/LinearSchedule.end = 0",
    )
    algorithm = load("ppo_cartpole", *probe("Hinted", action="discrete"), ORACLE, *fading).algorithm
    zeros, advice = torch.zeros(2), {"teacher_action": tensor([0, 1])}
    columns = dict.fromkeys(["log_prob", "advantage", "target", "old_value", "noise"], zeros) | advice
    rollout = collect(load("ppo_cartpole", *probe("Hinted", action="discrete")), 1)
    batch = Batch(
        rollout.frames, rollout.frame_index[0, :2], columns | {"sample": advice["teacher_action"][:, None]}
    )
    first, middle, last = (algorithm._loss_of(batch, steps) for steps in (0, 75, 100))
    assert first["teacher"] > 0.1 and first["teacher"] == last["teacher"]
    assert [(each["total"] - last["total"]).item() for each in (first, middle)] == approx(
        [first["teacher"].item() * share for share in (1, 0.25)], 1e-4
    )


@pytest.mark.parametrize("action", ["discrete", "multi_discrete", "multi_binary", "box"])
def test_a_student_learns_a_drivers_actions_while_it_drives_itself(tmp_path, action):
    own = "ImitationAlgorithm.teacher_share = 0"
    train(tmp_path, "dagger_cartpole", *probe("Hinted", action=action), BLURRED, ORACLE, own, *SHORT)
    first, *_, last = metrics(tmp_path)
    assert first["average_return"] < 3 and last["imitation/disagreement"] < 0.3
    assert framework.evaluate_policy(tmp_path)["mean_return"] > 3.8


@torch.no_grad()
def test_the_schedule_says_who_drives():
    experiment = load("dagger_cartpole", *probe("Hinted", action="box"), ORACLE)
    observation, advice = (
        {"blur": torch.zeros(4000, 1), "hint": torch.zeros(4000, 2)},
        torch.full((4000, 1), 3.0),
    )
    for env_steps, share in ((0, 1), (3750, 0.25), (5000, 0)):
        experiment.algorithm.env_steps = env_steps
        decision = experiment.algorithm.explore(observation | {"teacher_action": advice})
        assert (decision.action == 3).float().mean().item() == approx(share, abs=0.02)


@torch.no_grad()
def test_a_greedy_student_draws_no_noise():
    greedy = "ImitationAlgorithm.teacher_share = 0", "ImitationAlgorithm.greedy_student = True"
    algorithm = load("dagger_cartpole", *probe("Hinted", action="box"), ORACLE, *greedy).algorithm
    observation = {"blur": torch.randn(50, 1), "hint": torch.zeros(50, 2)}
    decision = algorithm.explore(observation | {"teacher_action": torch.ones(50, 1)})
    assert decision.action.equal(algorithm.greedy_action(observation))


def test_a_student_learns_its_teachers_features_if_it_can_hold_them(tmp_path, teacher):
    settings = *probe("Hinted"), BLURRED, *SHORT, f"TrainerConfig.teacher = '{teacher}'"
    settings += "ImitationLoss.feature_weight = 10", "TrainerConfig.debug_summaries = True"
    with pytest.raises(UserError, match="has 64 features, and the student's only 8"):
        train(tmp_path, "dagger_cartpole", *settings, "MlpEncoder.hidden_sizes = [8]")
    train(tmp_path, "dagger_cartpole", *settings, "MlpEncoder.hidden_sizes = [64, 80]")
    first, *_, last = metrics(tmp_path)
    assert last["loss/features"] < first["loss/features"] / 2


@pytest.mark.parametrize(("bias", "is_taught"), [(0, False), (-0.5, True)])
def test_a_teachers_values_are_taught_only_under_its_own_shift_of_rewards(tmp_path, capsys, bias, is_taught):
    brief = *probe("Hinted"), "TrainerConfig.num_iterations = 1", "TrainerConfig.unroll_length = 8"
    shifted = *brief, "TrainerConfig.data_transformer_ctor = [@RewardShifting, @RewardScaling]"
    train(
        tmp_path / "teacher",
        "ppo_cartpole",
        *shifted,
        "RewardShifting.bias = -0.5",
        "RewardScaling.scale = 3",
    )
    own = (
        f"TrainerConfig.teacher = '{tmp_path / 'teacher'}'",
        f"RewardShifting.bias = {bias}",
        "RewardScaling.scale = 2",
    )
    student = train(tmp_path / "student", "dagger_cartpole", *shifted, *own).algorithm
    assert has_trained_values(student) == is_taught
    assert ("values are not taught" in capsys.readouterr().out) != is_taught


def test_a_student_learns_a_policys_distribution_and_value_and_never_its_entries(tmp_path, teacher):
    settings = (
        f"TrainerConfig.teacher = '{teacher}'",
        "TrainerConfig.data_transformer_ctor = [@RewardScaling]",
    )
    train(
        tmp_path, "dagger_cartpole", *probe("Hinted"), BLURRED, *settings, "RewardScaling.scale = 0.5", *SHORT
    )
    student, master = framework.load_policy(tmp_path), framework.load_policy(teacher)
    assert list(student.observation_space) == ["blur"] and list(master.observation_space) == ["hint"]
    for cue in (0, 1):
        master.reset()
        answer, value = master.act({"hint": cue}), master.value({"hint": cue})
        assert answer == 2 * cue - 1 and value > 0.7
        for entries in ({}, {"hint": 0}, {"hint": 1}):
            assert student.act(seen(2 * cue - 1, **entries)) == answer
            assert student.value(seen(2 * cue - 1, **entries)) == approx(value, abs=0.15)

    export_run(tmp_path, "last", tmp_path / "student.onnx")
    assert [each.name for each in onnxruntime.InferenceSession(tmp_path / "student.onnx").get_inputs()] == [
        "blur"
    ]
    saved = torch.load(max(tmp_path.glob("checkpoints/*.pt")))
    assert list(saved["training_state"]["buffer"]["frames"]["columns"]) == ["blur"]
    assert set(saved["training_state"]["buffer"]["columns"]) >= {"teacher_policy", "teacher_value"}
    assert saved["state_dict"].keys() - {"was_taught_values"} == load(
        "ppo_cartpole"
    ).algorithm.state_dict().keys() - {
        f"transformer.stages.1.moments.{each}" for each in ("count", "mean", "variance")
    }


@pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])
def test_the_teachers_term_teaches_what_the_reward_does_not(tmp_path, conf):
    silent = "TrainerConfig.data_transformer_ctor = [@RewardClipping]", "RewardClipping.minmax = (-1, 0)"
    taught = ORACLE, "PPOLoss.teacher_weight = 5", "PPOLoss.normalize_advantages = False"
    train(tmp_path, conf, *probe("Hinted"), BLURRED, *silent, *taught, "TrainerConfig.num_iterations = 3")
    assert (
        metrics(tmp_path)[-1]["imitation/disagreement"]
        < 0.02
        < metrics(tmp_path)[0]["imitation/disagreement"]
    )


def test_a_critic_sees_what_the_policy_does_not(tmp_path):
    # Always answering 1 pays when the hint is 1, and the blur is too noisy to tell.
    entries = BLURRED, "TrainerConfig.value_entries = ['hint']", "GAMMA = 0"
    plain = "TrainerConfig.data_transformer_ctor = [@FrameStacker]", "TrainerConfig.num_iterations = 2"
    train(tmp_path, "ppo_cartpole", *probe("Hinted", noise=9), *entries, *plain)
    policy = framework.load_policy(tmp_path)
    outputs = [
        policy.algorithm.network(
            {"blur": torch.full((1, 4), blur), "hint": torch.eye(2)[[hint]].repeat(1, 4)}
        )
        for blur, hint in ((0.0, 0), (0.0, 1), (1.0, 0))
    ]
    assert outputs[0].policy.equal(outputs[1].policy) and not outputs[0].policy.equal(outputs[2].policy)
    assert outputs[0].value.equal(outputs[2].value) and not outputs[0].value.equal(outputs[1].value)
    assert policy.act(seen(1)) in policy.action_space and math.isfinite(policy.value(seen(1, hint=1)))
    with pytest.raises(ValueError, match=r"also reads \['hint'\]"):
        policy.value(seen(1))
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert [each.name for each in (*session.get_inputs(), *session.get_outputs())] == ["blur", "action"]


def test_dagger_resumes_exactly_with_a_full_buffer_workers_and_its_teacher_gone(tmp_path, teacher):
    copy = tmp_path / "teacher.pt"
    settings = *probe("Hinted"), BLURRED, *BRIEFLY, "ImitationAlgorithm.buffer_env_steps = 100"
    settings += f"TrainerConfig.teacher = '{copy}'", "LinearSchedule.duration_env_steps = 200"
    settings += ("ImitationAlgorithm.prioritized = True",)
    copy.write_bytes((teacher / "policy.pt").read_bytes())
    for folder, count, workers in (("straight", 4, 0), ("resumed", 2, 0), ("resumed", 4, 2)):
        if workers:
            copy.unlink()
        more = f"TrainerConfig.num_iterations = {count}", f"create_environment.num_workers = {workers}"
        train(tmp_path / folder, "dagger_cartpole", *settings, *more)
    assert outcome(tmp_path / "straight") == outcome(tmp_path / "resumed")


def test_a_student_of_a_driver_has_no_values_to_teach(tmp_path):
    settings = *probe("Hinted"), *BRIEFLY, "TrainerConfig.debug_summaries = True"
    train(tmp_path / "first", "dagger_cartpole", *settings, ORACLE)
    train(
        tmp_path / "second", "dagger_cartpole", *settings, f"TrainerConfig.teacher = '{tmp_path / 'first'}'"
    )
    assert {"loss/divergence", "loss/value"} & metrics(tmp_path / "second")[-1].keys() == {"loss/divergence"}


def test_a_driver_that_gives_no_advice_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Hinted, "advice", lambda self: {})
    with pytest.raises(UserError, match="'oracle' gives no advice"):
        train(tmp_path, "dagger_cartpole", *probe("Hinted"), ORACLE)


def test_a_dqn_teacher_gives_legal_actions_and_values(tmp_path):
    train(tmp_path / "dqn", "dqn_cartpole", *probe("Beacon"), *BRIEFLY)
    line = f"TrainerConfig.teacher = '{tmp_path / 'dqn'}'"
    train(
        tmp_path / "student",
        "dagger_cartpole",
        *probe("Beacon"),
        *BRIEFLY,
        line,
        "TrainerConfig.debug_summaries = True",
    )
    last = metrics(tmp_path / "student")[-1]
    assert 0 < last["loss/divergence"] < math.log(6) and last["loss/value"] > 0


@pytest.mark.parametrize(
    ("conf", "lines", "message"),
    [
        (
            "ppo_cartpole",
            ["TrainerConfig.policy_entries = ['blurr']"],
            "no entry 'blurr'. Did you mean 'blur'",
        ),
        ("ppo_cartpole", ["TrainerConfig.policy_entries = []"], "is empty"),
        ("ppo_cartpole", [BLURRED, *probe("Endless")], "is no Dict"),
        ("ppo_cartpole", ["TrainerConfig.value_entries = ['hint']"], "also name what the policy reads"),
        ("dqn_cartpole", [BLURRED, "TrainerConfig.value_entries = ['hint']"], "has no critic"),
        (
            "ppo_cartpole",
            [
                BLURRED,
                "TrainerConfig.value_entries = ['hint']",
                "DisjointPolicyValueNetwork.is_sharing_encoder = True",
            ],
            "cannot share the policy's",
        ),
        ("ppo_cartpole", [ORACLE], "learns nothing from a teacher"),
        ("ppo_cartpole", ["PPOLoss.teacher_weight = 1"], "needs a teacher"),
        ("dagger_cartpole", ["TrainerConfig.teacher = 'orakel'"], "there is no orakel.*'oracle' or a conf"),
        ("dagger_cartpole", [], r"teacher ppo_cartpole.gin does not fit: it has the actions Discrete\(2\)"),
        ("dagger_cartpole", [ORACLE, "ImitationLoss.action_weight = 1"], "for continuous actions"),
        ("dagger_cartpole", [ORACLE, "ImitationLoss.feature_weight = 1"], "PPG or imitation has features"),
        ("dagger_cartpole", [ORACLE, "ImitationAlgorithm.teacher_share = 2"], "from 0 to 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, conf, lines, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, conf, *probe("Hinted"), *lines)
    assert not (tmp_path / "run.json").exists()
