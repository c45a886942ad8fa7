"""A small training run that the fault campaign starts, harms and compares."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from framework.monitor.metrics_file import read_metrics

_STATEFUL = (
    "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @FrameStacker, @RewardNormalizer]",
    "TrainerConfig.unroll_length = 16",
    "TrainerConfig.num_updates_per_train_iter = 2",
    "TrainerConfig.num_iterations = 150",
    "TrainerConfig.num_checkpoints = 30",
    "TrainerConfig.evaluate = True",
    "TrainerConfig.num_eval_episodes = 2",
    "create_environment.timeout_seconds = 3",
)
CONFS = {
    "dqn_cartpole": ("Replay.prioritized = True", "Replay.capacity_transitions = 5000"),
    "ppo_pendulum": ("create_environment.num_workers = 2",),
    "ppg_cartpole": ("PPGAuxOptions.interval = 7",),
    "sac_pendulum": ("Replay.prioritized = True", "Replay.capacity_transitions = 5000"),
    "ppo_cartpole_memory": (
        "create_environment.num_parallel_environments = 8",
        "create_environment.num_workers = 2",
    ),
    "ppo_metadrive_twin": (
        "TrainerConfig.data_transformer_ctor = [@RewardScaling]",
        "TrainerConfig.eval_interval = 150",
        "create_environment.num_parallel_environments = 64",
        "create_environment.timeout_seconds = 120",
        "suite_metadrive.load.num_scenarios = 25",
        "suite_metadrive.load.horizon = 100",
    ),
}


@dataclass(frozen=True)
class TrainingProcess:
    conf: str
    root_dir: Path
    gin_params: Sequence[str] = ()

    def start(self) -> psutil.Popen:
        flags = [f"--gin_param={each}" for each in (*_STATEFUL, *CONFS[self.conf], *self.gin_params)]
        command = ["-m", "framework.train", f"--conf=confs/{self.conf}.gin", f"--root_dir={self.root_dir}"]
        return psutil.Popen(
            [sys.executable, *command, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def finish(self, trainer: psutil.Popen | None = None) -> tuple[int, str]:
        """Wait for `trainer`, or for a new one, and return its exit status and standard error."""
        trainer = trainer or self.start()
        errors = trainer.communicate()[1]
        return trainer.returncode, errors

    def start_training(self) -> psutil.Popen:
        """Start a trainer, and return it once it has saved a further checkpoint or has ended."""
        before, trainer = self.checkpoints(), self.start()
        wait_until(trainer, lambda: self.checkpoints() > before)
        return trainer

    def checkpoints(self) -> set[Path]:
        return set(self.root_dir.glob("checkpoints/milestone-*.pt"))

    def is_saving(self) -> bool:
        folders = (self.root_dir, self.root_dir / "checkpoints")
        return any(name.endswith(".pt.partial") for each in folders for name in os.listdir(each))  # noqa: PTH208

    def outcome(self) -> list[Any]:
        """Return both policies' weights, all metrics but time and memory, and TensorBoard's steps."""
        policies = [torch.load(self.root_dir / name) for name in ("policy.pt", "best_policy.pt")]
        weights = [each.numpy().tobytes() for policy in policies for each in policy["state_dict"].values()]
        varying = ("time/", "memory/", "wall_seconds")
        metrics = [
            {key: value for key, value in line.items() if not key.startswith(varying)}
            for line in read_metrics(self.root_dir)
        ]
        logs = [EventAccumulator(str(self.root_dir / name)).Reload() for name in ("train", "eval")]
        steps = [
            {tag: [each.step for each in log.Scalars(tag)] for tag in log.Tags()["scalars"]} for log in logs
        ]
        return [weights, metrics, steps]


def wait_until(trainer: psutil.Popen, condition: Callable[[], bool]) -> None:
    while trainer.poll() is None and not condition():
        time.sleep(0.0005)
