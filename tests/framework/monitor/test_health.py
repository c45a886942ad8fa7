"""Each check, on a real training run that has its fault."""

import re

import pytest
import torch

from framework.core.errors import UserError
from framework.monitor import memory
from framework.monitor.health.checks import CODES
from framework.monitor.health.return_checks import ReturnCollapse, Returns
from framework.monitor.monitor import Monitor
from framework.run.memory_plan import checked_plan
from framework.training.remedies import Remedies
from tests.support import BRIEFLY, ROOT, collect, events, findings, load, metrics, probe, train

FEW_UPDATES = "TrainerConfig.num_updates_per_train_iter = 2"
NO_TRANSFORMERS = "TrainerConfig.data_transformer_ctor = None"
SENSORS = "TrainerConfig.num_updates_per_train_iter = 1", "DefaultEncoder.image_encoder_ctor = @MlpEncoder"


def steps(count):
    return f"TrainerConfig.num_env_steps = {count}"


def test_inputs_in_the_thousands_into_a_tanh_head(tmp_path):
    head = "MlpEncoder.activation = 'relu'", "NormalProjectionNetwork.scale_distribution = True"
    settings = *probe("Thousands"), *head, "TrainerConfig.unroll_length = 50", FEW_UPDATES, steps(7000)
    train(
        tmp_path / "raw", "ppo_pendulum", *settings, "TrainerConfig.data_transformer_ctor = @RewardNormalizer"
    )
    found = findings(tmp_path / "raw")
    assert {"observation_scale", "saturated_action", "entropy_collapse"} <= set(found)
    first = next(iter(found.values()))
    assert (first["code"], first["iteration"]) == ("observation_scale", 1)
    assert "@ObservationNormalizer" in first["remedy"]

    train(tmp_path / "remedied", "ppo_pendulum", *settings)
    assert not {"observation_scale", "saturated_action"} & set(findings(tmp_path / "remedied"))


@pytest.mark.parametrize(
    ("conf", "settings", "remedy"),
    [
        ("ppo_cartpole", ["Adam.lr = 1e-2", FEW_UPDATES], "PPOLoss.entropy_regularization"),
        (
            "dqn_cartpole",
            [
                "epsilon/LinearSchedule.duration_env_steps = 500",
                "epsilon/LinearSchedule.end = 0",
                FEW_UPDATES,
            ],
            "epsilon",
        ),
    ],
)
def test_a_policy_that_sinks_into_its_no_op(tmp_path, conf, settings, remedy):
    train(tmp_path, conf, *probe("Sink"), *settings, steps(11_000))
    found = findings(tmp_path)
    assert "has chosen action 0" in found["constant_action"]["seen"]
    assert remedy in found["constant_action"]["remedy"]
    assert found["constant_return"]["seen"].endswith("returned 0.")


def test_highway_envs_all_zero_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames = {
        "type": "GrayscaleObservation",
        "observation_shape": (32, 16),
        "stack_size": 2,
        "weights": [1, 0, 0],
    }
    kwargs = {"config": {"observation": frames, "vehicles_count": 0, "simulation_frequency": 2}}
    stock = "create_environment.env_name = 'highway_env:highway-fast-v0'"
    small = "create_environment.num_parallel_environments = 2", *SENSORS, steps(300)
    train(tmp_path, "ppo_cartpole", stock, f"suite_gym.load.env_kwargs = {kwargs}", *small)
    found = findings(tmp_path)["constant_observation"]
    assert "all zeros" in found["seen"] and "SDL_VIDEODRIVER" in found["remedy"]


@pytest.mark.parametrize(
    ("dead", "num_steps", "seen"),
    [
        ("camera", 1000, "entry 'camera' was all zeros"),
        ("lidar", 10_000, "entry 'lidar' was the same"),
        ("frozen", 5000, "entry 'camera' changed in no step"),
        ("all", 5000, "The observation changed in no step"),
    ],
)
def test_a_dead_sensor(tmp_path, dead, num_steps, seen):
    train(tmp_path, "ppo_cartpole", *probe("Sensors", dead=dead), *SENSORS, steps(num_steps))
    assert seen in findings(tmp_path)["constant_observation"]["seen"]


def test_goals_flags_masks_and_declared_entries_may_be_constant(tmp_path):
    declared = "HealthChecks.constant_entries = ['camera']"
    train(tmp_path, "ppo_cartpole", *probe("Sensors", dead="camera"), *SENSORS, declared, steps(11_000))
    assert findings(tmp_path) == {}


@pytest.mark.parametrize(
    ("transformer", "scale", "code", "seen"),
    [
        ("RewardScaling", 5000, "reward_scale", "mean size of 5,000"),
        ("RewardScaling", 1e-5, "reward_scale", "mean size of 1e-05"),
        ("ObservationScaling", 1e-5, "observation_scale", "of only"),
    ],
)
def test_badly_scaled_data(tmp_path, transformer, scale, code, seen):
    scaling = f"TrainerConfig.data_transformer_ctor = @{transformer}", f"{transformer}.scale = {scale}"
    train(tmp_path, "a2c_cartpole", *scaling, steps(600))
    assert seen in findings(tmp_path)[code]["seen"]


