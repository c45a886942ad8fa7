"""What a release stored still opens, scores as it did and goes on, and its confs find their folders."""

import json
import shutil

import numpy as np
import pytest
import torch
from pytest import approx

import framework
from framework.core.migrations import FORMAT_VERSION, migrate_file
from framework.core.spaces import leaf_spaces, unflatten
from framework.core.stored import read_run_record
from framework.data.packing import Compressed
from framework.data.store import ObservationStore
from framework.run.saved_run import warn_of_faults
from framework.sweeps.definition import read_sweep
from tests.awkward import awkward
from tests.support import (
    BRIEFLY,
    HAS_ENVPOOL,
    HAS_METADRIVE,
    ROOT,
    load,
    metrics,
    needs_metadrive,
    run,
    train,
)

FIXTURES = ROOT / "tests/fixtures"
RELEASE = FIXTURES / "release_25ec4b2"
UNMENDED = "suite_metadrive.load.mend_ramps = False"


def value(folder, which, level):
    """Of the observation whose numbers are all `level`."""
    policy = framework.load_policy(folder, which)
    space = policy.spaces.observation
    entries = {key: np.full(each.shape, level, each.dtype) for key, each in leaf_spaces(space).items()}
    return policy.value(unflatten(space, entries))


def goes_on(folder, answers, level, is_truncated=False):
    before = metrics(folder)
    train(folder, folder / "config", "TrainerConfig.num_iterations = 5")
    assert metrics(folder)[:3] == before
    assert ("count as truncated" in (folder / "train.log").read_text()) == is_truncated
    # Other episodes teach a little otherwise, but a lost optimiser would take steps of another size.
    change = abs(answers["continued"] - answers["last"])
    assert value(folder, "last", level) == approx(answers["continued"], 1e-3, change / 2 * is_truncated)
    assert read_run_record(folder)["format_version"] == FORMAT_VERSION


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "format_1_25ec4b2/ppo", tmp_path / "ppo")


@pytest.mark.parametrize("name", ["dqn", "ppg", "ppo"])
def test_a_run_of_25ec4b2_opens_whole(tmp_path, name):
    folder = shutil.copytree(FIXTURES / "format_1_25ec4b2" / name, tmp_path / name)
    answers = json.loads((folder / "answers.json").read_text())
    for which in ("last", "best"):
        assert value(folder, which, 0) == approx(answers[which], 1e-4)
    goes_on(folder, answers, 0)


@pytest.mark.parametrize(
    "name",
    [
        *("memory", "staged", "imitation", "cloning", "hindsight"),
        *(pytest.param(each, marks=needs_metadrive) for each in ("twin", "constraint")),
    ],
)
def test_a_run_of_cb8d78f_opens_whole(tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1_cb8d78f", tmp_path / "runs"))  # for the dataset
    folder = tmp_path / "runs" / name
    answers, rewards = json.loads((folder / "answers.json").read_text()), read_run_record(folder)
    assert value(folder, "last", 0.1) == approx(answers["last"], 1e-4)
    # MetaDrive pays for metres, and holds positions to a hundredth of a millimetre.
    assert framework.evaluate_policy(folder, 2)["returns"] == approx(answers["returns"], 1e-3, abs=1e-4)
    goes_on(folder, answers, 0.1, is_truncated=name in ("twin", "constraint"))
    assert read_run_record(folder)["reward_settings"] == rewards["reward_settings"]


def test_imports_of_modules_that_have_moved_are_rewritten(stored):
    old = "import framework.training.schedules\n"
    (stored / "config.gin").write_text(old + (stored / "config.gin").read_text())
    policy = torch.load(stored / "policy.pt")
    torch.save(policy | {"gin": old + policy["gin"]}, stored / "policy.pt")
    assert framework.evaluate_policy(stored, 1)["mean_return"] > 0


def test_a_run_with_a_fault_is_told_so_by_evaluate_and_export(stored, capsys):
    lines = "gymnasium.register('Kept-v0', lambda: NormalizeReward(gymnasium.make('CartPole-v1')))"
    (stored / "kept.py").write_text(
        f"import gymnasium\nfrom gymnasium.wrappers import NormalizeReward\n{lines}"
    )
    (stored / "config.gin").write_text(
        (stored / "config.gin").read_text().replace("CartPole-v1", "kept:Kept-v0")
    )
    for command in (["evaluate", "--json", "--num_episodes=1"], ["export"]):
        result = run(*command, "--root_dir", stored, "--allow_imports", cwd=stored)
        assert (
            result.returncode == 0 and "has a fault" in result.stderr and "NormalizeReward" in result.stderr
        )


def test_export_says_so_if_it_cannot_look_for_faults(stored, capsys):
    (stored / "config.gin").write_text("import no_such_module\n" + (stored / "config.gin").read_text())
    warn_of_faults(stored)
    assert "was not checked" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stored_value", "migrated"),
    [
        ("{'vehicle_config': {'spawn_lane_index': ['>', '>>', 2]}}", "{'vehicle_config': {}}"),
        ("{'vehicle_config': {'a': 1, 'spawn_lane_index': ('>', '>>', 2)}}", "{'vehicle_config': {'a': 1}}"),
        ("{'agent_configs': {'x': {'spawn_lane_index': (0, 1, 2)}}, 'random_spawn_lane_index': False}", None),
    ],
)
def test_a_starting_lane_that_had_no_effect_has_none(tmp_path, stored_value, migrated):
    record = migrate_file({"format_version": 1, "learning_settings": {"config": stored_value}}, tmp_path, "")
    assert record["learning_settings"]["config"] == (migrated or stored_value)


