"""Recordings in Minari's format, and cloning from them."""

import json
import re
import shutil

import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import framework
from framework.collect.datasets import Dataset
from framework.config.registry import isolated_gin
from framework.core.errors import UserError
from framework.core.files import scratch_folder
from framework.core.spaces import Spaces, flatten
from framework.evaluation.request import Evaluation
from framework.run.recording import record
from tests import probes
from tests.support import BRIEFLY, ROOT, load, metrics, outcome, probe, run, train

CONF = ROOT / "confs/dagger_cartpole.gin"


def cloning(dataset):
    lines = (
        "TrainerConfig.teacher = None",
        "ImitationAlgorithm.teacher_share = 1",
        "TrainerConfig.unroll_length = 5",
    )
    return (
        *probe("Hinted"),
        *lines,
        f"TrainerConfig.dataset = '{dataset}'",
        "TrainerConfig.policy_entries = ['blur']",
    )


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    output = tmp_path_factory.mktemp("datasets") / "oracle-v0"
    flags = "--conf", CONF, "--driver", "oracle", "--num_episodes", 30, "--output", output
    result = run("record", *flags, gin_params=[*probe("Hinted"), "create_environment.num_workers = 2"])
    assert (result.returncode, result.stderr) == (0, "")
    assert "30 episodes, 120 steps, mean return 4" in result.stdout
    return output


def replay(env, dataset):
    """Check that each episode's seed and actions give its observations, rewards and flags."""
    space = env.observation_space
    for episode, described in zip(
        dataset, dataset.storage.get_episode_metadata(range(len(dataset))), strict=True
    ):
        frames, results = [env.reset(seed=described["seed"])[0]], []
        for action in episode.actions:
            observation, *result, _ = env.step(action)
            frames.append(observation)
            results.append(tuple(result))
        assert results == list(zip(episode.rewards, episode.terminations, episode.truncations, strict=True))
        recorded = framework.core.spaces.entries_of(space, episode.observations)
        for key, column in recorded.items():
            assert np.array_equal(column, [flatten(space, each)[key] for each in frames])


