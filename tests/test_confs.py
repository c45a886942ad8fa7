import contextlib
import math
import re
import shutil
from pathlib import Path

import gin
import pytest

from envs.metadrive.selfplay.tasks import TASKS
from framework.config.conf import Conf, check_conf
from framework.config.registry import clear_bindings, isolated_gin
from framework.config.syntax import Binding, parse, read_statements
from framework.evaluation.request import Evaluation
from framework.run.recording import record
from tests.support import BRIEFLY, HAS_ENVPOOL, HAS_METADRIVE, ROOT, load, metrics, needs_metadrive, train

CONFS = sorted(path.stem for path in (ROOT / "confs").glob("*.gin") if not path.stem.startswith("sweep_"))


@pytest.fixture(params=CONFS)
def conf(request, monkeypatch):
    if request.param.startswith("bc_"):
        monkeypatch.chdir(request.getfixturevalue("recording"))
    if re.search("metadrive|selfplay(?!_town)", request.param) and not HAS_METADRIVE:
        pytest.skip("MetaDrive needs Python 3.11")
    if request.param.endswith(("_fast", "_atari")) and not HAS_ENVPOOL:
        pytest.skip("EnvPool is an optional extra")
    if request.param == "selfplay_town":
        pytest.importorskip("sumo", reason="SUMO is an optional extra")
    return request.param


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The folder in which bc_highway_fast.gin finds its dataset."""
    folder = tmp_path_factory.mktemp("recording")
    with isolated_gin(), contextlib.chdir(folder):
        few = Evaluation(folder, 2, gin_params=["create_environment.num_workers = 0"])
        record(few, ROOT / "confs/bc_highway_fast.gin", "IDM", Path("idm-v0"))
    return folder


def briefly(conf):
    """Lines that make a short run of a conf, and of its stages."""
    changes = [*BRIEFLY, "create_environment.num_parallel_environments = 2"]
    changes += {
        "ppg": ["PPGAuxOptions.interval = 2"],
        "dqn": ["DQNAlgorithm.initial_collect_env_steps = 0"],
        "sac": ["SACAlgorithm.initial_collect_env_steps = 0"],
    }.get(conf[:3], [])
    changes += ["suite_scenarios.load.num_agents = 1"] * ("town" in conf)
    changes += ["TrainerConfig.mini_batch_length = 4"] * ("memory" in conf)
    changes += ["suite_highway.load.config = {'vehicles_count': 3}"] * ("highway" in conf)
    if re.search("twin|quick|taught|bold|careful|dagger_meta|benchmark|safe_meta", conf):
        changes += ["suite_metadrive.load.num_scenarios = 25"]
    for line in read_statements(ROOT / "confs" / f"{conf}.gin"):
        is_stage = isinstance(line, Binding) and line.parameter in ("teacher", "initial_policy")
        if is_stage and line.value.endswith(".gin"):
            changes += [f"{line.key}_bindings = {briefly(line.value.removesuffix('.gin'))}"]
    return changes


def test_it_trains_and_its_saved_config_is_the_same_run(conf, tmp_path):
    experiment = train(tmp_path, conf, *briefly(conf))
    task = TASKS.get(conf.removeprefix("selfplay_"))
    agents = math.ceil(task.num_agents / 10) if task else 1
    assert [line["env_steps"] for line in metrics(tmp_path)] == [16 * agents, 32 * agents]
    assert "loss/total" in metrics(tmp_path)[-1]
    assert load(tmp_path / "config").conf.text() == experiment.conf.text()


def test_it_has_no_dead_lines_and_one_discount(conf):
    discounts = [] if conf.startswith(("bc_", "dagger_metadrive")) else [0.5]  # imitation has none
    experiment = load(conf, *(f"GAMMA = {each}" for each in discounts))
    # Fine-tuning switches its included conf's curriculum off, and gin cannot unbind that.
    assert [each.scope for each in experiment.inactive] == ["difficulty"] * 3 * conf.endswith(
        ("hour", "careful")
    )
    gammas = {experiment.conf.expand(b) for b in experiment.conf.history if b.parameter == "gamma"}
    assert gammas - {None} == {*discounts}  # with None, a cost takes the reward's


@needs_metadrive
def test_the_main_conf_is_the_recipe():
    experiment = load("ppg_metadrive")
    settings = dict(re.findall(r"^(\S+) = (.*)$", experiment.conf.text(), re.MULTILINE))
    recipe = {
        "GAMMA": "0.999",
        "AdamTF.lr": "8e-05",
        "PPGAuxOptions.interval": "16",
        "PPGAuxOptions.mini_batch_size": "18",
        "PPGAuxOptions.num_updates_per_train_iter": "6",
        "PPOLoss.entropy_regularization": "0.01",
        "PPGAlgorithm.max_grad_norm": "None",
        "TrainerConfig.data_transformer_ctor": "None",
        "TrainerConfig.mini_batch_size": "18",
        "TrainerConfig.num_updates_per_train_iter": "3",
        "suite_metadrive.load.horizon": "1200",
    }
    assert {key: settings[key] for key in recipe} == recipe
    assert (
        experiment.environments.num_workers,
        experiment.steps_per_iteration,
        experiment.last_iteration,
    ) == (36, 2304, 4000)


@needs_metadrive
def test_the_twins_recipe_differs_from_the_main_conf_only_in_where_it_collects():
    main, twin = (load(each).learning_settings for each in ("ppg_metadrive", "ppg_metadrive_twin"))
    assert twin == main | {"suite_metadrive.load.twin": "@MetaDriveTwin()"}


@needs_metadrive
@pytest.mark.parametrize(
    "name", [each for each in CONFS if re.search("metadrive(?!_bench)", each) and "safe" not in each]
)
def test_a_metadrive_conf_has_the_light_task_or_the_dense_one(name):
    experiment = load(name)
    with experiment.conf.applied():
        task = gin.get_configurable("suite_metadrive.load")("State")
    weights = [
        getattr(term, "cost", None) or getattr(term, "weight", 0) for term in task.reward_terms.values()
    ]
    found = task.simulator_config["traffic_density"], task.route_reward.speed_reward, weights
    is_light = name in ("ppg_metadrive", "ppg_metadrive_twin") or name.endswith("quick")
    assert found == ((0.1, 0.1, [0] * 5) if is_light else (0.25, 0.15, [20, 0.05, 2, 0.001, 0.001]))


@needs_metadrive
@pytest.mark.parametrize("folder", ["ppg_metadrive-5f057cc9", "ppg_metadrive_twin-fcaa57bd"])
def test_the_changelogs_line_finds_a_folder_that_began_on_the_dense_task(folder):
    (line,) = re.findall(r'--gin_param "(.*)"', (ROOT / "CHANGELOG.md").read_text())
    experiment = load(folder.partition("-")[0], line)
    assert (experiment.default_root_dir.name, experiment.warnings) == (folder, [])


@needs_metadrive
def test_the_main_job_names_a_quick_conf_of_its_task():
    assert load("ppg_metadrive").logging.quick_conf == "confs/ppo_metadrive_quick.gin"


def bindings_in_gin():
    """Every value in force, with macros expanded. 1e5 equals 100000."""
    conf = Conf([], [each for each in parse(gin.config_str(), "gin") if isinstance(each, Binding)])
    return {key: conf.expand(binding) for key, binding in conf.bindings.items()}


def test_plain_gin_reads_it_the_same(conf, monkeypatch):
    with check_conf(read_statements(ROOT / "confs" / f"{conf}.gin")).applied():
        ours = bindings_in_gin()
    clear_bindings()
    monkeypatch.chdir(ROOT / "confs")
    gin.parse_config_file(f"{conf}.gin")
    assert bindings_in_gin() == ours and len(ours) > 10


def test_a_copy_of_the_confs_reads_only_its_own_files(conf, tmp_path):
    shutil.copytree(ROOT / "confs", tmp_path / "mine")
    statements = read_statements(tmp_path / "mine" / f"{conf}.gin")
    assert all(statement.where.startswith(str(tmp_path)) for statement in statements)