def test_a_run_that_gave_a_stack_to_an_mlp_keeps_it(tmp_path):
    line = "create_data_transformer.join_image_stacks = False"
    train(tmp_path, "ppo_cartpole", *awkward("Stacked", shape=(16, 16, 1)), *BRIEFLY, line)
    # As 25ec4b2 wrote them.
    policy, conf = torch.load(tmp_path / "policy.pt"), (tmp_path / "config.gin").read_text()
    torch.save(policy | {"gin": policy["gin"].replace(line, ""), "format_version": 1}, tmp_path / "policy.pt")
    (tmp_path / "config.gin").write_text(conf.partition("\n")[2].replace(line, ""))
    assert not framework.load_policy(tmp_path).algorithm.network.encoder.image_encoders
    with pytest.raises(framework.UserError, match="does not fit"):  # which must leave its conf alone
        train(tmp_path, "ppo_cartpole", *awkward("Stacked", shape=(16, 16, 1)), *BRIEFLY)
    train(tmp_path, tmp_path / "config", "TrainerConfig.num_iterations = 3")
    assert len(metrics(tmp_path)) == 3


def test_floats_that_25ec4b2_compressed_load_plain(tmp_path):
    vectors, packing = (
        np.random.default_rng(0).random((3, 512), np.float32),
        Compressed((512,), np.dtype("f4")),
    )
    column = {"shape": (512,), "dtype": "float32", **packing.to_tensors(packing.pack(vectors, None))}
    content = {"format_version": 1, "frames": [{"first": 0, "columns": {"x": column}}]}
    (store := ObservationStore()).load_state_dict(migrate_file(content, tmp_path, "")["frames"][0])
    assert store.read(np.arange(3))["x"].tolist() == vectors.tolist()


@pytest.mark.parametrize("line", (RELEASE / "run_folders.txt").read_text().splitlines())
def test_a_released_conf_still_finds_its_run_folder(line):
    name = line.rpartition("-")[0]
    if ("metadrive" in name and not HAS_METADRIVE) or (
        name.endswith(("_fast", "_atari")) and not HAS_ENVPOOL
    ):
        pytest.skip("its simulator is not installed")
    upgrade = [UNMENDED] * ("metadrive" in name)  # the changelog's
    assert load(RELEASE / "confs" / name, *upgrade).default_root_dir.name == line


def test_the_released_sweeps_are_read():
    paths = sorted((RELEASE / "confs").glob("sweep_*.gin"))
    assert len([read_sweep(path, ()) for path in paths]) == 3