def test_minari_opens_a_drivers_recording_by_its_id(oracle, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(oracle.parent))
    dataset = minari.load_dataset("oracle-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.id) == (30, 120, "oracle-v0")
    assert [path.name for path in oracle.parent.iterdir()] == ["oracle-v0"]
    replay(probes.Hinted(), dataset)
    assert load("dagger_cartpole", *cloning("oracle-v0")).dataset.num_steps == 27 * 4


def test_a_policys_recording_keeps_nested_entries_and_pictures_exactly(tmp_path):
    kinds = {"observation": "nested", "action": "multi_discrete"}
    small = "ImpalaEncoder.cnn_channel_list = [2]", "ImpalaEncoder.num_blocks_per_stack = 0"
    train(tmp_path / "run", "ppo_cartpole", *probe("AnySpaces", **kinds), *BRIEFLY, *small)
    record(Evaluation(tmp_path / "run", 3, is_sampled=True), None, None, tmp_path / "a b")
    replay(probes.AnySpaces(**kinds), minari.MinariDataset(tmp_path / "a b/data"))
    lines = *cloning(tmp_path / "a b"), *probe("AnySpaces", **kinds), "TrainerConfig.policy_entries = None"
    train(tmp_path / "clone", "dagger_cartpole", *lines, *BRIEFLY, *small)
    assert metrics(tmp_path / "clone")[-1]["imitation/held_out_loss"] > 0


def test_a_dataset_gives_each_training_step_once_a_pass_with_its_stack(tmp_path):
    """Step t of episode e observes 100e + t, and that is its reward too."""
    spaces, lengths = Spaces(Box(0, 9999, (1,)), Discrete(2)), [3, 1, 7, 2, 5, 4, 1, 6, 2, 3]
    storage = minari.dataset.minari_storage.MinariStorage.new(tmp_path, spaces.observation, spaces.action)
    storage.update_metadata({"dataset_id": "counting-v0", "minari_version": minari.__version__})
    for number, length in enumerate(lengths):
        counts, ends = 100.0 * number + np.arange(length + 1), np.arange(length) == length - 1
        columns = counts[:, None], np.arange(length) % 2, counts[:-1], ends, ends & False
        storage.update_episodes([minari.data_collector.EpisodeBuffer(None, None, None, *columns)])
    dataset = Dataset(str(tmp_path), spaces, stack_size=3, seed=0)
    size, whole = dataset.num_steps, dataset.read(0, 2 * dataset.num_steps)
    steps, held_out = whole.reward[:, 0].tolist(), dataset.held_out.reward[:, 0].tolist()
    everything = [100 * number + step for number, length in enumerate(lengths) for step in range(length)]
    assert sorted(steps[:size] + held_out) == sorted(steps[size:] + held_out) == everything
    assert steps[:size] != steps[size:] and len({each // 100 for each in held_out}) == 1
    for first in range(0, 2 * size - 5, 4):
        part = dataset.read(first, 5)
        assert part.reward[:, 0].tolist() == steps[first : first + 5]
        for index, lead in ((part.frame_index, 0), (part.next_frame_index, 1)):
            expected = [
                [max(each // 100 * 100, each + lead - age) for age in (2, 1, 0)]
                for each in steps[first : first + 5]
            ]
            assert part.frames.read(index)["observation"].view(5, 3).tolist() == expected
        assert part.signals["teacher_action"][:, 0].tolist() == [
            each % 2 for each in steps[first : first + 5]
        ]


def test_cloning_steps_no_environment_learns_and_resumes_exactly(tmp_path, oracle, monkeypatch):
    small = *cloning(oracle), "ImitationAlgorithm.buffer_env_steps = 70"
    with monkeypatch.context() as patch:
        patch.delattr(probes.Probe, "reset")
        patch.delattr(probes.Probe, "step")
        for folder, count in (("straight", 10), ("resumed", 1), ("resumed", 10)):
            train(tmp_path / folder, "dagger_cartpole", *small, f"TrainerConfig.num_iterations = {count}")
    assert outcome(tmp_path / "straight") == outcome(tmp_path / "resumed")
    first, *_, last = metrics(tmp_path / "straight")
    assert last["imitation/held_out_loss"] < first["imitation/held_out_loss"] / 3
    assert last["imitation/passes"] == 500 / 108 and "average_return" not in last
    assert framework.evaluate_policy(tmp_path / "straight")["mean_return"] == 4


def test_a_dataset_that_cannot_be_used_is_refused(tmp_path, oracle, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "none"))
    with isolated_gin():
        record(Evaluation(tmp_path, 1, gin_params=probe("Hinted")), CONF, "oracle", tmp_path / "one")
    (tmp_path / "cut/data").mkdir(parents=True)
    for path in (oracle / "data").iterdir():
        (tmp_path / "cut/data" / path.name).write_bytes(path.read_bytes()[:5000])
    for lines, message in (
        (cloning("nowhere"), "there is no dataset 'nowhere'"),
        (cloning(tmp_path), "Minari cannot read"),
        (cloning(tmp_path / "cut"), "Minari cannot read"),
        (cloning(tmp_path / "one"), "needs two episodes"),
        ((*cloning(oracle), *probe("Hinted", action="box")), "this run has the actions Box"),
        ((*cloning(oracle), "TrainerConfig.teacher = 'oracle'"), "not both"),
        ((*cloning(oracle), "ImitationAlgorithm.teacher_share = 0.5"), "cannot drive in a recording"),
    ):
        with pytest.raises(UserError, match=message):
            load("dagger_cartpole", *lines)
    with pytest.raises(UserError, match="does not learn from a dataset"):
        load("ppo_cartpole", f"TrainerConfig.dataset = '{oracle}'")


def test_a_recording_replaces_nothing_and_leaves_nothing_when_it_fails(tmp_path, oracle, monkeypatch):
    request = Evaluation(tmp_path, 2, gin_params=probe("Hinted"))
    for driver, output, message in (
        ("oracle", oracle, "replaces nothing"),
        ("Oracle", tmp_path / "new", "Did you mean 'oracle'"),
        (None, tmp_path / "new", "Add --driver"),
    ):
        with pytest.raises(UserError, match=message):
            record(request, CONF, driver, output)
    monkeypatch.setattr(probes.Hinted, "outcome", lambda *arguments: 1 / 0)
    with pytest.raises(framework.RunError, match="ZeroDivisionError"):
        record(request, CONF, "oracle", tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


def written(folder, action_space=Discrete(2), **changes):  # noqa: B008
    """Return a dataset of ten like episodes of three steps, with `changes` in the one numbered 7."""
    spaces, ends = Spaces(Box(0, 1, (1,)), action_space), np.arange(3) == 2
    storage = minari.dataset.minari_storage.MinariStorage.new(folder, spaces.observation, spaces.action)
    storage.update_metadata({"dataset_id": "written-v0", "minari_version": minari.__version__})
    whole = {"observations": np.ones((4, 1)), "actions": np.array([0, 1, 1]), "rewards": np.ones(3)}
    for number in range(10):
        columns = (
            whole | {"terminations": ends, "truncations": ~ends & ends} | (changes if number == 7 else {})
        )
        storage.update_episodes([minari.data_collector.EpisodeBuffer(**columns)])
    return Dataset(str(folder), spaces, stack_size=1, seed=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.ones((3, 1))}, "have 3 rows, and its steps need 4"),
        ({"observations": np.ones((4, 2))}, r"have the shape \(2,\)"),
        ({"observations": np.array([[1], [np.nan], [1], [1]])}, "row 1 of its observations.* has nan"),
        ({"actions": np.array([0, 1, 2])}, "row 2 of its actions has 2"),
        ({"actions": np.array([0, 0.5, 1])}, "row 1 of its actions has 0.5"),
        ({"actions": np.array([0, 1, 1.5]), "action_space": Box(0, 1, (1,))}, "row 2 of its actions has 1.5"),
        ({"rewards": np.array([0, np.inf, 1])}, "row 1 of its rewards has inf"),
    ],
)
def test_a_fault_names_the_dataset_and_the_episode(tmp_path, changes, message):
    dataset = written(tmp_path, **changes)
    with pytest.raises(UserError, match=f"episode 7 of the dataset {re.escape(str(tmp_path))} .*{message}"):
        assert dataset.held_out and dataset.read(0, dataset.num_steps)


def test_actions_in_a_column_read_as_flat_ones(tmp_path):
    dataset = written(tmp_path, actions=np.array([[0], [1], [1]]))
    assert dataset.read(0, 27).action.tolist() == [[0], [1], [1]] * 9


def test_a_recording_has_its_task_its_spec_and_its_costs(tmp_path, capsys):
    task = *probe("Tolled"), "suite_gym.load.max_episode_steps = 4"
    train(tmp_path / "run", "ppo_cartpole", *task, *BRIEFLY)
    record(Evaluation(tmp_path / "run", 3, is_sampled=True), None, None, tmp_path / "set")
    dataset = minari.MinariDataset(tmp_path / "set/data")
    env, episode = dataset.recover_environment(), dataset[0]
    env.reset(seed=next(iter(dataset.storage.get_episode_metadata([0])))["seed"])
    costs = [env.step(action)[4]["cost"] for action in episode.actions]
    assert (
        env.spec.max_episode_steps == 4 and episode.infos["cost"][1:] == pytest.approx(costs) and any(costs)
    )

    lines = [*cloning(tmp_path / "set"), "TrainerConfig.policy_entries = None", *task]
    for more, said in (([], False), (["suite_gym.load.max_episode_steps = 9"], True)):
        framework.train_policy(CONF, tmp_path / "clone", [*lines, *more], dry_run=True)
        assert ("dataset's task differs" in (out := capsys.readouterr().out)) == said
    assert "max_episode_steps: 4 there, 9 now" in out


def test_a_stored_dataset_of_another_environment_is_told_of(tmp_path, capsys):
    lines = [
        *cloning(ROOT / "tests/fixtures/format_1_cb8d78f/dataset")[2:-1],
        "create_environment.env_name = 'CartPole-v0'",
    ]
    framework.train_policy(CONF, tmp_path, lines, dry_run=True)
    assert "env_name: 'CartPole-v1' there, 'CartPole-v0' now" in capsys.readouterr().out


def test_what_a_killed_recording_left_goes_with_the_next_and_a_running_ones_stays(tmp_path):
    (left := tmp_path / ".partial-killed/dataset").mkdir(parents=True)
    left.with_name("lock").touch()
    with scratch_folder(tmp_path / "other", "--output") as running:
        record(Evaluation(tmp_path, 1, gin_params=probe("Hinted")), CONF, "oracle", tmp_path / "new")
        assert {*tmp_path.iterdir()} == {running, tmp_path / "new"}


def test_a_dataset_without_its_spaces_builds_no_environment(tmp_path, oracle):
    path = shutil.copytree(oracle, tmp_path / "set") / "data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="lacks its spaces"):
        load("dagger_cartpole", *cloning(tmp_path / "set"))
