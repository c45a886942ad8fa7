import re
import time
from types import SimpleNamespace

import pytest

from framework.core.errors import RunError
from framework.core.formatting import format_number
from framework.monitor import monitor
from framework.monitor.callbacks import CallbackList
from framework.monitor.progress import Status, forecast, format_duration
from framework.monitor.tensorboard import Summaries
from tests.support import BRIEFLY, events, metrics, probe, train

FLAG_TAGS = {
    "debug_summaries": {"loss/policy", "loss/value", "loss/entropy", "advantage/std", "loss/aux_kl"},
    "summarize_grads_and_vars": {
        "summarize_vars/network.value_head.weight_value",
        "summarize_grads/network.value_head.weight_gradient_norm",
    },
    "summarize_action_distributions": {"action/0", "action_distribution/top_probability/0"},
}


def test_tensorboard_has_alfs_tags_at_the_summary_interval(tmp_path):
    settings = (
        "TrainerConfig.num_iterations = 9",
        "TrainerConfig.summary_interval = 4",
        "PPGAuxOptions.interval = 5",
    )
    train(tmp_path, "ppg_cartpole", *probe("Counter"), *BRIEFLY, *settings, "TrainerConfig.evaluate = True")

    def points(tag, folder="train"):
        return [(event.step, event.value) for event in events(tmp_path / folder).Scalars(tag)]

    shown = [1, 2, 3, 4, 8, 9]
    assert (
        points("Metrics/AverageReturn") == points("Metrics/AverageEpisodeLength") == [(i, 3) for i in shown]
    )
    assert points("Metrics/EnvironmentSteps") == [(i, 80 * i) for i in shown]
    assert points("Metrics/NumberOfEpisodes") == [(i, 8 * i // 3 * 10) for i in shown]
    assert points("Metrics_vs_EnvironmentSteps/AverageReturn") == [(80 * i, 3) for i in shown]
    assert [len(points(tag)) for tag in ("loss/total", "time/collect_seconds", "memory/total_gb")] == [6] * 3
    # The auxiliary phase of iteration 5 is shown at the next summary.
    assert points("loss/aux_total") == [(8, pytest.approx(metrics(tmp_path)[4]["loss/aux_total"]))]
    assert points("Metrics/AverageReturn", "eval") == [(9, 3)]


@pytest.mark.parametrize("flag", FLAG_TAGS)
def test_each_summary_flag_adds_its_own_tags(tmp_path, flag):
    train(tmp_path, "ppg_cartpole", *BRIEFLY, "PPGAuxOptions.interval = 2", f"TrainerConfig.{flag} = True")
    tags = events(tmp_path / "train").Tags()
    assert {*tags["scalars"], *tags["histograms"]} & set().union(*FLAG_TAGS.values()) == FLAG_TAGS[flag]


def test_averages_appear_once_an_episode_has_ended(tmp_path):
    train(tmp_path, "ppo_cartpole", *probe("Counter", length=12), *BRIEFLY)
    assert [line.get("average_return") for line in metrics(tmp_path)] == [None, 12]


def test_small_numbers_keep_their_digits():
    assert [format_number(each) for each in (1234.5, 0.5, -0.0105, -0.01, -1e-15)] == [
        "1,234.50",
        "0.50",
        "-0.0105",
        "-0.0100",
        "0.00",
    ]
    assert format_number(0.25, decimals=1) == "0.250"


def test_a_status_line():
    status = Status(3, 4000, 6912, "policy 2/6", 41.3, -12.34)
    assert status.position() == "iteration 3/4,000 | 6,912 steps | policy 2/6"
    assert status.figures(2_500_000_000) == "41 steps/s | return -12.3 | memory 2.50 GB | time left -"
    assert list(map(format_duration, [-1, 61, 3660, 90000])) == ["0m 00s", "1m 01s", "1h 01m", "1d 1h"]


def test_the_time_left_is_a_lower_bound_until_an_update_has_been_timed():
    status = Status(0, 4000, 0, end_time=time.monotonic() + 90_600)
    assert status.figures(0).endswith("time left over 1d 1h")
    status.counts_updates = True
    assert status.figures(0).endswith("time left 1d 1h")


def test_the_forecast_names_the_quick_conf_only_for_days():
    assert forecast(599, "quick.gin") is None
    assert forecast(7200, "quick.gin") == forecast(7200, None)
    assert forecast(234_000, "quick.gin") == (
        "On this machine the run will take about 2d 17h more. For a policy within minutes, train quick.gin. "
        "You can stop it at any time, and the same command goes on."
    )


def test_a_long_run_says_once_how_long_it_will_take(tmp_path, monkeypatch, capsys):
    def take_40_seconds(line):
        clock.now += 40
        if line["iteration"] == 4:
            raise KeyboardInterrupt

    clock = SimpleNamespace(
        now=0.0, monotonic=lambda: clock.now + time.monotonic(), perf_counter=time.perf_counter
    )
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(CallbackList, "on_iteration", lambda self, line: take_40_seconds(line))
    long = "TrainerConfig.num_iterations = 6500", "TrainerConfig.num_env_steps = None"
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, "ppo_cartpole", *BRIEFLY, *long, "Logging.quick_conf = 'quick.gin'")
    # Three iterations in 80 s.
    assert re.findall(r"take about (.*) more.*train (\S+)\.", capsys.readouterr().out) == [
        ("2d 0h", "quick.gin")
    ]


def test_a_full_disk_under_tensorboard_is_one_message(tmp_path, capfd):
    summaries = Summaries(tmp_path, "Environment")
    summaries.flush()
    (path,) = tmp_path.iterdir()
    path.unlink()
    path.symlink_to("/dev/full")
    with pytest.raises(RunError, match="No space left"):
        for step in range(100):  # the writer's thread hands its error to a later call
            summaries.scalars({"loss": 1.0}, step)
            summaries.flush()
    summaries.close()
    assert capfd.readouterr().err == ""
