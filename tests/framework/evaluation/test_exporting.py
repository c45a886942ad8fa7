import gymnasium
import numpy as np
import onnxruntime
import pytest

from envs import highway
from framework import load_policy
from framework.core.errors import RunError, UserError
from framework.core.spaces import flatten
from framework.evaluation.exporting import export_run
from tests.support import BRIEFLY, ROOT, load, needs_metadrive, probe, run, train

IN_PROCESS = "create_environment.num_parallel_environments = 1", "create_environment.num_workers = 0"


def assert_agrees(root_dir, observations):
    """On single frames, in one batch and with none of the exporter's code."""
    policy = load_policy(root_dir)
    frames = [flatten(policy.observation_space, each) for each in observations]
    inputs = {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}
    action, value = onnxruntime.InferenceSession(root_dir / "policy.onnx").run(["action", "value"], inputs)
    assert action.dtype == policy.action_space.dtype
    np.testing.assert_allclose(action, [policy.act(each) for each in observations], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(value, [policy.value(each) for each in observations], rtol=1e-4, atol=1e-4)


@needs_metadrive
def test_a_bev_and_vel_policy_agrees_on_100_real_observations(tmp_path):
    small = "suite_metadrive.load.map = 'S'", "TrainerConfig.mini_batch_length = 8"
    train(tmp_path, "ppo_metadrive", *BRIEFLY, *small, *IN_PROCESS)
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    with gymnasium.make("envs.metadrive:BirdEye-v0", map="SS", traffic_density=0.1) as env:
        env.reset(seed=0)
        assert_agrees(tmp_path, [env.step([0, 0.1])[0] for _ in range(100)])


def test_the_command_puts_normalisers_and_action_scaling_inside(tmp_path):
    train(tmp_path, "ppo_pendulum", *BRIEFLY, *probe("AnySpaces", observation="matrix", action="box"))
    result = run("export", "--root_dir", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "input  observation: tensor(double) ['batch', 3, 4]" in result.stdout
    assert_agrees(tmp_path, np.random.default_rng(0).uniform(-1, 1, (9, 3, 4)))
    assert str(ROOT).encode() not in (tmp_path / "policy.onnx").read_bytes()


def test_a_policy_that_learnt_in_bfloat16_is_exported_in_float32(tmp_path):
    network = "ImpalaEncoder.cnn_channel_list = [2]", "ImpalaEncoder.bfloat16 = True"
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *probe("Match", picture=True), *network)
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    space = load_policy(tmp_path).observation_space
    assert_agrees(tmp_path, [space.sample() for _ in range(5)])


@needs_metadrive
def test_a_lidar_policy_is_exported_with_its_stack(tmp_path):
    in_metadrive = "suite_metadrive.load.twin = None", "suite_metadrive.load.map = 'S'"
    train(tmp_path, "ppo_metadrive_benchmark", *BRIEFLY, *in_metadrive, *IN_PROCESS)
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    frames = np.random.default_rng(0).uniform(0, 1.5, (2, 259)).clip(0, 1).astype(np.float32)
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), load_policy(tmp_path)
    (action,) = session.run(["action"], {"observation": frames[None]})
    np.testing.assert_allclose(action[0], [policy.act(each) for each in frames][-1], rtol=1e-4, atol=1e-6)


def test_sac_is_exported_with_its_critics_value(tmp_path):
    train(tmp_path, "sac_pendulum", *BRIEFLY, *probe("AnySpaces", observation="matrix", action="box"))
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    assert_agrees(tmp_path, np.random.default_rng(0).uniform(-1, 1, (9, 3, 4)))


def test_a_mask_is_inside(tmp_path):
    train(tmp_path, "dqn_highway", *BRIEFLY, *IN_PROCESS, "suite_highway.load.mask_actions = True",
          "suite_highway.load.config = {'vehicles_count': 2}")  # fmt: skip
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    space = load_policy(tmp_path).observation_space["observation"]
    inputs = {"observation": np.ones((5, *space.shape), np.float32), "action_mask": np.eye(5, dtype=np.int8)}
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)
    assert action.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("conf", ["ppo_highway", "dqn_highway_cnn"])
def test_attention_and_the_nature_cnn_agree_on_real_observations(tmp_path, conf):
    sparse = "suite_highway.load.config = {'vehicles_count': 3}"
    train(tmp_path, conf, *BRIEFLY, *IN_PROCESS, sparse)
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    with load(conf, sparse).conf.applied(), highway.load("highway-v0") as env:
        assert_agrees(tmp_path, [env.reset(seed=seed)[0] for seed in range(5)])


def test_a_frame_stack_is_an_axis_with_the_oldest_first(tmp_path):
    spaces = probe("AnySpaces", observation="nested", action="multi_discrete")
    stack = "TrainerConfig.data_transformer_ctor = @FrameStacker", "FrameStacker.stack_size = 2"
    train(
        tmp_path, "ppg_cartpole", *BRIEFLY, *spaces, *stack, "DefaultEncoder.image_encoder_ctor = @MlpEncoder"
    )
    export_run(tmp_path, "last", tmp_path / "policy.onnx")
    policy = load_policy(tmp_path)
    older, newer = observations = [policy.observation_space.sample() for _ in range(2)]
    frames = [flatten(policy.observation_space, each) for each in observations]
    inputs = {key: np.stack([frame[key] for frame in frames])[None] for key in frames[0]}
    action, value = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action", "value"], inputs)
    policy.act(older)
    assert value.tolist() == [pytest.approx(policy.value(newer), abs=1e-5)]
    assert action[0].tolist() == policy.act(newer).tolist()


@pytest.mark.parametrize(
    ("flaw", "error", "message"),
    [("branch", UserError, "cannot be exported"), ("noise", RunError, "disagrees with the policy")],
)
def test_a_failed_export_leaves_the_old_file(tmp_path, flaw, error, message):
    encoder = (
        "PPOAlgorithm.encoding_network_ctor = @UnexportableEncoder",
        f"UnexportableEncoder.flaw = '{flaw}'",
    )
    train(tmp_path, "ppo_cartpole", *BRIEFLY, "import tests.probes", *encoder)
    (tmp_path / "old.onnx").write_text("old")
    with pytest.raises(error, match=message):
        export_run(tmp_path, "last", tmp_path / "old.onnx")
    assert [path.read_text() for path in tmp_path.glob("*.onnx")] == ["old"]
