"""Trains Stable-Baselines3 as one of the confs here says, and logs as phasedrive does."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv

from framework.monitor.metrics_file import append_metrics
from framework.networks.encoders import ImpalaEncoder


class Impala(BaseFeaturesExtractor):  # type: ignore[misc]
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, features_dim=256)
        self.encoder = ImpalaEncoder(space, channels_last=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.encoder(image)


class Log(BaseCallback):  # type: ignore[misc]
    """A callback that writes a line of metrics after each update, with the last 10 episodes' mean return."""

    def __init__(self, root_dir: Path) -> None:
        super().__init__()
        self._root_dir, self._start = root_dir, time.monotonic()

    def _on_rollout_start(self) -> None:
        line = {"env_steps": self.model.num_timesteps, "wall_seconds": time.monotonic() - self._start}
        if returns := [episode["r"] for episode in self.model.ep_info_buffer][-10:]:
            line["average_return"] = statistics.fmean(returns)
        if line["env_steps"]:
            append_metrics(self._root_dir, line)

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def cartpole_ppo(seed: int) -> tuple[Any, int]:
    torch.set_num_threads(1)  # faster than two for so small a network
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    envs = make_vec_env("CartPole-v1", 8, seed)
    return PPO("MlpPolicy", envs, lambda left: 1e-3 * left, seed=seed, device="cpu", **settings), 100_000


def cartpole_dqn(seed: int) -> tuple[Any, int]:
    torch.set_num_threads(1)
    settings = {
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "batch_size": 64,
        "train_freq": 256,
        "gradient_steps": 128,
        "target_update_interval": 10,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    }
    return DQN("MlpPolicy", "CartPole-v1", 2.3e-3, seed=seed, device="cpu", **settings), 50_000


def pendulum_sac(seed: int) -> tuple[Any, int]:
    torch.set_num_threads(1)
    settings = {
        "learning_starts": 1000,
        "batch_size": 128,
        "tau": 0.01,
        "gamma": 0.98,
        "train_freq": 4,
        "gradient_steps": 20,
        "n_steps": 2,
        "ent_coef": "auto_0.2",
        "policy_kwargs": {"net_arch": [128, 128]},
    }
    envs = make_vec_env("Pendulum-v1", 10, seed)
    return SAC("MlpPolicy", envs, 1e-3, seed=seed, device="cpu", **settings), 20_000


def birdeye_ppo(seed: int) -> tuple[Any, int]:
    envs = make_vec_env(_stock_birdeye, 8, seed, vec_env_cls=SubprocVecEnv)
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 3, "gamma": 0.999, "ent_coef": 0.01}
    network = {"features_extractor_class": Impala, "net_arch": []}
    return PPO("CnnPolicy", envs, 8e-5, seed=seed, policy_kwargs=network, **settings), 4 * 8 * 128


def _stock_birdeye() -> gymnasium.Env:
    from benchmarks.speed.stock import StockBirdEye

    return StockBirdEye()


def main() -> None:
    case, root_dir, seed = sys.argv[1:]
    cases = cartpole_ppo, cartpole_dqn, pendulum_sac, birdeye_ppo
    model, num_steps = {each.__name__: each for each in cases}[case](int(seed))
    model.learn(num_steps, Log(Path(root_dir)))
    model.env.close()


if __name__ == "__main__":
    main()
