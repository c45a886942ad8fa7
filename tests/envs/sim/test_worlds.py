"""The simulator on roads that are not MetaDrive's, with any agents in any slots."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from envs.sim.grid import items_near, rows_near
from envs.sim.observations import BirdEyeObservation, ObjectsObservation, observe_row, scene_of
from envs.sim.state import CRASH, DRIVING, IDM, NOBODY, OFF_ROAD, SUCCESS
from envs.sim.video import draw_observed
from framework.core.errors import UserError
from tests.envs.sim.worlds import World, road_along

STRAIGHT = road_along([0, 100], [100, 300])
X = np.arange(0, 241, 2.0)
WINDING = road_along(*np.split(np.insert(X + 15j * np.sin(X / 25), 60, 120 + 15j * np.sin(4.8)), [61]))


def test_idm_follows_a_winding_polyline_to_its_end():
    world = World(WINDING)
    world.add(1, 5, IDM, seat=0)
    steps = world.step(500)[:, 0]
    assert world.seats[0].outcome == SUCCESS and not steps.has_stepped[-1]
    length_m = world.scenario.lanes.length_m[[1, 3]].sum()
    assert steps.progress_m[steps.has_stepped].sum() == approx(length_m - 5 - 5, abs=2)


def test_a_car_that_keeps_straight_leaves_it():
    world = World(WINDING)
    world.add(1, 5, seat=0)
    world.step(200, (0, 0.5))
    assert world.seats[0].outcome == OFF_ROAD


def test_no_slot_is_special():
    def run(order):
        world = World(STRAIGHT, trail_steps=21)
        cars = [(0, 10, IDM, 0), (0, 40, IDM), (1, 25, IDM), (1, 50, NOBODY)]
        for place in order:
            world.add(*cars[place])
        world.step(45)
        seen = [observe_row(each, world.state, 0) for each in (ObjectsObservation(), BirdEyeObservation())]
        return seen, draw_observed([ObjectsObservation()], world.state, 0)

    first = run([0, 1, 2, 3])
    np.testing.assert_equal(run([3, 1, 0, 2]), first)
    assert first[0][0]["cars"][:, 0].sum() == 3 and first[0][1]["bev"][4].any()


def test_two_seats_have_their_own_controls_and_ends():
    world = World(STRAIGHT, num_seats=3)
    world.add(0, 10, seat=2), world.add(0, 30, seat=0), world.add(1, 10, seat=1)
    world.step(100, [(0, -1), (0, 0.2), (0, 1)])
    assert world.seats.outcome.tolist() == [CRASH, DRIVING, CRASH]
    assert world.seats.num_steps[0] == world.seats.num_steps[2] < 40 and world.seats.num_steps[1] == 100
    assert scene_of(world.state, np.arange(3)).lane.index.tolist() == [0, 1, 0]


def test_an_agent_keeps_its_slot_when_another_leaves():
    world = World(STRAIGHT)
    world.add(0, 5, seat=0), world.add(2, 195, IDM, leg=1), world.add(3, 20, IDM, leg=1)
    world.step(60)
    assert world.agents.is_present[:3].tolist() == [True, False, True] and world.agents[2].lane == 3


def test_a_large_world_steps_and_looks_as_its_parts_do_alone():
    """Past a size, agents are sorted into cells. Platoons far apart straddle those in every way."""
    scenario = road_along([0, 8000 + 3000j])
    platoon = [(0, 0, IDM, 12), (0, 25, IDM, 0), (1, 8, IDM, 5), (1, 34, NOBODY, 0), (1, 28, 1, 9)]

    def run(firsts_m):
        world = World(scenario, 5 * len(firsts_m), len(firsts_m))
        for seat, first_m in enumerate(firsts_m):
            for place, (lane, along_m, driver, speed) in enumerate(platoon):
                world.add(lane, first_m + along_m, driver, None if place else seat, speed)
        world.step(30)
        return world.agents.position, scene_of(world.state, np.arange(len(firsts_m))).cars.gap_m

    firsts_m = 10 + 203 * np.arange(40)
    (positions, gaps_m), alone = run(firsts_m), [run([each]) for each in firsts_m]
    assert positions.tolist() == np.concatenate([each[0] for each in alone]).tolist()
    assert gaps_m.tolist() == np.concatenate([each[1] for each in alone]).tolist()
    assert abs(positions[3] - positions[4]) > 4.4  # they met, and did not pass through each other


@pytest.fixture(scope="module")
def scene():
    world = World(STRAIGHT)
    ego = world.add(1, 20, seat=0, speed=10)
    ego.position += 0.5j
    world.add(1, 44.515, speed=6), world.add(0, 30, speed=10), world.add(1, 90)
    return scene_of(world.state, np.arange(1))


def test_the_scene_has_the_ego_its_lane_and_its_route(scene):
    assert (len(scene), scene.speed, scene.length_m, scene.remaining_m) == approx((1, 10, 4.515, 280))
    lane = scene.lane
    assert (lane.index, lane.count, lane.offset_m, lane.heading) == approx((1, 2, 0.5, 0))
    assert (lane.width_m, lane.left_edge_m, lane.right_edge_m) == approx((3.5, 4.75, 2.25))
    assert scene.route.x_m[0] == approx(4 * np.arange(14)) and scene.route.y_m[0] == approx([1.25] * 14)


def test_the_scene_has_the_near_cars_the_headway_and_the_time_to_collision(scene):
    assert (scene.headway_m, scene.headway_s, scene.time_to_collision_s) == approx((20, 2, 5), 1e-5)
    cars = scene.cars
    assert cars.is_present.tolist() == [[True] * 2 + [False] * 14]
    assert np.stack([cars.x_m, cars.y_m, cars.velocity_x, cars.time_to_collision_s], -1)[0, :3] == approx(
        np.array([[10, 3, 10, 10], [24.515, -0.5, 6, 5], [0, 0, 0, 10]]), 1e-5
    )
    assert cars.along_m == approx(cars.x_m) and cars.aside_m == approx(cars.y_m)


def test_a_wrong_field_lists_the_right_ones_and_none_can_be_changed(scene):
    with pytest.raises(
        UserError, match=r"a scene has no field 'ttc'. It has speed, .*time_to_collision_s, cars"
    ):
        _ = scene.ttc
    with pytest.raises(UserError, match=r"scene.cars has no field 'x'. It has is_present, is_vehicle, x_m"):
        _ = scene.cars.x
    with pytest.raises(ValueError, match="read-only"):
        scene.speed[:] = 0


@given(st.complex_numbers(max_magnitude=300), st.floats(1, 60))
def test_the_grid_finds_all_that_is_within_reach(point, reach_m):
    scenario = road_along(X + 15j * np.sin(X / 25), broken_lines=[X * 1j - 30])
    middles = scenario.patches["middle"], *[(scenario.segments["start"] + scenario.segments["end"]) / 2] * 2
    is_broken = middles[1].real == -30
    for layer, is_of_layer in enumerate([True, ~is_broken, is_broken]):
        rows = rows_near(scenario.grid, point, reach_m)
        found = [each for row in rows for each in items_near(scenario.grid, layer, row, point, reach_m)]
        within, near = (
            np.flatnonzero(is_of_layer & (abs(middles[layer] - point) < it))
            for it in (reach_m, 1.5 * (reach_m + 20))
        )
        assert {*within} <= {*found} <= {*near} and len(found) == len({*found})
