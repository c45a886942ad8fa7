import compileall
import gc
import itertools
import os
import random
import tempfile

import numpy as np
import pytest
import torch
from gymnasium.utils import seeding
from hypothesis import settings

from framework.collect.workers import _start_forkserver
from framework.config.registry import isolated_gin

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_state():
    """A test draws the same numbers in every run, even from a space or environment that it gives no seed."""
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    generator, spare_seeds = seeding.np_random, itertools.count(10**9)  # no two alike, as without a seed
    with isolated_gin(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            seeding, "np_random", lambda seed=None: generator(next(spare_seeds) if seed is None else seed)
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def runs_on_the_cpu():
    """Runs are compared bit for bit, so only a test that names the GPU gets it, and no subprocess does."""
    if torch.cuda.is_available():
        torch.cuda.init()  # which reads the variable, once
        torch.cuda.device_count()  # and this keeps its first answer after that
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr("framework.run.experiment.training_device", lambda: torch.device("cpu"))
        yield


@pytest.fixture(scope="session", autouse=True)
def workers_start_warm(runs_on_the_cpu):
    """A process has one fork server. With the libraries of all suites in it, no worker imports them anew."""
    _start_forkserver(
        ["framework.run.configurables", "framework.collect.worker", "numba", "highway_env", "metadrive"]
    )
    gc.freeze()  # or each full collection would walk all that the test modules import


@pytest.fixture(params=["meta", "cuda"])
def accelerator(request):
    """A device other than the CPU. The meta device computes nothing, but refuses to mix with CPU tensors."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.empty(0, device=request.param).device


def pytest_collection_modifyitems(items):
    """Start the slow files first, so that both workers end together."""
    slow = "test_confs", "test_sweep", "test_learning", "test_ranks", "test_twin", "test_results", "test_docs"
    items.sort(key=lambda item: not item.path.stem.startswith(slow))


def pytest_configure(config):
    """Keep maps, compiled code and trusted modules out of the user's own folders."""
    if not hasattr(config, "workerinput"):  # the workers inherit it
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = folder.name
        # Two tests run at once, so an idle thread of torch or numba must not spin.
        os.environ["OMP_WAIT_POLICY"] = "passive"
        paths = config.rootpath / "tests/quick_start", os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
        for package in (
            "framework",
            "algorithms",
            "envs",
        ):  # once, and not in each process that a test starts
            compileall.compile_dir(config.rootpath / package, quiet=1)
