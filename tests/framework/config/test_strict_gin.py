import re
from pathlib import Path

import gin
import gymnasium
import pytest

import framework
from framework.core.errors import UserError
from framework.networks.encoders import MlpEncoder
from framework.run.experiment import load_experiment
from tests.support import load

MISTAKES = [
    # Names
    ("ppo_cartpole", "TrainerConfig.unrol_length = 8", "Did you mean 'unroll_length'"),
    ("ppo_cartpole", "TrainConfig.unroll_length = 8", "Did you mean 'TrainerConfig'"),
    ("ppo_cartpole", "PPOAlgorithm.encoding_network_ctor = @MLPEncoder", "Did you mean 'MlpEncoder'"),
    ("ppo_cartpole", "Gama = 0.9", "Did you mean 'GAMMA'"),
    ("ppo_cartpole", "PPOLoss.gamma = %GAMA", "Did you mean 'GAMMA'"),
    ("ppg_cartpole", "polcy/AdamTF.lr = 0.1", "Did you mean 'policy/AdamTF.lr'"),
    ("ppo_cartpole", "evl/Adam.lr = 5", "scope 'evl'"),
    ("ppo_cartpole", "import algorithms.ppx", "cannot import algorithms.ppx"),
    ("ppo_cartpole", "include 'ppo_cartpol.gin'", "Did you mean 'ppo_cartpole.gin'"),
    # Bindings that nothing reads
    (
        "ppo_cartpole",
        "import algorithms.ppg\nPPGAuxOptions.interval = 4",
        "nothing in this run builds PPGAuxOptions",
    ),
    ("ppg_cartpole", "PPOAlgorithm.max_grad_norm = 1", "Did you mean 'PPGAlgorithm.max_grad_norm'"),
    ("ppo_cartpole", "AdamTF.lr = 0.1", "Did you mean 'Adam.lr'"),
    ("ppo_cartpole", "ImpalaEncoder.flatten_output_size = 8", "nothing in this run builds ImpalaEncoder"),
    ("ppo_cartpole", "FrameStacker.stack_size = 2", "nothing in this run builds FrameStacker"),
    # Types and ranges
    ("ppo_cartpole", "TrainerConfig.evaluate = 'False'", "True or False"),
    ("ppo_cartpole", "TrainerConfig.unroll_length = 8.5", "a whole number"),
    ("ppo_cartpole", "TrainerConfig.unroll_length = True", "a whole number"),
    ("ppo_cartpole", "TrainerConfig.unroll_length = 0", "at least 1"),
    ("ppo_cartpole", "GAMMA = 1.5", "from 0 to 1"),
    ("ppo_cartpole", "Adam.lr = -1e-3", "above 0"),
    ("ppo_cartpole", "MlpEncoder.hidden_sizes = 64", "a list"),
    ("ppo_cartpole", "MlpEncoder.activation = 'rellu'", "Did you mean 'relu'"),
    ("ppo_cartpole", "PPOAlgorithm.optimizer = @Adam()", "Leave out the ()"),
    ("ppo_cartpole", "PPOAlgorithm.learning_rate_schedule = @LinearSchedule", "Add ()"),
    ("ppo_cartpole", "PPOAlgorithm.optimizer = @MlpEncoder", "Optimizer"),
    ("ppo_cartpole", "TrainerConfig.algorithm_ctor = @MlpEncoder", "is no Algorithm"),
    ("ppo_cartpole", "TrainerConfig.data_transformer_ctor = @RewardScaling", "RewardScaling.scale = ..."),
    ("ppo_cartpole", "TrainerConfig.mini_batch_length = 7", "must divide"),
    ("ppo_cartpole", "TrainerConfig.num_env_steps = 0", "no end"),
    ("ppo_cartpole", "create_data_transformer.device = 'gpu'", "no device 'gpu'"),
    ("ppo_cartpole", "create_environment.num_parallel_environments = 1e9", "from 1 to 65536"),
    ("ppo_cartpole", "TrainerConfig.num_env_steps = 2 * 1000", "no arithmetic"),
    # Environments
    ("ppo_cartpole", "create_environment.env_name = 'CartPol-v1'", "Did you mean 'CartPole-v1'"),
    ("ppo_cartpole", "create_environment.env_name = 'nowhere:Env-v0'", "cannot import nowhere"),
    ("ppo_cartpole", "suite_gym.load.env_kwargs = {'gravty': 1}", "gravty"),
    ("ppo_cartpole", "suite_gym.load.env_kwargs = {'max_episode_steps': 5}", "multiple values"),
    ("ppo_cartpole", "create_environment.env_name = 'HalfCheetah-v3'", "needs a package"),
    ("ppo_cartpole", "create_environment.env_load_fn = @suite_gym.load()", "Leave out the ()"),
    ("ppo_cartpole", "create_environment.timeout_seconds = 1e9", "below 1000000"),
    # Networks that do not fit the environment
    ("ppo_cartpole", "PPOAlgorithm.encoding_network_ctor = @ImpalaEncoder", "Use @DefaultEncoder"),
    (
        "ppo_cartpole",
        "DisjointPolicyValueNetwork.discrete_projection_net_ctor = @NormalProjectionNetwork",
        "needs continuous actions",
    ),
]


