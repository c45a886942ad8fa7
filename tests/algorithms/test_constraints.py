"""Costs, and the limit on them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

import framework
from algorithms.constraints import CostConstraint, LagrangeMultiplier
from framework.collect.averages import average_episodes
from framework.collect.episode import Episode
from framework.core.errors import NonFiniteStepError
from framework.monitor.health.cost_checks import LimitNotMet, LimitOutOfReach, MetByStandingStill
from framework.monitor.health.return_checks import Returns
from framework.training.logger import Logger
from tests.support import collect, findings, load, metrics, outcome, probe, train

both = pytest.mark.parametrize("conf", ["ppo_cartpole", "ppg_cartpole"])


def limited(conf, iterations, **environment):
    return (
        *probe("Tolled", **environment),
        f"{conf[:3].upper()}Algorithm.constraint = @CostConstraint()",
        "CostConstraint.limit = 4",
        "TrainerConfig.unroll_length = 25",
        "TrainerConfig.num_updates_per_train_iter = 3",
        f"TrainerConfig.num_iterations = {iterations}",
    )


def rollout(cost, ended, follows_cut=(False, False)):
    return SimpleNamespace(
        signals={"cost": torch.tensor(cost)},
        ended=torch.tensor(ended).bool(),
        follows_cut=np.array(follows_cut),
        is_present=None,
    )


def test_the_multiplier_follows_its_three_terms():
    settings = CostConstraint(2, 0.5, 0.1, 0.8, max_multiplier=1.2, num_episodes=1)
    multiplier, values = LagrangeMultiplier(settings, 2), []
    for cost in (3.0, 1.0, 2.5, 100.0, 0.0):  # errors of 0.5, −0.5, 0.25, 1 and −1
        multiplier.update(rollout([[cost, 0]], [[1, 0]]), Logger())
        values.append(multiplier.value)
    assert values == approx([0.25 + 0.05, 0, 0.125 + 0.025 + 0.8 * 0.75, 1.2, 0])
    assert multiplier.state_dict()["integral"] == approx(0.025)


def test_an_episodes_cost_spans_rollouts_and_no_cut():
    multiplier, costs = LagrangeMultiplier(CostConstraint(1, num_episodes=1), 2), []
    for each in (
        rollout([[1.0, 5], [2, 5]], [[1, 0], [0, 0]]),
        rollout([[4.0, 1], [0, 1]], [[0, 0], [0, 0]], follows_cut=(False, True)),
        rollout([[8.0, 1]], [[1, 1]]),
    ):
        multiplier.update(each, logger := Logger())
        costs.append(logger.scalars.get("constraint/cost"))
    assert costs == [1, None, (14 + 3) / 2]


def test_a_cost_that_is_no_number_stops_a_constrained_run():
    with pytest.raises(NonFiniteStepError):
        LagrangeMultiplier(CostConstraint(1), 2).update(rollout([[np.nan, 0]], [[0, 0]]), Logger())


def test_the_derivative_term_is_its_gain_times_the_errors_rise():
    multiplier, values = LagrangeMultiplier(CostConstraint(2, 0, 0, 3, num_episodes=1), 2), []
    for cost in (1.0, 2.0, 3.5, 2.5):  # errors of −0.5, 0, 0.75 and 0.25
        multiplier.update(rollout([[cost, 0]], [[1, 0]]), Logger())
        values.append(multiplier.value)
    assert values == approx([0, 3 * 0.5, 3 * 0.75, 0])


def test_a_cost_keeps_its_price_in_a_rollout_that_has_little_of_it():
    multiplier, reward = LagrangeMultiplier(CostConstraint(0.5), 2), torch.tensor([3.0, -1])
    multiplier.value = 3
    costly = multiplier.lagrangian_advantages(reward, torch.tensor([-100.0, 100]))  # 1 of them is worth 0.02
    assert costly.tolist() == approx([(3 + 3 * 2) / 4, (-1 - 3 * 2) / 4])
    noise = multiplier.lagrangian_advantages(reward / 2, torch.tensor([-1.0, 1]))
    assert noise.tolist() == approx([(1.5 + 3 * 0.02) / 4, (-0.5 - 3 * 0.02) / 4])


def test_the_costs_value_is_in_units_of_the_limit_or_of_the_dearest_step():
    multiplier, units = LagrangeMultiplier(CostConstraint(0.004), 2), []
    for cost in (0.001, 0.5, 0.0):
        multiplier.update(rollout([[cost, 0]], [[0, 0]]), Logger())
        units.append(multiplier.cost_unit)
    assert units == [0.004, 0.5, 0.5]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_steps_cost_reaches_the_rollout(num_workers):
    steps = collect(
        load("ppo_cartpole", *probe("Tolled"), f"create_environment.num_workers = {num_workers}"), 12
    )
    assert steps.signals["cost"].equal(steps.action[..., 0]) and steps.signals["cost"].any()


def test_an_episode_without_a_cost_counts_as_zero():
    assert average_episodes([Episode(0, 0, metrics={"cost": 3.0}), Episode(0, 1)])["mean_cost"] == 1.5


@pytest.mark.parametrize(("conf", "unit"), [("ppo_cartpole", 0.001), ("ppg_cartpole", 1)])
def test_it_ends_at_the_constrained_optimum(tmp_path, conf, unit):
    train(tmp_path, conf, *limited(conf, 120, unit=unit), f"CostConstraint.limit = {4 * unit}")
    scores = framework.evaluate_policy(tmp_path, 1)
    assert scores["mean_cost"] == approx(4 * unit, rel=0.1) and scores["mean_return"] == approx(14.6, rel=0.1)
    assert 0 < metrics(tmp_path)[-1]["constraint/saturation"] < 0.5 and not findings(tmp_path)


@both
def test_it_resumes_exactly(tmp_path, conf):
    lines = ["PPGAuxOptions.interval = 4"] * (conf == "ppg_cartpole")
    for folder, ends in (("whole", [5]), ("broken", [3, 5])):
        for end in ends:
            train(tmp_path / folder, conf, *limited(conf, end), *lines)
    assert outcome(tmp_path / "whole") == outcome(tmp_path / "broken")


@pytest.mark.parametrize(
    ("environment", "code"), [({"least_cost": 1.0}, "limit_out_of_reach"), ({"key": "price"}, "no_cost")]
)
def test_a_limit_that_cannot_work_is_reported(tmp_path, environment, code):
    train(
        tmp_path,
        "ppo_cartpole",
        *limited("ppo_cartpole", 25, **environment),
        "CostConstraint.max_multiplier = 1",
    )
    assert code in findings(tmp_path)
    assert ("limit_not_met" in findings(tmp_path)) == (code != "no_cost")


def readings(costs, **others):
    for number, cost in enumerate(costs, 1):
        constraint = {"cost": cost, "limit": 1, "multiplier": 5, "saturation": 1}
        line = {
            "iteration": number,
            "env_steps": 100 * number,
            "num_episodes": 10 * number,
            "average_return": 0,
            **others,
        }
        yield line | {f"constraint/{name}": each for name, each in constraint.items()}


def test_a_falling_cost_is_not_out_of_reach():
    assert not any(map(LimitOutOfReach(), readings(50 * 0.98 ** np.arange(100))))


@pytest.mark.parametrize(
    ("costs", "found_at"),
    [
        ([2.0] * 250, 200),
        ([1.4] * 250, 250),
        (50 * 0.99 ** np.arange(250), 250),  # it falls, but the run ends too soon
        (50 * 0.95 ** np.arange(250), None),
        ([0.5, 1.7] * 125, None),
    ],
)
def test_a_limit_that_is_not_met_is_reported(costs, found_at):
    check, lines = LimitNotMet(), (it | {"iterations_left": 250 - it["iteration"]} for it in readings(costs))
    assert next((line["iteration"] for line in lines if check(line)), None) == found_at


@pytest.mark.parametrize(("speed", "is_found"), [(0.1, True), (8, False)])
def test_a_limit_that_is_met_by_standing_is_reported(speed, is_found):
    assert any(map(MetByStandingStill(Returns(1, None)), readings([0] * 30, mean_speed=speed))) == is_found
