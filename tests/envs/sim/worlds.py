"""Small worlds on roads of our own, filled from Python."""

import numpy as np

from benchmarks.fidelity.scenes import as_records
from envs.sim import placing
from envs.sim.building import Lane, Road, build_scenario, polyline
from envs.sim.navigation import put_on_leg
from envs.sim.scenario import BROKEN_LINE, SOLID_LINE, atlas_of
from envs.sim.state import POLICY, RULES, SEAT, State
from envs.sim.stepping import step_worlds

WIDTH_M = 3.5


def road_along(*stretches, num_lanes=2, **others):
    """Return one route of roads, whose left edges pass through these runs of points."""
    roads, solid = [], []
    for number, points in enumerate(map(np.asarray, stretches)):
        right = -1j * WIDTH_M * np.gradient(points) / abs(np.gradient(points))
        lines = [SOLID_LINE, *[BROKEN_LINE] * (num_lanes - 1), SOLID_LINE]
        lanes = [
            Lane(polyline(points + (it + 0.5) * right), WIDTH_M, *lines[it : it + 2])
            for it in range(num_lanes)
        ]
        roads.append(Road(number, number + 1, lanes))
        solid += [points, points + num_lanes * right]
    return build_scenario(roads, [range(len(roads))], solid, **others)


class World:
    def __init__(self, scenario, num_slots=8, num_seats=1, trail_steps=0):
        self.state = State.allocate(atlas_of([scenario]), 1, num_slots, num_seats, trail_steps)
        self.scenario, self.rules = as_records(scenario), np.array([(0, 0, 10_000, True, True)], RULES)[0]
        self.world, self.agents, self.seats = (each.view(np.recarray)[0] for each in self.state[1:4])
        placing.empty_world(self.world, self.seats, 0, 0)

    def add(self, lane, along_m, driver=POLICY, seat=None, speed=0.0, leg=0):
        with np.errstate(over="ignore"):  # the random numbers wrap round on purpose
            slot = placing.add_car(self.scenario, self.world, self.agents, 0, lane, along_m)
        car = self.agents[slot]
        car.driver, car.speed, car.velocity = driver, speed, speed * car.direction
        car.engine_force, car.brake_impulse, car.steps_in_lane = 800, 130, 0
        put_on_leg(self.scenario, car, leg)
        if seat is not None:
            placing.seat_agent(self.scenario, self.agents, slot, self.seats, seat, leg)
        return car

    def step(self, count=1, controls=(0, 0)):
        """Return the seats after each step, [step, seat]."""
        steps = np.zeros((count, 1, len(self.seats)), SEAT)
        held = np.full((1, len(self.seats), 2), controls, float)
        step_worlds(self.state, self.rules, np.arange(1), held, steps)
        return steps[:, 0].view(np.recarray)
