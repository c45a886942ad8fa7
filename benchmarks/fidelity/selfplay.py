"""Compares the twin's observations of the tasks of many agents with MetaDrive's, in the same scenes.

`evaluate` with and without `--fast` compares what becomes of a policy in the two.
"""

import argparse
import contextlib
import itertools
from typing import Any

import numpy as np

from envs.metadrive.selfplay.original import OriginalWorld
from envs.metadrive.selfplay.tasks import TASKS
from envs.metadrive.twin.lidar import observe_state
from envs.metadrive.twin.map_reader import roads_of
from envs.sim.scenario import Atlas, atlas_of
from envs.sim.state import State

TOLERANCE = 0.01


def observation_errors(name: str, num_steps: int, seed: int = 0) -> np.ndarray:
    """Return the absolute errors, [agent and step, number], while IDM drives in MetaDrive."""
    task, errors = TASKS[name], []
    with contextlib.closing(OriginalWorld(name, task.num_agents)) as world:
        reports = world.reset(seed)
        atlas = atlas_of([world.scenario()])
        for _ in range(num_steps):
            had_acted = [number for number, each in reports.items() if not each.outcome]
            reports = world.step(dict.fromkeys(had_acted))
            if not any(each.outcome or number not in had_acted for number, each in reports.items()):
                ours = np.zeros((len(reports), task.sensors.size), np.float32)
                observe_state(_copy_of(world, atlas, list(reports)), np.arange(len(ours)), task.sensors, ours)
                errors += [
                    abs(row - it.observation[: len(row)])
                    for row, it in zip(ours, reports.values(), strict=True)
                ]
            if not world.env.agents:
                break
    return np.array(errors)


def _copy_of(world: OriginalWorld, atlas: Atlas, numbers: list[int]) -> State:
    """Return a state with the world's bodies, and a seat for each of these agents."""
    bodies, numbers_by_slot = world.bodies()
    state, slots = (
        State.allocate(atlas, 1, len(bodies), len(numbers)),
        {n: s for s, n in numbers_by_slot.items()},
    )
    state.agents[0], state.worlds["num_slots"] = bodies, len(bodies)
    roads = dict(zip(roads_of(world.env.current_map.road_network.graph), itertools.count()))
    for seat, number in zip(state.seats[0], numbers, strict=True):
        car, agent = world.env.agents[f"agent{number}"], state.agents[0, slots[number]]
        turn = complex(*car.heading) / complex(*car.last_heading_dir)
        seat["agent"], seat["turns"] = slots[number], np.angle(turn)
        seat["steering"], seat["throttle"] = car.steering, car.throttle_brake
        route = [roads[each] for each in itertools.pairwise(car.navigation.checkpoints)]
        agent["leg"] = _first_leg(atlas.joined.legs, route) + car.navigation._target_checkpoints_index[0]
        road = atlas.joined.roads[atlas.joined.legs[agent["leg"]]["road"]]
        agent["first_lane"], agent["num_lanes"] = road["first_lane"], road["num_lanes"]
        agent["along_m"], agent["aside_m"] = car.lane.local_coordinates(car.position)
        agent["heading"], agent["speed"] = car.heading_theta, car.speed
    return state


def _first_leg(legs: Any, route: list[int]) -> int:
    """Raises `ValueError` if the twin has no such route."""
    return [legs["road"][first : last + 1].tolist() for first, last in enumerate(legs["last_leg"])].index(
        route
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_steps", type=int, default=300)
    for name, num_steps in itertools.product(TASKS, [parser.parse_args().num_steps]):
        is_close = observation_errors(name, num_steps) <= TOLERANCE
        worst = is_close.mean(0).argmin()
        print(
            f"{name}: {is_close.mean():.2%} of the numbers in {len(is_close):,} observations are within "
            f"{TOLERANCE}. The worst, number {worst}, is in {is_close[:, worst].mean():.1%}."
        )


if __name__ == "__main__":
    main()
