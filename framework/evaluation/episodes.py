"""Runs a fixed list of episodes, each to its end, so that short ones are not favoured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.core.random_streams import random_streams_kept
from framework.core.spaces import Arrays
from framework.data.signals import COST
from framework.evaluation.actors import MakeActor, act_in_world


class Step(NamedTuple):
    """One step of an episode, in arrays of its own."""

    observation: Arrays
    action: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    next_observation: Arrays
    cost: float


def run_episodes(
    make_actor: MakeActor,
    environments: Environments,
    seeds: Sequence[int],
    on_episode: Callable[[], None] = lambda: None,
    driver: str | None = None,
    on_step: Callable[[int, Step], None] | None = None,
) -> list[Episode]:
    """Run one episode for each seed, and return them in that order.

    `driver` names one of the simulator's own drivers, which then drives in the actors' place. `on_step`
    gets each step with its episode's seed.
    """
    finished: dict[int, Episode] = {}
    with random_streams_kept(), environments.for_evaluation(len(seeds), driver) as envs:
        buffers, size, space = envs.buffers, len(envs.buffers.reward), environments.spaces.action
        num_seats, waiting = environments.num_seats, iter(seeds)
        running, next_seeds = (
            [next(waiting, None) if row % num_seats == 0 else None for row in range(size)] for _ in range(2)
        )
        envs.reset(running)
        # Each goes by its environment's first row.
        actors = {row: make_actor(seed) for row, seed in enumerate(running) if seed is not None}
        starting = set(actors)
        actions = np.zeros((size, *(space.shape or ())), space.dtype)
        while actors:
            seen = {}
            for row, actor in actors.items():
                if environments.has_many_agents:
                    rows = slice(row, row + num_seats)
                    actions[rows] = act_in_world(actor, buffers, rows, row in starting)
                else:
                    seen[row] = _row_of(buffers.started if row in starting else buffers.stepped, row)
                    actions[row] = actor(seen[row])
            starting, ended = set(), envs.step(actions, next_seeds)
            if on_step:
                for row in seen:
                    results = buffers.reward[row], buffers.terminated[row], buffers.truncated[row]
                    after = _row_of(buffers.stepped, row), buffers.signals[COST][row]
                    on_step(running[row] or 0, Step(seen[row], actions[row].copy(), *results, *after))
            for episode in ended:
                finished[episode.seed], row = episode, episode.env_index
                if (seed := next_seeds[row]) is None:
                    del actors[row]
                else:
                    actors[row], next_seeds[row] = make_actor(seed), next(waiting, None)
                    starting.add(row)
                    running[row] = seed
                on_episode()
    return [finished[seed] for seed in seeds]


def _row_of(arrays: Arrays, row: int) -> Arrays:
    return {key: array[row].copy() for key, array in arrays.items()}