def test_too_large_an_update(tmp_path):
    train(tmp_path, "ppo_cartpole", "Adam.lr = 0.1", steps(500))
    assert "lower Adam.lr (now 0.1)" in findings(tmp_path)["kl_spike"]["remedy"]


def test_too_large_an_auxiliary_phase(tmp_path):
    train(tmp_path, "ppg_cartpole", "aux/AdamTF.lr = 0.3", "PPGAuxOptions.interval = 1", steps(1000))
    found = findings(tmp_path)["kl_spike"]
    assert found["seen"].startswith("One auxiliary phase") and "(now 0.3)" in found["remedy"]


def test_iterations_of_one_step_are_judged_together(tmp_path):
    one_step = "create_environment.num_parallel_environments = 1", "TrainerConfig.unroll_length = 1"
    at_once = "DQNAlgorithm.initial_collect_env_steps = 0", "TrainerConfig.num_updates_per_train_iter = 1"
    train(tmp_path, "dqn_cartpole", *one_step, *at_once, steps(150))
    shares = {line["iteration"]: line.get("health/top_action_share") for line in metrics(tmp_path)}
    assert {iteration for iteration, share in shares.items() if share} == {32, 131}
    assert shares[32] < 0.8 and shares[131] < 0.8


def test_a_policy_that_does_well_may_sit_at_a_bound(tmp_path):
    settings = "Adam.lr = 1e-2", "TrainerConfig.unroll_length = 25", FEW_UPDATES, steps(5000)
    train(tmp_path, "ppo_cartpole", *probe("Throttle"), *settings)
    assert [line["health/saturation"] for line in metrics(tmp_path) if "health/saturation" in line][-5:] == [
        1
    ] * 5
    assert "saturated_action" not in findings(tmp_path)


def test_the_bound_weight_keeps_the_mean_where_its_noise_can_bring_it_back(tmp_path):
    settings = (
        *probe("Throttle"),
        "Adam.lr = 1e-2",
        "TrainerConfig.unroll_length = 25",
        FEW_UPDATES,
        steps(3000),
    )
    overshoots = []
    for weight in 0, 1:
        experiment = train(
            tmp_path / str(weight), "ppo_cartpole", *settings, f"PPOLoss.bound_weight = {weight}"
        )
        overshoots.append(collect(experiment, 1).extras["policy"][..., 0, :].mean().item() - 1)
    assert overshoots[0] > 1.4 and 0 < overshoots[1] < 0.7
    parameters = torch.tensor([[[-3.0], [1.0]], [[0.9], [5.0]], [[1.5], [1.0]]])
    assert experiment.algorithm.network.head.overshoot(parameters).tolist() == [4, 0, 0.25]


def test_values_that_chase_their_own_targets(tmp_path):
    unsteady = "TargetNetwork.interval_env_steps = 1", "DQNLoss.n_steps = 1", "DQNLoss.double_q = False"
    huber = "DQNLoss.td_error_loss_fn = @element_wise_huber_loss"
    train(tmp_path, "dqn_cartpole", *unsteady, huber, NO_TRANSFORMERS, "Adam.lr = 0.02", steps(6000))
    assert "allow at most 100." in findings(tmp_path)["value_divergence"]["seen"]


def test_a_rate_that_rises_until_it_undoes_the_learning(tmp_path):
    rising = "import tests.probes", "PPOAlgorithm.learning_rate_schedule = @sudden_schedule"
    train(tmp_path, "ppo_cartpole", *rising, "TrainerConfig.num_updates_per_train_iter = 4", steps(20_000))
    assert {"kl_spike", "return_collapse"} <= set(findings(tmp_path))


@pytest.mark.parametrize(("final_difficulty", "is_found"), [(0.0, True), (1.0, False)])
def test_a_fall_is_no_collapse_where_the_task_got_harder(final_difficulty, is_found):
    returns = Returns(1, None)
    check, found = ReturnCollapse(returns, Remedies()), []
    for number, mean in enumerate([0, 100, 5, 5, 5, 5], 1):
        line = {"iteration": number, "env_steps": 300 * number, "num_episodes": 30 * number}
        line |= {"health/return_mean": mean, "health/return_std": 1}
        returns(line | {"curriculum/difficulty": final_difficulty * (number > 2)})
        found.append(check(line))
    assert any(found) == is_found


@pytest.mark.parametrize(("num_workers", "culprit"), [(0, "The trainer"), (1, "A worker")])
def test_an_environment_that_leaks(tmp_path, monkeypatch, num_workers, culprit):
    resources = Monitor._resources  # the gauge goes by the clock, so read it in each iteration
    monkeypatch.setattr(Monitor, "_resources", lambda self, it: self._memory.refresh() or resources(self, it))
    monkeypatch.setattr(memory, "_REST_FACTOR", 0)
    one = (
        "create_environment.num_parallel_environments = 1",
        f"create_environment.num_workers = {num_workers}",
    )
    train(tmp_path, "ppo_cartpole", *probe("Leaky"), *one, *BRIEFLY, "TrainerConfig.num_iterations = 20")
    assert findings(tmp_path)["memory_growth"]["seen"].startswith(culprit)


