"""What `evaluate` and `play` are asked to do: which policy to run, how, and on which test episodes."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from framework.collect.seeding import SEED_RANGES, evaluation_seeds
from framework.core.errors import UserError
from framework.core.run_files import WhichPolicy
from framework.evaluation.actors import FAST_BATCH_SIZE, PolicyActor
from framework.training.policy import Policy

MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Evaluation:
    """Which policy to evaluate, how, and on which test episodes. `gin_params` change the environment."""

    root_dir: Path
    num_episodes: int
    seed: int = 0  # the number of the first test episode; the others follow it
    gin_params: Sequence[str] = ()
    policy: WhichPolicy = "last"
    is_sampled: bool = False
    is_fast: bool = False  # in the suite's fast simulator, and not in the original

    @classmethod
    def from_flags(cls, args: Namespace) -> "Evaluation":
        episodes = args.num_episodes, args.seed, args.gin_param
        return cls(args.root_dir or Path(), *episodes, args.policy, args.sample, getattr(args, "fast", False))

    def __post_init__(self) -> None:
        if not 1 <= self.num_episodes <= MAX_EPISODES:
            raise UserError(f"--num_episodes must be from 1 to {MAX_EPISODES:,}, not {self.num_episodes}.")
        last = len(SEED_RANGES["test"]) - self.num_episodes
        if not 0 <= self.seed <= last:
            raise UserError(f"--seed must be from 0 to {last:,}, as in a scorecard, not {self.seed}.")

    @property
    def episode_seeds(self) -> list[int]:
        """The seeds that the environment is reset with, one for each test episode."""
        return evaluation_seeds("test", self.num_episodes, self.seed)

    @property
    def is_batched(self) -> bool:
        """Whether the policy acts on many episodes at once. Drawn actions follow each episode's own seed."""
        return self.is_fast and not self.is_sampled

    @property
    def play_flags(self) -> list[str]:
        """Those with which `play` repeats an episode, beside its folder and seed."""
        flags = [] if self.policy == "last" else ["--policy", str(self.policy)]
        flags += ["--sample"] * self.is_sampled + ["--fast"] * self.is_fast
        return flags + [word for each in self.gin_params for word in ("--gin_param", each)]

    def actor(self, policy: Policy, episode_seed: int) -> PolicyActor:
        return PolicyActor(policy, self.is_sampled, episode_seed, FAST_BATCH_SIZE if self.is_batched else 1)
