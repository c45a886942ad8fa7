"""The suites' own drivers as teachers, and observations for a teacher beside the student's."""

import numpy as np
import pytest
from pytest import approx

from envs import highway, metadrive
from envs.sim.actions import Actions
from framework.core.errors import UserError
from tests.support import BRIEFLY, load, needs_metadrive, outcome, train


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
def test_to_follow_idms_advice_in_the_twin_is_to_let_it_drive():
    from envs.metadrive.twin.simulator import TwinSimulator

    task, rows, paths = metadrive.load("Objects", num_scenarios=25, traffic_density=0), np.arange(8), []
    for idm_drives in (True, False):
        (twin := TwinSimulator(task, metadrive.MetaDriveTwin(), idm_drives=idm_drives)).start(8, 1, print)
        twin.reset(rows, rows, np.ones(8))
        for _ in range(150):
            twin.step(np.zeros((8, 2)) if idm_drives else twin.advise("IDM", rows))
        paths.append(twin.state.agents["position"][:, 0])
    assert paths[0] == approx(paths[1], abs=0.01) and (abs(paths[0]) > 60).all()


@needs_metadrive
def test_idm_teaches_in_the_twin_and_the_expert_cannot(tmp_path):
    lines = "TrainerConfig.teacher = 'IDM'", "ImitationLoss.feature_weight = 0"
    small = "suite_metadrive.load.num_scenarios = 25", "create_environment.num_parallel_environments = 16"
    for folder, iterations in (("straight", 2), ("resumed", 1), ("resumed", 2)):
        train(
            tmp_path / folder,
            "dagger_metadrive",
            *lines,
            *small,
            *BRIEFLY,
            f"TrainerConfig.num_iterations = {iterations}",
        )
    assert outcome(tmp_path / "straight") == outcome(tmp_path / "resumed")
    with pytest.raises(UserError, match="expert drives only in the simulator itself"):
        load("dagger_metadrive", "TrainerConfig.teacher = 'expert'")
