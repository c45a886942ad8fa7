"""Trains our twin's recipe and then Stable-Baselines3 for as long, and plots real success against wall time.

Both are scored on the same test scenarios of MetaDrive itself. Finished parts in `--root_dir` are reused.
"""

import argparse
import functools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback

import framework
from benchmarks.peer.plot import plot_race
from benchmarks.peer.sb3 import twin_ppo
from envs import metadrive
from framework.core.run_files import CHECKPOINT_FOLDER, POLICY_FILES
from framework.evaluation.scored_env import ScoredEnv

SCORED_MILESTONES = (1, 4, 10)  # of the recipe's ten

Snapshot = tuple[Path, float]  # a file of weights, and the seconds that it was trained for


def train_ours(root_dir: Path) -> list[Snapshot]:
    """Train from an empty cache, so that the time counts the generation of the maps and the compilation."""
    if not (root_dir / POLICY_FILES["last"]).exists():
        command = [sys.executable, "-m", "framework.train", "--conf", "confs/ppo_metadrive_twin.gin"]
        environ = os.environ | {"XDG_CACHE_HOME": str(root_dir.resolve().with_name("cache"))}
        subprocess.run([*command, "--root_dir", root_dir], check=True, env=environ)
    paths = sorted((root_dir / CHECKPOINT_FOLDER).glob("milestone-*.pt"))
    return [
        (path := paths[each - 1], torch.load(path)["run_state"]["wall_seconds"]) for each in SCORED_MILESTONES
    ]


def train_theirs(folder: Path, times: Sequence[float]) -> list[Snapshot]:
    snapshots = [(folder / f"{seconds:.0f}.zip", seconds) for seconds in times]
    if snapshots[-1][0].exists():
        return snapshots
    start, due, (model, _) = time.monotonic(), list(snapshots), twin_ppo(seed=0)

    def save_when_due(*scopes: Any) -> bool:
        if time.monotonic() - start >= due[0][1]:
            model.save(due.pop(0)[0])
        return bool(due)

    folder.mkdir(parents=True, exist_ok=True)
    model.learn(sys.maxsize, ConvertCallback(save_when_due))
    model.env.close()
    return snapshots


def successes(path: Path, num_episodes: int) -> list[bool]:
    """Return whether a snapshot's greedy policy arrives, in each test scenario of the dense task."""
    torch.set_num_threads(1)
    act: Callable[[Any], Any]
    env: gymnasium.Env
    if path.suffix == ".zip":
        model, env = PPO.load(path, device="cpu"), ScoredEnv(metadrive.load("State"))
        act = lambda observation: model.predict(observation, deterministic=True)[0]  # noqa: E731
    else:
        policy, env = framework.load_policy(path.parents[1]), framework.make_environment(path.parents[1])
        policy.algorithm.load_state_dict(torch.load(path)["state_dict"])
        act = policy.act
    arrivals = []
    with env:
        for seed in range(num_episodes):
            observation, info = env.reset(seed=seed)
            while "episode_metrics" not in info:
                observation, *_, info = env.step(act(observation))
            arrivals.append(info["episode_metrics"]["success"])
    return arrivals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peer.race", description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/race"))
    parser.add_argument("--num_episodes", type=int, default=30, help="for each point")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/race.json"))
    args = parser.parse_args()
    ours = train_ours(args.root_dir / "phasedrive")
    theirs = train_theirs(args.root_dir / "sb3", [seconds for _, seconds in ours])
    score = functools.partial(successes, num_episodes=args.num_episodes)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        arrivals = iter(pool.map(score, [path for path, _ in ours + theirs]))
        points = [
            {
                "trainer": trainer,
                "seconds": round(seconds),
                "successes": sum(next(arrivals)),
                "episodes": args.num_episodes,
            }
            for trainer, snapshots in (("phasedrive", ours), ("Stable-Baselines3", theirs))
            for _, seconds in snapshots
        ]
    args.output.write_text(json.dumps(points, indent=1) + "\n")
    plot_race(points, args.output.with_suffix(".png"))
    print(*points, sep="\n")


if __name__ == "__main__":
    main()
