"""One update on given data, in a single process or as a rank: python -m tests.given_update FOLDER."""

import pickle
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from framework.core import ranks
from framework.data.priorities import Priorities
from framework.training.logger import Logger
from tests.support import load

COMMON = (
    "TrainerConfig.unroll_length = 20",
    "TrainerConfig.num_updates_per_train_iter = 2",
    "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @RewardNormalizer]",
)
CASES = {
    "ppo_cartpole": ("TrainerConfig.mini_batch_size = 199",),  # the last minibatch leaves a rank without rows
    "ppg_cartpole": (
        "TrainerConfig.mini_batch_size = 67",
        "PPOLoss.compute_advantages_internally = True",
        "PPGAuxOptions.interval = 1",
        "PPGAuxOptions.mini_batch_size = 3",
    ),
    "ppo_cartpole_memory": (
        "TrainerConfig.mini_batch_size = None",
        "create_environment.num_parallel_environments = 10",
        "TrainerConfig.mini_batch_length = 5",
    ),
    "sac_pendulum": ("TrainerConfig.mini_batch_size = 200", "SACAlgorithm.initial_collect_env_steps = 0"),
    "dqn_cartpole": ("TrainerConfig.mini_batch_size = 200", "DQNAlgorithm.initial_collect_env_steps = 0"),
}


def update(conf, rollout):
    """Draws are fixed so that a minibatch holds the same rows, however many processes there are."""
    experiment, logger = load(conf, *COMMON, *CASES[conf]), Logger(debug_summaries=True)
    algorithm = experiment.algorithm
    with (
        mock.patch("torch.randperm", lambda n: torch.arange(n).view(2 // ranks.count(), -1).T.flatten()),
        mock.patch("torch.randint", lambda n, size: torch.arange(n)),
        mock.patch("torch.randn", lambda *shape: torch.full(shape, 0.5)),
    ):
        algorithm.transformer.observe_rewards(rollout)
        algorithm.update(rollout, 0, logger)
        algorithm.transformer.observe_observations(rollout)
    return algorithm.state_dict(), {k: v for k, v in logger.scalars.items() if k.startswith("loss/")}


def own_part(rollout):
    own = slice(5 * ranks.index(), 5 * ranks.index() + 5)
    columns = {name: each[:, own] for name, each in vars(rollout).items() if torch.is_tensor(each)}
    extras, signals = (
        {key: it[:, own] for key, it in each.items()} for each in (rollout.extras, rollout.signals)
    )
    return replace(rollout, **columns, extras=extras, signals=signals, follows_cut=rollout.follows_cut[own])


def importance_weight():
    """Rank 0 holds one transition of priority 1, and rank 1 one of priority 3."""
    priorities = Priorities(1, exponent=1, importance_exponent=1)
    priorities.update(np.array([0]), torch.tensor([1.0 + 2 * ranks.index()]))
    return priorities.draw(1, 0)[1].item()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with ranks.joined():
        results = {"importance_weight": importance_weight()}
        for conf in CASES:
            results[conf] = update(conf, own_part(pickle.loads((folder / conf).read_bytes())))
        torch.save(results, folder / f"rank-{ranks.index()}.pt")
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in threads if "gloo" in name], "they can abort the process at its exit"
