"""Gathers rollouts from a batch of environments."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from framework.collect.batch import EnvBatch
from framework.collect.episode import Episode
from framework.collect.seeding import training_seed
from framework.data.rollout import Rollout
from framework.data.store import ObservationStore, Tensors


@dataclass(frozen=True)
class Decision:
    """A policy's answer for a batch of environments."""

    action: Tensor  # as the environments take it
    extras: Tensors = field(default_factory=dict)  # whatever the algorithm wants back in the rollout


class Collector:
    def __init__(self, envs: EnvBatch, stack_size: int, run_seed: int, episodes_started: list[int]) -> None:
        """Start an episode in each environment. `episodes_started` counts them, and is updated in place."""
        self._envs, self._run_seed, self._episodes_started = envs, run_seed, episodes_started
        self._next_seeds = [training_seed(run_seed, *each) for each in enumerate(episodes_started)]
        envs.reset(self._next_seeds)
        for index in range(len(episodes_started)):
            self._count_start(index)
        # The frames that the next step looks at: `stack_size` for each environment, oldest first.
        self._carried = ObservationStore()
        self._stack = self._carried.append(envs.buffers.started)[:, None].repeat(stack_size, axis=1)
        self._has_collected = False

    def collect(
        self, explore: Callable[[Tensors], Decision], length: int, on_step: Callable[[], None] = lambda: None
    ) -> tuple[Rollout, list[Episode]]:
        """Take `length` steps in each environment. `explore` receives raw frames."""
        buffers, frames = self._envs.buffers, ObservationStore()
        stack = frames.extend(self._carried, self._stack)
        steps, decisions, episodes = [], [], []
        for _ in range(length):
            decision = explore(frames.read(stack))
            ended = self._envs.step(decision.action.cpu().numpy(), self._next_seeds)
            next_stack = np.column_stack([stack[:, 1:], frames.append(buffers.stepped, stack[:, -1])])
            outcome = {name: getattr(buffers, name).copy() for name in ("reward", "terminated", "truncated")}
            steps.append({"frame_index": stack, "next_frame_index": next_stack, **outcome})
            decisions.append(decision)

            stack = next_stack.copy()
            if rows := [episode.env_index for episode in ended]:
                first_frames = frames.append({key: first[rows] for key, first in buffers.started.items()})
                stack[rows] = first_frames[:, None]
                for row in rows:
                    self._count_start(row)
            episodes += ended
            on_step()

        self._carried = ObservationStore()
        self._stack = self._carried.extend(frames, stack)
        columns = {name: torch.from_numpy(np.stack([step[name] for step in steps])) for name in steps[0]}
        action = torch.stack([each.action for each in decisions]).cpu()
        extras = {key: torch.stack([each.extras[key] for each in decisions]).cpu() for key in decision.extras}
        rollout = Rollout(
            frames, **columns, action=action, extras=extras, follows_previous=self._has_collected
        )
        self._has_collected = True
        return rollout, episodes

    def _count_start(self, env_index: int) -> None:
        self._episodes_started[env_index] += 1
        self._next_seeds[env_index] = training_seed(
            self._run_seed, env_index, self._episodes_started[env_index]
        )
