"""A run's policy on test episodes: what `evaluate` and `play` both start from."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from framework import WhichPolicy, configurables, load_policy  # noqa: F401
from framework.collect.environment import Environments, create_environment
from framework.collect.seeding import SEED_RANGES, evaluation_seeds
from framework.config.conf import check_conf
from framework.config.registry import recording_calls
from framework.config.syntax import read_statements
from framework.config.usage import find_usage
from framework.errors import UserError
from framework.experiments.actors import PolicyActor
from framework.training.policy import Policy
from framework.training.run_folder import CONFIG_FILE
from framework.training.threads import torch_threads

MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Trial:
    """Which policy to try, how, and on what. `gin_params` change the environment."""

    root_dir: Path
    num_episodes: int
    seed: int = 0  # the number of the first test episode; the others follow it
    gin_params: Sequence[str] = ()
    policy: WhichPolicy = "last"
    is_sampled: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.num_episodes <= MAX_EPISODES:
            raise UserError(f"--num_episodes must be from 1 to {MAX_EPISODES:,}, not {self.num_episodes}.")
        last = len(SEED_RANGES["test"]) - self.num_episodes
        if not 0 <= self.seed <= last:
            raise UserError(f"--seed must be from 0 to {last:,}, as in a scorecard, not {self.seed}.")

    @property
    def episode_seeds(self) -> list[int]:
        """As the environment takes them."""
        return evaluation_seeds("test", self.num_episodes, self.seed)

    def actor(self, policy: Policy, episode_seed: int) -> PolicyActor:
        return PolicyActor(policy, self.is_sampled, episode_seed)


@contextlib.contextmanager
def open_trial(trial: Trial) -> Iterator[tuple[Policy, Environments]]:
    policy = load_policy(trial.root_dir, trial.policy)
    statements = read_statements(trial.root_dir / CONFIG_FILE, trial.gin_params)
    conf = check_conf(statements, roots=("create_environment",))
    with conf.applied(), torch_threads(1):  # one observation at a time gains nothing from more
        with recording_calls() as calls:
            environments = create_environment()
        usage = find_usage(conf, calls)
        for binding in usage.unused + usage.displaced:
            if binding.where.startswith("--gin_param"):
                raise binding.error(
                    f"{binding.key} does not affect the environment, and a policy is fixed. Remove it."
                )
        _require_same_spaces(policy, environments)
        environments.require_scenarios("test", trial.num_episodes, "--num_episodes")
        yield policy, environments


def _require_same_spaces(policy: Policy, environments: Environments) -> None:
    for name in ("observation", "action"):
        trained, now = getattr(policy.spaces, name), getattr(environments.spaces, name)
        if trained != now:
            raise UserError(
                f"the policy was trained with the {name} space {trained}, but the environment now has {now}. "
                "Undo the change that altered it."
            )
