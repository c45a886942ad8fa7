"""The cause of a failure, in scenes that are set up to have one."""

import numpy as np
import pytest
from pytest import approx

from envs.sim.failures import Witness
from envs.sim.state import DRIVING, NOBODY, OBSTACLE
from tests.envs.sim.worlds import World, road_along

STRAIGHT = road_along([0, 100], [100, 300])
BEND = road_along(40j - 40j * np.exp(1j * np.linspace(0, 2, 41)))


def failure_of(world, outcome, controls=(0, 0), num_steps=60):
    witness = Witness(1)
    while world.seats[0].outcome == DRIVING and (num_steps := num_steps - 1) >= 0:
        world.step(1, controls)
        witness.note(world.state)
    assert world.seats[0].outcome == {"timeout": DRIVING, "crash": 2, "off_road": 3}[outcome]
    return witness.explain(world.state, 0, outcome)


@pytest.mark.parametrize(
    ("speed", "offset_m", "velocity", "cause"),
    [
        (8, 15, 2, "hit the car ahead"),
        (5, -10, 15, "hit from behind"),
        (8, 1 + 3j, 8 - 2j, "hit at the side"),
        (8, 8 + 8j, -8j, "hit while crossing"),
        (0, -10, 12, "hit while standing"),
        (8, 15, 0, "hit an obstacle"),
    ],
)
def test_a_crash(speed, offset_m, velocity, cause):
    world = World(STRAIGHT)
    ego, other = world.add(1, 30, seat=0, speed=speed), world.add(0, 30, speed=abs(velocity))
    other.position, other.velocity = ego.position + offset_m, velocity
    other.heading, other.direction = np.angle(velocity), np.exp(1j * np.angle(velocity))
    if not velocity:
        other.kind, other.driver = OBSTACLE, NOBODY
    assert failure_of(world, "crash").cause == cause


@pytest.mark.parametrize(
    ("road", "steering", "where"), [(BEND, 0, "in a curve"), (STRAIGHT, -0.1, "on a straight")]
)
def test_leaving_the_road(road, steering, where):
    world = World(road)
    world.add(1, 10, seat=0, speed=8)
    assert failure_of(world, "off_road", (steering, 0.2)).cause == f"off road {where}"


@pytest.mark.parametrize(
    ("cars", "throttle", "cause"),
    [
        ([(0, 40), (1, 41)], -1, "stuck behind a queue with no gap"),
        ([(0, 46), (1, 41)], -1, "stuck behind a queue with no gap"),
        ([(0, 55), (1, 41)], -1, "standing behind a car"),
        ([(0, 20), (1, 21), (0, 40)], -1, "standing with a free road"),
        ([], 0.2, "too slow"),
    ],
)
def test_a_timeout(cars, throttle, cause):
    world = World(STRAIGHT)
    world.add(1, 30, seat=0)
    for lane, along_m in cars:
        world.add(lane, along_m, NOBODY)
    assert failure_of(world, "timeout", (0, throttle)).cause == cause


def test_a_sketch_has_the_last_five_seconds_as_seen_from_the_end():
    world = World(road_along([0, 300j]))
    ego, _, _ = world.add(1, 30, seat=0, speed=5), world.add(0, 70, NOBODY), world.add(0, 200, NOBODY)
    world.step(1)
    start_m, sketch = ego.position.imag, failure_of(world, "timeout", (0, 0), 51).sketch
    (path,), (body,), (other,) = (np.array(sketch[it]) for it in ("own_paths", "own_bodies", "bodies"))
    assert path[[0, -1]] == approx(np.array([[0, 0], [start_m - ego.position.imag, 0]]), abs=1.5)
    assert body.max(0) == approx([2.3, 0.9]) and other.mean(0) == approx([70 - ego.position.imag, 3.5], 0.01)
    assert [{left for _, left in lane} for lane in sketch["lanes"]] == [{3.5}, {0}]
