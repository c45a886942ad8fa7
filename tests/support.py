"""Shorthand for building and running experiments."""

import importlib.util
import io
import json
import re
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from framework.collect.collector import Collector
from framework.run import trainer
from framework.run.experiment import load_experiment
from tests.zygote import run_module

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")
HAS_METADRIVE = importlib.util.find_spec("metadrive") is not None
needs_metadrive = pytest.mark.skipif(not HAS_METADRIVE, reason="MetaDrive needs Python 3.11")
HAS_ENVPOOL = importlib.util.find_spec("envpool") is not None
needs_envpool = pytest.mark.skipif(not HAS_ENVPOOL, reason="EnvPool is an optional extra")
BRIEFLY = (
    "TrainerConfig.num_iterations = 2",
    "TrainerConfig.unroll_length = 8",
    "TrainerConfig.num_updates_per_train_iter = 1",
)


def probe(name, **kwargs):
    return f"create_environment.env_name = 'tests.probes:{name}-v0'", f"suite_gym.load.env_kwargs = {kwargs}"


def load(conf, *gin_params, device=CPU):
    return load_experiment(Path(f"{conf}.gin"), gin_params, device)


def train(root_dir, conf, *gin_params, device=CPU):
    experiment = load(conf, *gin_params, device=device)
    trainer.train(experiment, root_dir)
    return experiment


@torch.no_grad()
def collect(experiment, length=None):
    algorithm, environments = experiment.algorithm, experiment.environments
    with environments.for_training() as envs:
        collector = Collector(
            envs,
            algorithm.transformer.stack_size,
            0,
            [0] * environments.size,
            state_size=algorithm.needs.state_size,
        )
        length = length or experiment.config.unroll_length
        return collector.collect(lambda frames: algorithm.explore(algorithm.live_input(frames)), length)[0]


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def metrics(root_dir):
    return [json.loads(line) for line in (root_dir / "metrics.jsonl").read_text().splitlines()]


def command(module, *arguments, gin_params=()):
    flags = [word for param in gin_params for word in ("--gin_param", param)]
    return [sys.executable, "-m", f"framework.{module}", *map(str, arguments), *flags]


def run(module, *arguments, gin_params=(), cwd=ROOT):
    return run_module(command(module, *arguments, gin_params=gin_params), cwd)


def findings(root_dir):
    """Those in health.jsonl, by code."""
    lines = [json.loads(line) for line in (root_dir / "health.jsonl").read_text().splitlines()]
    assert len(lines) == len({line["code"] for line in lines}), "a code appears twice"
    return {line["code"]: line for line in lines}


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"images": 0}).Reload()


def outcome(root_dir):
    """What equal runs have in common: the policy's bytes, and all metrics but the machine's."""
    weights = torch.load(root_dir / "policy.pt", weights_only=True)["state_dict"]
    varying = ("time/", "memory/", "wall_seconds")
    lines = [{k: v for k, v in line.items() if not k.startswith(varying)} for line in metrics(root_dir)]
    return {name: each.numpy().tobytes() for name, each in weights.items()}, lines


def examples_on(page):
    """By file name. An example's first line is a comment that names its file."""
    return dict(re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page.read_text(), re.S))
