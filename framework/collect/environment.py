"""`create_environment`: which environment a run uses, how many of it, and where they run."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import gin
import gymnasium
from gymnasium.wrappers import TimeLimit

from framework.collect.batch import EnvBatch, LocalBatch, StepBuffers
from framework.collect.workers import WorkerBatch
from framework.config.annotations import Operational, Range
from framework.errors import UserError
from framework.spaces import Spaces

MAX_ENVIRONMENTS = 65_536
MAX_WORKERS = 1_024
# Where the environment has no limit of its own, a policy that stands still must not stall evaluation.
EVALUATION_STEP_LIMIT = 10_000


@dataclass(frozen=True)
class Environments:
    """A run's environments, described but not started."""

    name: str
    spaces: Spaces
    metadata: dict[str, Any]
    size: int
    num_workers: int
    timeout_seconds: float

    @property
    def whereabouts(self) -> str:
        if "prepare_pool" in self.metadata:
            return f"a pool of {self.num_workers} threads" if self.num_workers > 1 else "a pool of one thread"
        return f"{self.num_workers} worker processes" if self.num_workers else "this process"

    def check_training(self) -> None:
        """A suite may train in a pool of its own, which can refuse settings that evaluation allows."""
        if prepare_pool := self.metadata.get("prepare_pool"):
            prepare_pool()

    def for_training(self) -> contextlib.AbstractContextManager[EnvBatch]:
        if prepare_pool := self.metadata.get("prepare_pool"):
            return contextlib.closing(prepare_pool()(self.size, max(1, self.num_workers)))
        return self._start(_make_env, self.size, self.num_workers)

    def for_evaluation(self, num_episodes: int) -> contextlib.AbstractContextManager[EnvBatch]:
        """Environments of their own, so that training episodes go on undisturbed."""
        if not self.num_workers and not self.metadata.get("one_per_process"):
            return self._start(_make_finite_env, 1, 0)
        size = min(num_episodes, len(os.sched_getaffinity(0)), max(1, self.num_workers))
        return self._start(_make_finite_env, size, size)

    @contextlib.contextmanager
    def _start(
        self, make_env: Callable[[], gymnasium.Env], size: int, num_workers: int
    ) -> Iterator[EnvBatch]:
        space = self.spaces.observation
        batch: EnvBatch
        if num_workers:
            preload = self.metadata.get("preload_modules", ())
            batch = WorkerBatch(make_env, space, size, num_workers, preload, self.timeout_seconds)
        else:
            batch = LocalBatch(make_env, range(size), StepBuffers.allocate(space, size))
        with contextlib.closing(batch):
            yield batch


@gin.configurable
def create_environment(
    env_name: str = gin.REQUIRED,
    env_load_fn: Callable[[str], gymnasium.Env] = gin.REQUIRED,
    num_parallel_environments: Annotated[int, Range(1, MAX_ENVIRONMENTS)] = 1,
    num_workers: Operational[Annotated[int, Range(0, MAX_WORKERS)] | None] = None,
    timeout_seconds: Operational[Annotated[float, Range(0, 1_000_000, exclusive=True)]] = 120.0,
) -> Environments:
    """Describe the environments, after building one to learn its spaces.

    Args:
        env_load_fn: the suite, which turns `env_name` into an environment.
        num_workers: processes that share the environments; 0 steps them in the trainer. The default is 0,
            one for each core where the suite calls its simulator slow, or one for each environment where
            the simulator needs a process to itself. In EnvPool they are threads.
        timeout_seconds: how long workers may stay silent before the run stops.
    """
    try:
        with contextlib.closing(env_load_fn(env_name)) as env:
            metadata = dict(env.metadata)
            spaces = Spaces(env.observation_space, env.action_space, metadata.get("image_layout"))
        spaces.check(env_name)
    except UserError as error:
        raise UserError(error.message, error.setting or "create_environment.env_name") from None

    size, exclusive = num_parallel_environments, metadata.get("one_per_process", False)
    if num_workers is None:
        num_cores = len(os.sched_getaffinity(0))
        num_workers = size if exclusive else num_cores if metadata.get("is_slow") and size > 1 else 0
    if exclusive and max(1, num_workers) < size:
        raise UserError(
            f"{env_name} needs a process for each of its {size} environments. Remove "
            "create_environment.num_workers, or lower num_parallel_environments.",
            "create_environment.num_workers",
        )
    if num_workers > MAX_WORKERS:
        raise UserError(
            f"{env_name} needs a process for each environment, so use {MAX_WORKERS} at most, not {size}.",
            "create_environment.num_parallel_environments",
        )
    return Environments(env_name, spaces, metadata, size, min(num_workers, size), timeout_seconds)


def _make_env() -> gymnasium.Env:
    # Read from gin, not passed along: a scoped reference does not pickle on its way to a worker.
    bindings = gin.get_bindings(create_environment)
    return bindings["env_load_fn"](bindings["env_name"])


def _make_finite_env() -> gymnasium.Env:
    env = _make_env()
    has_limit = env.metadata.get("has_time_limit") or (env.spec and env.spec.max_episode_steps)
    return env if has_limit else TimeLimit(env, EVALUATION_STEP_LIMIT)
