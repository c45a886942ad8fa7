"""Runs a greedy policy in a fast simulator, on many episodes at once."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch

from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.evaluation.actors import FAST_BATCH_SIZE
from framework.training.policy import Policy


@torch.no_grad()
def run_in_batches(
    policy: Policy, environments: Environments, seeds: Sequence[int], on_episode: Callable[[], None]
) -> list[Episode]:
    """Run one episode for each of the consecutive seeds, and return them in that order."""
    finished: dict[int, Episode] = {}
    with environments.for_evaluation(len(seeds)) as envs:
        size, space = len(envs.buffers.reward), environments.spaces.action
        actions = np.zeros((size, *(space.shape or ())), space.dtype)
        for first in range(0, len(seeds), size):
            envs.reset(these := seeds[first : first + size])
            frames, is_running = envs.buffers.started, np.arange(size) < len(these)
            # Each episode has the place in its batch that `PolicyActor` gives it. Copies fill spare places.
            rows = np.arange(-(these[0] % FAST_BATCH_SIZE), len(these), FAST_BATCH_SIZE)[:, None]
            batches = [(each, copy.copy(policy)) for each in rows + np.arange(FAST_BATCH_SIZE)]
            for _, its_policy in batches:
                its_policy.reset()
            while is_running.any():
                for places, its_policy in batches:
                    is_own = (own := places.clip(0, len(these) - 1)) == places
                    if is_running[own].any():
                        seen = its_policy.see_batch({key: each[own] for key, each in frames.items()})
                        actions[own[is_own]] = policy.algorithm.greedy_action(seen).numpy()[is_own]
                for episode in envs.step(actions, [None] * size):
                    finished[episode.seed], is_running[episode.env_index] = episode, False
                    on_episode()
                frames = envs.buffers.stepped
    return [finished[seed] for seed in seeds]