def write(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(("base", "lines", "remedy"), MISTAKES)
def test_a_mistake_is_refused_with_its_file_line_and_remedy(tmp_path, base, lines, remedy):
    conf = write(tmp_path / "mine.gin", f"# A comment\ninclude '{base}.gin'\n{lines}\n")
    with pytest.raises(UserError) as refusal:
        load_experiment(conf)
    assert refusal.value.message.startswith(f"{conf}:{3 + lines.count(chr(10))}: ")
    assert remedy in refusal.value.message


def test_a_mistake_in_a_gin_param_names_the_flag():
    with pytest.raises(UserError, match=re.escape("--gin_param 'Gama=0.9'")):
        load("ppo_cartpole", "Gama=0.9")


def test_a_conf_that_includes_itself_is_refused(tmp_path):
    write(tmp_path / "a.gin", "include 'b.gin'")
    with pytest.raises(UserError, match="including itself"):
        load_experiment(write(tmp_path / "b.gin", "include 'a.gin'"))


def test_a_step_count_may_be_written_as_a_float():
    steps = load("ppo_cartpole", "TrainerConfig.num_env_steps = 2e5").config.num_env_steps
    assert (steps, type(steps)) == (200_000, int)


@pytest.mark.parametrize(
    ("override", "inactive"),
    [
        ("PPOAlgorithm.optimizer = @SGD", {"Adam.lr", "Adam.fused"}),
        ("TrainerConfig.data_transformer_ctor = None", {"RewardNormalizer.gamma"}),
        (
            "PPOAlgorithm.learning_rate_schedule = None",
            {"LinearSchedule.duration_env_steps", "LinearSchedule.end"},
        ),
    ],
)
def test_displaced_bindings_are_listed_and_not_refused(override, inactive):
    experiment = load("ppo_cartpole", override)
    assert {binding.key for binding in experiment.inactive} == inactive
    assert all(f"Inactive:     {key}" in experiment.describe(Path("run")) for key in inactive)


def test_a_conf_saved_on_windows_reads_the_same(tmp_path):
    text = "# Départ\ninclude 'ppo_cartpole.gin'\nMlpEncoder.hidden_sizes = [\n\t32,\n]\nGAMMA = 0.9"
    clean = load_experiment(write(tmp_path / "a.gin", text))
    for encoding in ("utf-8-sig", "cp1252"):
        (tmp_path / "a.gin").write_text(text, encoding=encoding, newline="\r\n")
        assert load_experiment(tmp_path / "a.gin").conf.text() == clean.conf.text()


def test_includes_resolve_beside_the_file_first(tmp_path):
    write(tmp_path / "ppo_cartpole.gin", "include 'ppo_cartpole.gin'\nTrainerConfig.random_seed = 7")
    assert load_experiment(write(tmp_path / "mine.gin", "include 'ppo_cartpole.gin'")).config.random_seed == 7


def test_the_snapshot_reloads_to_the_same_run(tmp_path):
    first = load("ppg_cartpole", "GAMMA = 0.9", "aux/AdamTF.lr = 0.02", "MlpEncoder.hidden_sizes = [8]")
    text = first.conf.text()
    second = load_experiment(write(tmp_path / "ppg_cartpole.gin", text))
    assert "include" not in text
    assert {"GAMMA = 0.9", "aux/AdamTF.lr = 0.02", "PPOLoss.importance_ratio_clipping = 0.2"} <= set(
        text.splitlines()
    )
    assert (second.conf.text(), second.default_root_dir) == (text, first.default_root_dir)
    state = second.algorithm.training_state()
    assert [state[name]["param_groups"][0]["lr"] for name in ("optimizer", "aux_optimizer")] == [0.001, 0.02]


@pytest.mark.parametrize(
    ("override", "is_same_run"),
    [
        ("TrainerConfig.num_env_steps = 5e5", True),
        ("TrainerConfig.summary_interval = 3", True),
        ("create_environment.num_workers = 2", True),
        ("PPOLoss.importance_ratio_clipping = 0.2", True),
        ("GAMMA = 0.9", False),
        ("TrainerConfig.random_seed = 1", False),
    ],
)
def test_the_default_folder_follows_the_settings_that_affect_learning(override, is_same_run):
    assert (
        load("ppo_cartpole", override).default_root_dir == load("ppo_cartpole").default_root_dir
    ) == is_same_run


def test_a_line_that_a_later_include_overrides_gets_a_warning(tmp_path):
    conf = write(tmp_path / "mine.gin", "Adam.lr = 1e-5\ninclude 'ppo_cartpole.gin'\nGAMMA = 0.5\n")
    (warning,) = load_experiment(conf, ["GAMMA = 0.6"]).warnings
    assert warning.startswith(f"{conf}:1: Adam.lr = 1e-05 has no effect")


def test_the_loss_of_a_phase_that_is_switched_off_is_inactive():
    inactive = load("ppg_cartpole", "PPGAuxOptions.enabled = False").inactive
    assert {binding.key for binding in inactive} == {"PPGAuxPhaseLoss.gamma", "PPGAuxPhaseLoss.td_lambda"}


CHAIN = "".join(f"M{number} = %M{number + 1}\n" for number in range(400)) + "M400 = 0.1\nAdam.lr = %M0"
KEYWORDS = "import tests.awkward\nPPOAlgorithm.encoding_network_ctor = @KeywordEncoder\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("suite_gym.load.env_kwargs = {'a': {'b': 1},\n 'b': 2, 'a': 3}", ":3: a dict has the key 'a' twice"),
        ("RATE = %gin.REQUIRED\nAdam.lr = %RATE", ":2: RATE still needs a value"),
        ("Adam.lr = %gin.REQUIRED", "Adam.lr still needs a value"),
        ("from __gin__ import dynamic_registration", "dynamic registration is unsupported"),
        ("create_environment.env_name=Acrobot-v1", "Write create_environment.env_name = 'Acrobot-v1'"),
        (CHAIN, "over 50 deep"),
        ("MlpEncoder.hidden_sizes = [1e30]", "does not fit the"),
        ("MlpEncoder.hidden_sizes = [1e18]", "does not fit the"),
        ("TrainerConfig.data_transformer_ctor = @FrameStacker\nFrameStacker.stack_size = 1e9", "1 to 10000"),
        (
            KEYWORDS + "KeywordEncoder.activaton = 'elu'",
            ":4: KeywordEncoder has no parameter 'activaton'. Did",
        ),
    ],
    ids=lambda each: each[:30],
)
def test_a_slip_in_a_conf_gets_its_cause(tmp_path, text, message):
    (tmp_path / "mine.gin").write_text(f"include 'ppo_cartpole.gin'\n{text}\n")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "mine")


