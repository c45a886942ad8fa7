"""Scores a policy in MetaDrive, and counts the episodes that end in an impassable queue."""

import argparse
import cmath
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import framework
from envs.metadrive.passability import is_route_closed

SHOWN = ("return", "success", "crash", "off_road", "timeout", "speed", "cost", "queue")
_STANDING_M_PER_S, _QUEUE_SIGHT_M = 0.2, 40.0
_OUTLINE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1 + 1j]) / 2


def in_metadrive(root_dir: Path, split: str, seeds: range) -> list[dict[str, float]]:
    """Return each episode's metrics. Under the split 'test' they are the scorecard's episodes."""
    torch.set_num_threads(1)
    policy, episodes = framework.load_policy(root_dir), []
    with framework.make_environment(root_dir) as env:
        for seed in seeds:
            (observation, info), total = env.reset(seed=seed, options={"split": split}), 0.0
            policy.reset()
            while "episode_metrics" not in info:
                observation, reward, _, _, info = env.step(policy.act(observation))
                total += float(reward)
            is_queued = info["episode_metrics"]["timeout"] and _is_shut_in(env.get_wrapper_attr("simulator"))
            episodes.append(info["episode_metrics"] | {"return": total, "queue": is_queued})
    return episodes


def _is_shut_in(simulator: Any) -> bool:
    """Return whether the cars that stand still ahead of the ego leave no gap for it between solid lines."""
    ego, outlines = simulator.agent, []
    for car in simulator.engine.traffic_manager.spawned_objects.values():
        offset = (complex(*car.position) - complex(*ego.position)) / cmath.rect(1, ego.heading_theta)
        if car.speed < _STANDING_M_PER_S and offset.real > 0 and abs(offset) < _QUEUE_SIGHT_M:
            corners = _OUTLINE.real * car.LENGTH + 1j * _OUTLINE.imag * car.WIDTH
            outlines.append(complex(*car.position) + cmath.rect(1, car.heading_theta) * corners)
    return is_route_closed(simulator.current_map.road_network.graph, ego.navigation.checkpoints, outlines)


def _summary(episodes: list[dict[str, float]]) -> str:
    return ", ".join(
        f"{name} {np.mean([each[name] for each in episodes]):.3f}" for name in SHOWN if name in episodes[0]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root_dir", type=Path)
    parser.add_argument("--num_episodes", type=int, default=300)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    tens = [range(first, min(first + 10, args.num_episodes)) for first in range(0, args.num_episodes, 10)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        parts = pool.map(functools.partial(in_metadrive, args.root_dir, args.split), tens)
        print(_summary([episode for part in parts for episode in part]))


if __name__ == "__main__":
    main()
