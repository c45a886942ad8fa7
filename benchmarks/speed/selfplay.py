"""Times the tasks of many agents on one thread, in the twin and in MetaDrive's own classes, in turn.

Both compute the same observation at every step of 0.1 s, and all cars hold a light throttle. Resets of the
twin's worlds count, and MetaDrive's do not.
"""

import contextlib
import time

import numpy as np
from pettingzoo import ParallelEnv

from envs.metadrive import selfplay
from envs.metadrive.selfplay.original import OriginalWorld
from envs.metadrive.selfplay.tasks import TASKS
from framework.collect.batched import SimulatorBatch
from framework.core.spaces import Spaces
from framework.data.signals import PRESENT

CONTROLS, NUM_ROWS, NUM_STEPS = np.array([0.0, 0.2]), 2048, 200


def twin_steps_per_second(name: str) -> float:
    return batched_steps_per_second(selfplay.load(name, twin=selfplay.SelfPlayTwin()))


def batched_steps_per_second(env: ParallelEnv, num_steps: int = NUM_STEPS) -> float:
    twin, spaces = (
        env.metadata["batched_simulator"](),
        Spaces(env.observation_space(""), env.action_space("")),
    )
    seeds = list(range(NUM_ROWS // twin.num_seats * twin.num_seats))
    twin.start(len(seeds), 1, lambda *progress: None)
    with contextlib.closing(SimulatorBatch(twin, "", spaces, len(seeds), info_keys=[PRESENT])) as batch:
        batch.reset(seeds)
        start, count, actions = time.perf_counter(), 0, np.tile(CONTROLS, (len(seeds), 1))
        for _ in range(num_steps):
            batch.step(actions, seeds)
            count += batch.buffers.signals[PRESENT].sum()
        return count / (time.perf_counter() - start)


def metadrive_steps_per_second(name: str) -> float:
    with contextlib.closing(OriginalWorld(name, TASKS[name].num_agents)) as world:
        world.reset(0)
        start, count = time.perf_counter(), 0
        for _ in range(NUM_STEPS):
            if agents := world.env.agents:
                world.env.step(dict.fromkeys(agents, CONTROLS))
                count += len(agents)
        return count / (time.perf_counter() - start)


def main() -> None:
    for name in TASKS:
        ours, theirs = twin_steps_per_second(name), metadrive_steps_per_second(name)
        print(f"{name}: {ours:,.0f} agent steps a second, and MetaDrive {theirs:,.0f}: {ours / theirs:.0f}×")


if __name__ == "__main__":
    main()