def test_a_python_conf_points_to_the_page_on_alf(tmp_path):
    (tmp_path / "ppg_conf.py").write_text("import alf\nalf.config('TrainerConfig', unroll_length=64)\n")
    with pytest.raises(UserError, match=r"docs/from-alf\.md"):
        framework.train_policy(tmp_path / "ppg_conf.py")


def test_a_binding_reaches_kwargs_and_a_required_macro_takes_its_value():
    lines = KEYWORDS, "WIDTH = %gin.REQUIRED", "KeywordEncoder.width = %WIDTH", "WIDTH = 5"
    experiment = load("ppo_cartpole", *lines)
    assert experiment.algorithm.network.num_features == 5
    assert experiment.learning_settings["KeywordEncoder.width"] == "5"


@gin.configurable(denylist=["space"])
def keyed_encoder(space, **options):
    return MlpEncoder(space, [options.get("width", 3)] * (options["depth"] if "depth" in options else 1))  # noqa: SIM401


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("keyed_encoder.colour = 1", "no parameter 'colour'"),
        ("keyed_encoder.dept = 1", "mean 'depth'"),
        ("KeywordEncoder.widht = 1", "mean 'width'"),
    ],
)
def test_a_keyword_that_nothing_reads_is_refused(line, message):
    with pytest.raises(UserError, match=message):
        load(
            "ppo_cartpole", KEYWORDS, f"PPOAlgorithm.encoding_network_ctor = @{line.partition('.')[0]}", line
        )


@gin.configurable(denylist=["env_name"])
def passing_loader(env_name, x_limit=1, **options):
    return gymnasium.make(env_name, max_episode_steps=dict(options)["y_limit"])


def test_a_sibling_of_a_parameter_may_be_passed_on():
    experiment = load(
        "ppo_cartpole", "create_environment.env_load_fn = @passing_loader", "passing_loader.y_limit = 2"
    )
    assert experiment.environments.spec.max_episode_steps == 2
