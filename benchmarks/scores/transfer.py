"""Scores a policy in MetaDrive and in the twin, and counts the episodes that end in an impassable queue."""

import argparse
import cmath
import contextlib
import copy
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import framework
from envs.metadrive.passability import is_route_closed
from envs.metadrive.twin.settings import MetaDriveTwin
from envs.metadrive.twin.simulator import TwinSimulator
from framework.core.spaces import Arrays, entries_of
from framework.data.signals import STATE_KEY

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


@torch.no_grad()
def in_twin(root_dir: Path, num_episodes: int) -> list[dict[str, float]]:
    """Return each episode's metrics on training maps, under the scored reward and with no margins."""
    algorithm, task = (
        framework.load_policy(root_dir).algorithm,
        framework.make_environment(root_dir).unwrapped,
    )
    rows, totals, costs = np.arange(num_episodes), np.zeros(num_episodes), np.zeros(num_episodes)
    with contextlib.closing(TwinSimulator(task, MetaDriveTwin())) as twin:  # type: ignore[arg-type]
        twin.start(num_episodes, 2, lambda *progress: None)
        observation, is_driving = twin.reset(rows, rows, np.ones(num_episodes)), np.ones(num_episodes, bool)
        actions = np.zeros((num_episodes, *(task.action_space.shape or ())), task.action_space.dtype)
        stack: list[Arrays] = []
        state = torch.zeros(num_episodes, algorithm.needs.state_size)
        while is_driving.any():  # an episode that is over stays as it is
            newest = copy.deepcopy(entries_of(task.observation_space, observation))
            stack = [*stack[1:], newest] if stack else [newest] * algorithm.transformer.stack_size
            frames = {
                key: torch.from_numpy(np.stack([each[key][is_driving] for each in stack], 1)).flatten(0, 1)
                for key in newest
            }
            seen = algorithm.live_input(frames | ({STATE_KEY: state[is_driving]} if state.numel() else {}))
            actions[is_driving] = algorithm.greedy_action(seen).numpy()
            if algorithm.needs.state_size:
                state[is_driving] = algorithm.next_recurrent_state(seen)
            observation, reward, *ends = twin.step(actions)
            totals, is_driving = totals + reward, ~np.logical_or(*ends)
            costs += twin.costs()
        metrics = twin.episode_metrics(rows) | {"return": totals, "cost": costs}
    return [{name: column[row] for name, column in metrics.items()} for row in rows]


def _summary(episodes: list[dict[str, float]]) -> str:
    return ", ".join(
        f"{name} {np.mean([each[name] for each in episodes]):.3f}" for name in SHOWN if name in episodes[0]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root_dir", type=Path)
    parser.add_argument("--num_episodes", type=int, default=300, help="in MetaDrive")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    print("twin, 2,000 episodes:", _summary(in_twin(args.root_dir, 2000)), flush=True)
    if args.num_episodes:
        tens = [range(first, min(first + 10, args.num_episodes)) for first in range(0, args.num_episodes, 10)]
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            parts = pool.map(functools.partial(in_metadrive, args.root_dir, args.split), tens)
            episodes = [episode for part in parts for episode in part]
        for count in sorted({min(100, len(episodes)), len(episodes)}):
            print(f"MetaDrive, {count} episodes:", _summary(episodes[:count]))


if __name__ == "__main__":
    main()
