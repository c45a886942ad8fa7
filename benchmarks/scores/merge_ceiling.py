"""The best return that meta-actions can reach on merge-v0, by a search that knows each episode in advance.

The task pays for every step before the goal, and IDM can drive slower than the slowest meta-action. So IDM's
return may be out of any policy's reach.
"""

import argparse
import statistics
from dataclasses import dataclass
from typing import Any

from envs import highway
from framework.collect.seeding import evaluation_seeds

PLACE_RESOLUTION_M = 1.0


@dataclass(frozen=True)
class Node:
    reward_sum: float
    cars: list[dict[str, Any]]  # the attributes of each


def best_return(simulator: Any) -> float:
    """Try every action in every state. Of the states in which the ego is alike, only the richest goes on."""
    cars, best = simulator.road.vehicles, 0.0

    def save() -> list[dict[str, Any]]:
        return [vars(car) | {"position": car.position.copy()} for car in cars]

    nodes = [Node(0.0, save())]
    while nodes:
        richest: dict[tuple, Node] = {}
        for node in nodes:
            for action in range(simulator.action_space.n):
                for car, saved in zip(cars, node.cars, strict=True):
                    vars(car).update(saved, position=saved["position"].copy())
                simulator._simulate(action)
                reward_sum, ego = node.reward_sum + simulator._reward(action), simulator.vehicle
                if simulator._is_terminated():
                    best = max(best, reward_sum)
                    continue
                key = (ego.position[0] // PLACE_RESOLUTION_M, ego.target_lane_index[2], ego.speed_index)
                if key not in richest or richest[key].reward_sum < reward_sum:
                    richest[key] = Node(reward_sum, save())
        nodes = list(richest.values())
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_episodes", type=int, default=100)
    env, returns = highway.load("merge-v0", stock_stepping=False), []
    for seed in evaluation_seeds("test", parser.parse_args().num_episodes):
        env.reset(seed=seed)
        returns.append(best_return(env.simulator))
    print(f"The best return is {statistics.fmean(returns):.2f} in the mean, and {max(returns):.2f} at most.")


if __name__ == "__main__":
    main()
