"""Runs a fixed list of episodes, each to its end, so that short ones are not favoured."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.core.random_streams import random_streams_kept
from framework.core.spaces import Arrays
from framework.data.signals import COST
from framework.evaluation.actors import MakeActor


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
        envs.reset(seeds[:size])
        actors = {row: make_actor(seed) for row, seed in enumerate(seeds[:size])}  # idle rows have none
        waiting = iter(seeds[size:])
        next_seeds = [next(waiting, None) for _ in range(size)]
        starting, running = set(actors), list(seeds[:size])
        actions = np.zeros((size, *(space.shape or ())), space.dtype)
        while actors:
            seen = {
                row: _row_of(buffers.started if row in starting else buffers.stepped, row) for row in actors
            }
            for row, actor in actors.items():
                actions[row] = actor(seen[row])
            starting, ended = set(), envs.step(actions, next_seeds)
            if on_step:
                for row in actors:
                    results = buffers.reward[row], buffers.terminated[row], buffers.truncated[row]
                    after = _row_of(buffers.stepped, row), buffers.signals[COST][row]
                    on_step(running[row], Step(seen[row], actions[row].copy(), *results, *after))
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
