"""Empties a world, and adds agents to it."""

import numpy as np

from envs.sim.compiling import kernel
from envs.sim.dynamics import MODELS
from envs.sim.idm import CRUISE_KM_H, STEPS_BETWEEN_LANE_CHANGES
from envs.sim.lanes import lane_heading, lane_point, lane_pose
from envs.sim.navigation import put_on_lane, put_on_leg
from envs.sim.random_numbers import uniform
from envs.sim.scenario import Record, Records, Scenario
from envs.sim.state import AGENT, CAR, NONE, OBSTACLE, RECORDING, SEAT, STEP_SECONDS

NEW_AGENT, _NEW_SEAT = np.zeros(1, AGENT), np.zeros(1, SEAT)
NEW_AGENT[["seat", "group", "lane", "start_joint", "end_joint", "track"]] = NONE
NEW_AGENT[["is_present", "direction", "gap_factor", "eagerness"]] = 1
NEW_AGENT[["cruise_km_h", "target_speed_km_h"]] = CRUISE_KM_H
_NEW_SEAT["agent"] = NONE


@kernel
def empty_world(world: Record, seats: Records, scenario_number: int, seed: int) -> None:
    world.scenario, world.random_state = scenario_number, seed
    world.num_slots = world.num_steps = world.next_group = 0
    for number in range(len(seats)):
        seats[number] = _NEW_SEAT[0]


@kernel
def draw_model(world: Record) -> int:
    """Return a model of traffic."""
    left = uniform(world, 0.0, 1.0)
    for model in range(len(MODELS)):
        left -= MODELS[model].share
        if left < 0:
            return model
    return len(MODELS) - 1


@kernel
def add_car(scenario: Scenario, world: Record, agents: Records, model: int, lane: int, along_m: float) -> int:
    """Add a standing car that nobody drives, and return its slot. Before one does, it needs `put_on_leg`."""
    slot = _add_on_lane(scenario, world, agents, lane, along_m, 0.0)
    car, kind = agents[slot], MODELS[model]
    car.kind, car.half_length, car.half_width = CAR, kind.length / 2, kind.width / 2
    draw_drivetrain(world, car, model)
    car.target_lane, car.steps_in_lane = lane, int(uniform(world, 0.0, float(STEPS_BETWEEN_LANE_CHANGES)))
    return slot


@kernel
def draw_drivetrain(world: Record, car: Record, model: int) -> None:
    car.model, kind = model, MODELS[model]
    car.engine_force = uniform(world, kind.min_engine_force, kind.max_engine_force)
    car.brake_impulse = uniform(world, kind.min_brake_impulse, kind.max_brake_impulse)


@kernel
def add_obstacle(
    scenario: Scenario, world: Record, agents: Records, size_m: complex, lane: int, place_m: complex
) -> None:
    """`size_m` is its length + i·width, and `place_m` its coordinates along + i·aside."""
    obstacle = agents[_add_on_lane(scenario, world, agents, lane, place_m.real, place_m.imag)]
    obstacle.kind, obstacle.half_length, obstacle.half_width = OBSTACLE, size_m.real / 2, size_m.imag / 2


@kernel
def add_recorded(scenario: Scenario, world: Record, agents: Records, track: int) -> int:
    """Add an agent that follows a track, and return its slot. It keeps that while it is absent."""
    slot = _add(world, agents)
    agent = agents[slot]
    agent.driver, agent.track, agent.kind = RECORDING, track, scenario.tracks[track].kind
    follow_track(scenario, agent, world.num_steps)
    return slot


@kernel
def follow_track(scenario: Scenario, agent: Record, step: int) -> None:
    """Put a recorded agent where it was at a step."""
    track = scenario.tracks[agent.track]
    number = step - track.first_step
    agent.is_present = (
        0 <= number < track.num_poses and scenario.poses[track.first_pose + number].half_length > 0
    )
    if agent.is_present:
        pose = scenario.poses[track.first_pose + number]
        turn = pose.direction * agent.direction.conjugate()
        agent.yaw_rate = np.arctan2(turn.imag, turn.real) / STEP_SECONDS if number else 0.0
        agent.position, agent.direction, agent.velocity = (
            pose.position,
            pose.direction,
            pose.speed * pose.direction,
        )
        agent.heading, agent.speed = np.arctan2(pose.direction.imag, pose.direction.real), abs(pose.speed)
        agent.half_length, agent.half_width = pose.half_length, pose.half_width


@kernel
def seat_agent(scenario: Scenario, agents: Records, slot: int, seats: Records, number: int, leg: int) -> None:
    """Start an episode in seat `number` for an agent, along the route that starts at `leg`."""
    seats[number] = _NEW_SEAT[0]
    seat, agent = seats[number], agents[slot]
    seat.agent, agent.seat, seat.first_leg, seat.speed = slot, number, leg, agent.speed
    seat.speeds[:] = agent.speed
    put_on_leg(scenario, agent, leg)
    last = scenario.lanes[scenario.roads[scenario.legs[scenario.legs[leg].last_leg].road].first_lane]
    seat.goal = lane_point(scenario.pieces, last, last.length_m + 0.0, 0.0)


@kernel
def _add(world: Record, agents: Records) -> int:
    """Return a new slot, or in a full world that of an agent which has left for good."""
    slot = int(world.num_slots)
    if slot == len(agents):
        slot = 0
        while agents[slot].is_present:
            slot += 1
    agents[slot], world.num_slots = NEW_AGENT[0], max(world.num_slots, slot + 1)
    return slot


@kernel
def _add_on_lane(
    scenario: Scenario, world: Record, agents: Records, lane: int, along_m: float, aside_m: float
) -> int:
    slot = _add(world, agents)
    agent = agents[slot]
    agent.position, agent.direction = lane_pose(scenario.pieces, scenario.lanes[lane], along_m, aside_m)
    agent.heading = lane_heading(scenario.pieces, scenario.lanes[lane], along_m)
    put_on_lane(scenario, agent, lane, along_m, aside_m)
    return slot
