"""Puts the twin into a scene of MetaDrive, whole: with lanes, routes and each driver's memory."""

from typing import Any

import numpy as np

from envs.metadrive.mirror import Mirror
from envs.metadrive.twin.map_reader import read_map
from envs.sim.dynamics import MODELS, SUBSTEP_SECONDS
from envs.sim.idm import CRUISE_KM_H
from envs.sim.lanes import lane_coordinates
from envs.sim.navigation import put_on_lane, put_on_leg
from envs.sim.scenario import Scenario, atlas_of
from envs.sim.state import NONE, POLICY, State


def copy_scene(simulator: Any, mirror: Mirror) -> tuple[State, list[Any], list[Any]]:
    """Return the twin's state, and MetaDrive's vehicles and lanes in the same order.

    Traffic's routes and drivers are current only under stock stepping.
    """
    graph, state, vehicles = simulator.current_map.road_network.graph, mirror.state, list(mirror.slots)
    lanes = [lane for ends in graph.values() for road in ends.values() for lane in road]
    slots = np.flatnonzero(state.agents["is_present"])
    routes = [vehicles[slot].navigation.checkpoints for slot in slots]
    state, first_leg = (
        state._replace(atlas=atlas_of([read_map(graph, routes)]), agents=state.agents.copy()),
        0,
    )
    scenario = as_records(state.atlas.joined)
    for slot, route in zip(slots, routes, strict=True):
        car, vehicle = state.agents.view(np.recarray)[0, slot], vehicles[slot]
        put_on_leg(scenario, car, first_leg + vehicle.navigation._target_checkpoints_index[0])
        first_leg, lane = first_leg + len(route) - 1, lanes.index(vehicle.lane)
        put_on_lane(
            scenario, car, lane, *lane_coordinates(scenario.pieces, scenario.lanes[lane], car.position, 0)
        )
        car.model, car.seat, car.group = abs(MODELS.length - vehicle.LENGTH).argmin(), NONE, NONE
        car.engine_force, car.brake_impulse = (
            vehicle.config[f"max_{it}_force"] for it in ("engine", "brake")
        )
        car.yaw_rate = vehicle.body.getAngularVelocity().z
        car.lead, car.lead_turn = car.velocity * SUBSTEP_SECONDS, car.yaw_rate * SUBSTEP_SECONDS
        if vehicle is simulator.agent:
            car.driver, car.seat = POLICY, 0
        else:
            driver = simulator.engine.get_policy(vehicle.name)
            car.target_lane = lanes.index(driver.routing_target_lane or vehicle.lane)
            car.steps_in_lane, car.target_speed_km_h = driver.overtake_timer, driver.target_speed
            car.cruise_km_h, car.gap_factor, car.eagerness = CRUISE_KM_H, 1, 1
    return state._replace(seats=state.seats.copy(), worlds=state.worlds.copy()), vehicles, lanes


def as_records(scenario: Scenario) -> Scenario:
    """Return a scenario as kernels need it when they run as Python."""
    return Scenario(*(each.view(np.recarray) if each.dtype.names else each for each in scenario))
