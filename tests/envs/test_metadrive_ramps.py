"""MetaDrive's exit ramps close some routes unless they are mended."""

import shutil

import gymnasium
import pytest

import framework
from envs import metadrive
from envs.metadrive.env import FIRST_SCENARIO
from envs.metadrive.maps import MapSettings
from framework.core.errors import UserError
from tests.support import ROOT, load, needs_metadrive

pytestmark = needs_metadrive

TEST = FIRST_SCENARIO["test"]
MEND = "suite_metadrive.load.mend_ramps"


def test_mending_opens_the_closed_routes():
    from benchmarks.fidelity.routes import closed_scenarios

    scenarios = [TEST + number for number in (0, 1, 4, 21, 72)]
    assert closed_scenarios(MapSettings([4], True, False), scenarios) == scenarios[2:]
    assert closed_scenarios(MapSettings([4], True, True), scenarios) == []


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


def test_ramps_are_mended_unless_a_stored_run_began_without(tmp_path):
    assert gymnasium.make("envs.metadrive:State-v0").unwrapped.map_settings.mend_ramps
    folder = shutil.copytree(ROOT / "benchmarks/results/ppg_metadrive_cpu", tmp_path / "run")
    assert "mend_ramps" not in (folder / "config.gin").read_text()
    assert not framework.make_environment(folder).unwrapped.map_settings.mend_ramps
    (folder / "policy.pt").unlink()
    with pytest.raises(UserError, match=f"{MEND}: False there, True now"):
        framework.train_policy("ppg_metadrive_cpu.gin", folder, dry_run=True)


def test_an_own_loaders_ramps_are_mended_unless_its_run_is_of_format_1(tmp_path):
    loader = "import tests.own_metadrive", "create_environment.env_load_fn = @load_plain"
    (tmp_path / "config.gin").write_text(text := load("ppo_cartpole", *loader).conf.text())
    assert "import envs.metadrive" in text and "suite_metadrive.adopt.mend_ramps = True" in text
    (tmp_path / "config.gin").write_text("\n".join([*loader, "create_environment.env_name = 'x'"]))
    with framework.make_environment(tmp_path, allow_imports=True) as env:
        assert env.unwrapped.map_settings.mend_ramps
    for name in ("run.json", "metrics.jsonl"):
        shutil.copy(ROOT / "benchmarks/results/ppg_metadrive_cpu" / name, tmp_path)
    with framework.make_environment(tmp_path, allow_imports=True) as env:
        assert not env.unwrapped.map_settings.mend_ramps
