"""MetaDrive's exit ramps close some routes unless they are mended."""

import json

import pytest

import framework
from envs import metadrive
from envs.metadrive.env import FIRST_SCENARIO
from envs.metadrive.maps import MapSettings
from framework.sweeps.sweep import sweep
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive

pytestmark = needs_metadrive

TEST = FIRST_SCENARIO["test"]
MEND = "suite_metadrive.load.mend_ramps"


def test_mending_opens_the_closed_routes():
    from benchmarks.fidelity.routes import closed_scenarios

    scenarios = [TEST + number for number in (0, 1, 4, 21, 72)]
    assert closed_scenarios(MapSettings(4, True, False), scenarios) == scenarios[2:]
    assert closed_scenarios(MapSettings(4, True, True), scenarios) == []


@pytest.mark.parametrize("stock_stepping", [False, True])
def test_a_taper_runs_along_its_road_only_when_mended(stock_stepping):
    for mend_ramps in (True, False):
        with metadrive.load(
            "State", map="CrR", traffic_density=0, mend_ramps=mend_ramps, stock_stepping=stock_stepping
        ) as env:
            env.reset(seed=0)
            road = env.simulator.agent.navigation.final_lane.direction
            tapers = env.simulator.current_map.road_network.get_all_decoration_lanes()
            assert [each.direction for each in tapers] == [
                pytest.approx(road if mend_ramps else [1, 0])
            ] * 2 and abs(road[1]) > 0.5


def test_the_scorecard_counts_closed_routes_and_a_run_says_so():
    folder, brief = ROOT / "benchmarks/results/ppg_metadrive_cpu", ["suite_metadrive.load.horizon = 2"]
    assert framework.evaluate_policy(folder, 1, 4, brief)["closed_route_rate"] == 1
    assert "closes about one route in five" in load("ppo_metadrive_state", f"{MEND} = False").warnings[0]
    assert load("ppo_metadrive_state").warnings == []


def test_a_run_of_the_release_goes_on_by_the_same_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small = *BRIEFLY, "create_environment.num_parallel_environments = 1", "suite_metadrive.load.map = 'S'"
    stored = framework.train_policy(
        ROOT / "tests/fixtures/release_25ec4b2/confs/ppo_metadrive_state.gin", None, small
    )

    def folder_of_same_command(*more, root_dir=None):
        return framework.train_policy(
            "confs/ppo_metadrive_state.gin", root_dir, [*small, *more], dry_run=True
        )

    assert folder_of_same_command() != stored  # today, a run with unmended ramps is one that asked for them
    record = json.loads((stored / "run.json").read_text())
    del record["predates"]  # which the release did not write
    (stored / "run.json").write_text(json.dumps(record))
    longer = [*small, "TrainerConfig.num_iterations = 3"]
    assert (
        framework.train_policy("confs/ppo_metadrive_state.gin", None, longer) == stored
        and len(metrics(stored)) == 3
    )
    assert f"began with {MEND} = False" in capsys.readouterr().err
    assert folder_of_same_command() == folder_of_same_command(root_dir=stored) == stored
    assert folder_of_same_command(f"{MEND} = True") != stored


def test_a_sweep_of_the_release_finds_its_trials(tmp_path, capsys):
    def trials(conf):
        sweep(conf, ["create_environment.num_parallel_environments = 1"], tmp_path, is_dry_run=True)
        return capsys.readouterr().out.splitlines()[3:]

    released = trials(ROOT / "tests/fixtures/release_25ec4b2/confs/sweep_metadrive.gin")
    (tmp_path / released[0]).mkdir()
    (tmp_path / released[0] / "run.json").write_text('{"learning_settings": {}}')
    assert trials(ROOT / "confs/sweep_metadrive.gin") == released