def test_a_heap_that_levels_off_within_the_plan_is_no_leak_and_one_that_goes_on_is(tmp_path):
    experiment = load("ppo_cartpole", "create_environment.num_parallel_environments = 16384")
    start_up_bytes = checked_plan(experiment, tmp_path).start_up_bytes
    check = experiment.health_checks.built_in(experiment.algorithm, experiment.environments, start_up_bytes)[
        -2
    ]
    sizes_gb = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.81, 0.81, 1.0, 1.2, 1.4]
    found = [
        check({"iteration": i, "env_steps": i, "memory/trainer_gb": gb}) for i, gb in enumerate(sizes_gb, 1)
    ]
    assert not any(found[:8]) and "to 1.40 GB" in found[-1].seen


def test_a_solved_task_may_have_a_certain_policy_and_a_constant_return(tmp_path):
    normalized = "TrainerConfig.data_transformer_ctor = @ObservationNormalizer"
    settings = "Adam.lr = 1e-2", "TrainerConfig.unroll_length = 25", FEW_UPDATES, steps(12_000)
    train(tmp_path, "ppo_cartpole", *probe("Match"), normalized, *settings)
    assert [line["average_return"] for line in metrics(tmp_path)[-15:]] == [1] * 15
    assert not {"constant_return", "entropy_collapse", "constant_action"} & set(findings(tmp_path))


@pytest.mark.parametrize(
    ("setting", "codes"),
    [
        ("HealthChecks.solved_return = 6", {"constant_observation", "constant_return"}),
        ("HealthChecks.solved_return = 5", {"constant_observation"}),
        ("HealthChecks.ignore = ['constant_observation']", {"constant_return"}),
        ("HealthChecks.enabled = False", set()),
    ],
)
def test_the_settings_choose_what_is_reported(tmp_path, setting, codes):
    train(tmp_path, "a2c_cartpole", *probe("TimeLimited"), setting, steps(1200))
    assert set(findings(tmp_path)) == codes


def test_a_continued_run_finds_the_same_at_the_same_time_and_only_once(tmp_path, capsys):
    train(tmp_path / "straight", "a2c_cartpole", *probe("TimeLimited"), steps(1500))
    capsys.readouterr()
    for count in (100, 600, 1500):
        train(tmp_path / "resumed", "a2c_cartpole", *probe("TimeLimited"), steps(count))
    assert findings(tmp_path / "resumed") == findings(tmp_path / "straight")
    assert re.findall(r"\[(\w+)\]", capsys.readouterr().err) == ["constant_observation", "constant_return"]


def test_checks_change_no_weight(tmp_path):
    checked, unchecked = (
        train(tmp_path / str(on), "dqn_cartpole", FEW_UPDATES, steps(2100), f"HealthChecks.enabled = {on}")
        for on in (True, False)
    )
    torch.testing.assert_close(
        checked.algorithm.state_dict(), unchecked.algorithm.state_dict(), rtol=0, atol=0
    )


def test_a_users_check_is_reported_once_everywhere_and_as_text(tmp_path, capsys):
    check = "import tests.probes", "HealthChecks.extra_checks = [@lazy_agent_check]"
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *check, "TrainerConfig.num_iterations = 4")
    text = "[lazy] <b>80 steps</b>.\n  Likely cause: the *cause*.\n  Try: the remedy."
    assert capsys.readouterr().err == f"warning: iteration 2: {text}\n"
    assert [(each["iteration"], each["env_steps"]) for each in findings(tmp_path).values()] == [(2, 160)]
    (event,) = events(tmp_path / "train").Tensors("health/lazy/text_summary")
    assert event.tensor_proto.string_val[0].decode().splitlines() == [f"    {s}" for s in text.splitlines()]


@pytest.mark.parametrize(("key", "cause"), [("iteration", "returned True"), ("typo", "KeyError: 'typo'")])
def test_a_check_that_fails_is_dropped_and_the_run_goes_on(tmp_path, capsys, key, cause):
    check = (
        "HealthChecks.extra_checks = [@careless_check, @lazy_agent_check]",
        f"careless_check.key = '{key}'",
    )
    train(tmp_path, "ppo_cartpole", *BRIEFLY, "import tests.probes", *check)
    errors = capsys.readouterr().err
    assert errors.count("goes on without it") == 1 and cause in errors
    assert len(metrics(tmp_path)) == 2 and list(findings(tmp_path)) == ["lazy"]


def test_a_misspelt_code_is_refused():
    with pytest.raises(UserError, match="Did you mean 'kl_spike'"):
        load("ppo_cartpole", "HealthChecks.ignore = ['kl_spikes']")


def test_each_code_has_a_troubleshooting_entry():
    entries = re.findall(r"^### `(\w+)`", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert sorted(entries) == sorted([*CODES, "non_finite"])
