"""Runs a fixed list of episodes, each to its end, so that short ones are not favoured."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from framework.collect.batch import Episode
from framework.collect.environment import Environments
from framework.training.policy import Policy


def run_episodes(
    policy: Policy,
    environments: Environments,
    seeds: Sequence[int],
    on_episode: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """One greedy episode for each seed, in their order.

    The policy sees one observation at a time, or the number of workers would change its rounding.
    """
    finished: dict[int, Episode] = {}
    with environments.for_evaluation(len(seeds)) as envs:
        buffers, size = envs.buffers, len(envs.buffers.reward)
        queues = [list(seeds[row::size]) for row in range(size)]
        envs.reset([queue.pop(0) for queue in queues])
        policies = {row: copy.copy(policy) for row in range(size)}  # of the environments that are not idle
        starting = set(policies)
        actions = np.zeros((size, *(policy.action_space.shape or ())), policy.action_space.dtype)
        while policies:
            for row, each in policies.items():
                if row in starting:
                    each.reset()
                observations = buffers.started if row in starting else buffers.stepped
                actions[row] = each.act_on_frame({key: array[row] for key, array in observations.items()})
            starting = set()
            for episode in envs.step(actions, [queue[0] if queue else None for queue in queues]):
                finished[episode.seed] = episode
                if queues[episode.env_index]:
                    queues[episode.env_index].pop(0)
                    starting.add(episode.env_index)
                else:
                    del policies[episode.env_index]
                on_episode()
    return [finished[seed] for seed in seeds]
