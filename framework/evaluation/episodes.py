"""Runs a fixed list of episodes, each to its end, so that short ones are not favoured."""

from collections.abc import Callable, Sequence

import numpy as np

from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.core.random_streams import random_streams_kept
from framework.evaluation.actors import MakeActor


def run_episodes(
    make_actor: MakeActor,
    environments: Environments,
    seeds: Sequence[int],
    on_episode: Callable[[], None] = lambda: None,
    driver: str | None = None,
) -> list[Episode]:
    """Run one episode for each seed, and return them in that order.

    `driver` names one of the simulator's own drivers, which then drives in the actors' place.
    """
    finished: dict[int, Episode] = {}
    with random_streams_kept(), environments.for_evaluation(len(seeds), driver) as envs:
        buffers, size, space = envs.buffers, len(envs.buffers.reward), environments.spaces.action
        envs.reset(seeds[:size])
        actors = {row: make_actor(seed) for row, seed in enumerate(seeds[:size])}  # idle rows have none
        waiting = iter(seeds[size:])
        next_seeds = [next(waiting, None) for _ in range(size)]
        starting = set(actors)
        actions = np.zeros((size, *(space.shape or ())), space.dtype)
        while actors:
            for row, actor in actors.items():
                observations = buffers.started if row in starting else buffers.stepped
                actions[row] = actor({key: array[row] for key, array in observations.items()})
            starting = set()
            for episode in envs.step(actions, next_seeds):
                finished[episode.seed], row = episode, episode.env_index
                if (seed := next_seeds[row]) is None:
                    del actors[row]
                else:
                    actors[row], next_seeds[row] = make_actor(seed), next(waiting, None)
                    starting.add(row)
                on_episode()
    return [finished[seed] for seed in seeds]
