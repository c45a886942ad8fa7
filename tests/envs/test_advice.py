"""The suites' own drivers as teachers, and observations for a teacher beside the student's."""

import numpy as np
import pytest
from pytest import approx

from envs import highway, metadrive
from envs.metadrive.actions import Actions
from framework.core.errors import UserError
from tests.support import load, needs_metadrive


def drive(env, seed, num_steps, choose, **options):
    """Return the observations and infos of an episode's first steps."""
    steps = [env.reset(seed=seed, options=options)]
    while len(steps) <= num_steps and "episode_metrics" not in steps[-1][1]:
        observation, *_, info = env.step(choose(steps[-1][1]))
        steps.append((observation, info))
    return steps


def advised(info):
    return info["advised_action"]


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (Actions(None, False), [0.25, -0.125]),
        (Actions(None, False, 3, 4), [0.5, -0.5]),
        (Actions((5, 5), True, 3, 4), [3, 1]),
        (Actions((5, 5), False, 3, 4), 8),
    ],
)
def test_metadrives_controls_lead_back_to_their_action(actions, expected):
    action = actions.action_for([0.25, -0.125], speed=4.0)
    assert action == approx(expected) and action in actions.space
    assert actions.controls(action, 4.0) == approx([0.25, -0.125])


@needs_metadrive
def test_to_follow_idms_advice_in_metadrive_is_to_let_it_drive():
    with metadrive.load("State", mend_ramps=True, map="SC") as env:
        driven = drive(env, 3, 40, lambda info: np.zeros(2), driver="IDM")
        followed = drive(env, 3, 40, advised, advisor="IDM")
    assert np.array([advised(info) for _, info in followed[:-1]]) == approx(
        np.array([info["driver_action"] for _, info in driven[1:]]), abs=1e-3
    )
    assert followed[-1][1]["speed"] == approx(driven[-1][1]["speed"], abs=1e-3) and driven[-1][1]["speed"] > 3


@pytest.mark.parametrize("kind", ["DiscreteMetaAction", "ContinuousAction", "DiscreteAction"])
def test_idms_advice_on_the_highway_changes_nothing_and_speeds_up_on_an_empty_road(kind):
    with highway.load("highway-fast-v0", action={"type": kind}, config={"vehicles_count": 5}) as env:
        with_advice = drive(env, 0, 4, advised, advisor="IDM")
        actions = iter([advised(info) for _, info in with_advice])
        without = drive(env, 0, 4, lambda info: next(actions))
        assert np.array_equal([each for each, _ in with_advice], [each for each, _ in without])
        assert drive(env, 0, 1, lambda info: None, driver="IDM")[-1][1]["driver_action"] in env.action_space
    with highway.load("highway-fast-v0", action={"type": kind}, config={"vehicles_count": 0}) as env:
        env.reset(seed=0, options={"advisor": "IDM"})
        env.simulator.vehicle.speed = 20.0 if kind == "DiscreteMetaAction" else 15.0
        env.simulator.vehicle.speed_index = 0
        # IDM wants 3·(1 − (speed/30)⁴) m/s², where a full throttle gives 5. From 20 m/s, that is FASTER.
        expected = {"DiscreteMetaAction": 3, "ContinuousAction": approx([0.5625, 0]), "DiscreteAction": 7}
        assert highway.idm.idm_action(env.simulator) == expected[kind]


@needs_metadrive
def test_extra_observations_are_those_that_each_gives_alone():
    def last(name, **options):
        with metadrive.load(name, mend_ramps=True, map="S", **options) as env:
            observation = drive(env, 1, 3, lambda info: np.array([0, 1.0]))[-1][0]
            assert observation in env.observation_space
            return observation

    joined = last("BirdEye", extra_observations=["Objects", "State", "BirdEye"])
    np.testing.assert_equal(joined, last("BirdEye") | last("Objects") | {"observation": last("State")})


@needs_metadrive
def test_a_driver_cannot_teach_in_the_twin():
    with pytest.raises(UserError, match="IDM drives only in the simulator itself"):
        load("dagger_metadrive", "TrainerConfig.teacher = 'IDM'")
