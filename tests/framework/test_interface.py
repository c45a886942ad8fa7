"""The Python interface, as a notebook or a script uses it."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gin
import gymnasium
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import framework
from framework.monitor.callbacks import Callback
from tests.support import BRIEFLY, ROOT, load, metrics, needs_metadrive, outcome, run

LAPTOP = ROOT / "benchmarks/results/ppg_metadrive_cpu"
CALLS = []


@gin.configurable
def callers_own(x=0):
    return x


@gin.configurable
def toll(state, cost=0.0):
    return -cost


@gin.configurable
class Recorder(Callback):
    def on_start(self, root_dir):
        CALLS.append(root_dir)

    def on_iteration(self, metrics):
        CALLS.append(metrics)

    def on_end(self):
        CALLS.append("end")


@gin.configurable
def broken_callback(metrics):
    metrics.clear()
    raise ConnectionError("the tracker is down")


@gin.configurable
def press_ctrl_c(metrics):
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return framework.train_policy("confs/ppo_cartpole.gin", str(tmp_path_factory.mktemp("run")), BRIEFLY)


def drive(policy, env, **reset):
    (observation, _), total, done = env.reset(**reset), 0.0, False
    policy.reset()
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, done = total + reward, terminated or truncated
    return total


def test_calls_repeat_and_leave_the_process_as_it_was(tmp_path, trained):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
        generators = random.getstate(), torch.get_rng_state().tolist()
        return (
            gin.config_str(),
            gin.config_is_locked(),
            handlers,
            generators,
            torch.get_num_threads(),
            threading.excepthook,
        )

    gin.parse_config("callers_own.x = 3\nPPOLoss.gamma = 0.1")
    gin.finalize()
    before = state()
    framework.train_policy("confs/dqn_cartpole.gin", tmp_path / "other", BRIEFLY)
    again = framework.train_policy(ROOT / "confs/ppo_cartpole.gin", tmp_path / "again", BRIEFLY)
    assert outcome(again) == outcome(trained)
    assert framework.evaluate_policy(again, 2) == framework.evaluate_policy(str(trained), 2)
    framework.make_environment(again).reset()
    with pytest.raises(framework.UserError, match="Did you mean 'td_lambda'"):
        framework.train_policy("confs/ppo_cartpole.gin", tmp_path / "wrong", "PPOLoss.td_lamda = 1")
    assert state() == before and callers_own() == 3


def test_evaluate_policy_returns_what_the_command_prints(trained):
    printed = run("evaluate", "--root_dir", trained, "--num_episodes", 3, "--seed", 5, "--json").stdout
    assert framework.evaluate_policy(trained, 3, 5) == json.loads(printed)


def test_the_environment_numbers_its_episodes_as_the_scorecard_does(trained):
    policy, env = framework.load_policy(trained), framework.make_environment(trained)
    returns = [drive(policy, env, seed=4), drive(policy, env), drive(policy, env)]
    assert returns == framework.evaluate_policy(trained, 3, 4)["returns"] and len(set(returns)) > 1
    with pytest.warns(UserWarning):  # of the wrapper, and of CartPole's bounds
        check_env(env, skip_render_check=True)


def test_a_folder_that_is_no_run_is_named(tmp_path):
    with pytest.raises(framework.UserError, match=r"no config\.gin in .* Give a run folder"):
        framework.make_environment(tmp_path)


@needs_metadrive
def test_the_shipped_policy_gets_its_environment_either_way():
    brief = ["suite_metadrive.load.horizon = 40", "suite_metadrive.load.traffic_density = 0"]
    policy = framework.load_policy(LAPTOP)
    (scored,) = framework.evaluate_policy(LAPTOP, 1, 3, brief)["returns"]
    tolled = [*brief, "suite_metadrive.load.extra_reward_terms = [@toll]", "toll.cost = 1"]
    with framework.make_environment(LAPTOP, tolled) as env:
        assert drive(policy, env, seed=3) == pytest.approx(scored - 40, abs=1e-3)
    task = {"resolution": 64, "range_m": 20, "action_repeat": 4, "horizon": 40, "traffic_density": 0}
    with gymnasium.make("envs.metadrive:BirdEye-v0", mend_ramps=False, **task) as env:
        assert drive(policy, env, seed=3, options={"split": "test", "scenario": 2_000_003}) == pytest.approx(
            scored, abs=1e-3
        )
    with pytest.raises(framework.UserError, match="Did you mean 'resolution'"):
        gymnasium.make("envs.metadrive:BirdEye-v0", resolutoin=64)


def test_a_script_with_workers_needs_no_main_guard(tmp_path):
    bindings = [*BRIEFLY, "create_environment.num_workers = 1"]
    (tmp_path / "script.py").write_text(
        f"import framework\nframework.train_policy('ppo_cartpole.gin', 'run', {bindings})"
    )
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr, len(metrics(tmp_path / "run"))) == (0, "", 2)


def test_it_trains_in_another_thread(tmp_path, trained):
    with ThreadPoolExecutor() as pool:
        pool.submit(framework.train_policy, "ppo_cartpole.gin", tmp_path, BRIEFLY).result()
    assert outcome(tmp_path) == outcome(trained)


def test_callbacks_get_each_line_and_a_broken_one_costs_one_warning(tmp_path, trained, capsys):
    CALLS.clear()
    framework.train_policy(
        "ppo_cartpole.gin", tmp_path, [*BRIEFLY, "Logging.callbacks = [@broken_callback, @Recorder()]"]
    )
    assert [tmp_path, *metrics(tmp_path), "end"] == CALLS
    assert capsys.readouterr().err.count("ConnectionError: the tracker is down") == 1
    assert outcome(tmp_path) == outcome(trained)
    assert "Recorder" not in torch.load(tmp_path / "policy.pt")["gin"]


def test_callbacks_change_no_run_folder_and_a_class_needs_its_parentheses():
    assert (
        load("ppo_cartpole", "Logging.callbacks = [@Recorder()]").default_root_dir
        == load("ppo_cartpole").default_root_dir
    )
    with pytest.raises(framework.UserError, match=r"Add \(\) after its name"):
        load("ppo_cartpole", "Logging.callbacks = [@Recorder]")


def test_ctrl_c_is_a_keyboard_interrupt_after_a_checkpoint(tmp_path):
    CALLS.clear()
    with pytest.raises(KeyboardInterrupt):
        framework.train_policy(
            "ppo_cartpole.gin", tmp_path, "Logging.callbacks = [@press_ctrl_c, @Recorder()]"
        )
    assert CALLS[-1] == "end" and framework.load_policy(tmp_path).env_steps == CALLS[-2]["env_steps"]


def test_another_system_than_linux_gets_one_message(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(framework.UserError, match="runs on Linux, and this is Darwin"):
        framework.train_policy("ppo_cartpole.gin")
