"""The replay of an off-policy algorithm: the latest transitions, drawn uniformly or by priority."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import gin
import numpy as np
import torch
from torch import Tensor

from framework.core import ranks
from framework.core.annotations import Range, builds
from framework.core.errors import UserError
from framework.core.spaces import Arrays
from framework.data.hindsight import GoalRules, Hindsight, Path
from framework.data.minibatch import Batch
from framework.data.priorities import Priorities
from framework.data.rollout import Rollout
from framework.data.signals import PRESENT
from framework.data.store import ObservationStore

MAX_CAPACITY = 100_000_000


@dataclass(frozen=True)
class Sample:
    """Transitions drawn from the replay, each with up to n − 1 of those that followed it in its episode."""

    slots: np.ndarray  # [row]: their places in the replay, for `update_priorities`
    first: Batch  # the observation before the first step, with its `action` and its importance `weight`
    last: Batch  # the true observation after the last step
    reward: Tensor  # [n, row], raw, and meaningless from `num_steps` on
    num_steps: Tensor  # [row]: below n at the end of an episode, and among the newest transitions
    terminated: Tensor  # [row]: whether the last step terminated


@gin.configurable(denylist=["num_environments", "goal_rules"])
@builds(Priorities)
class Replay:
    """A ring buffer of transitions. They index an observation store, so each observation is kept once.

    With many agents, a step of an empty seat takes its place in the ring, and is never drawn.

    Args:
        prioritized: draw by `Priorities`, and not uniformly.
        hindsight: `@Hindsight()` gives drawn transitions the goals that their episodes went on to reach.
        goal_rules: the environment's, for that.
    """

    def __init__(
        self,
        num_environments: int,
        capacity_transitions: Annotated[int, Range(1, MAX_CAPACITY)] = 100_000,
        prioritized: bool = False,
        hindsight: Hindsight | None = None,
        goal_rules: GoalRules | None = None,
    ) -> None:
        self.hindsight, self._goal_rules = hindsight, goal_rules
        self._width = num_environments  # of this rank, which holds its share of the capacity
        self._length = capacity_transitions // (num_environments * ranks.count())
        self.capacity = self._length * self._width
        self._priorities = Priorities(self.capacity) if prioritized else None
        self._frames = ObservationStore()
        # The run's transition i lies in slot i % capacity, and its environment's next is i + width.
        self._columns: Arrays = {}
        self._num_added = 0

    def __len__(self) -> int:
        return min(self._num_added, self.capacity)

    @property
    def is_prioritized(self) -> bool:
        return self._priorities is not None

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + sum(column[: len(self)].nbytes for column in self._columns.values())

    def require_capacity(self, unroll_length: int) -> None:
        if self._length < unroll_length:
            width = self._width * ranks.count()
            raise UserError(
                f"Replay.capacity_transitions must hold one iteration: {width} environments × "
                f"{unroll_length} steps. Raise it to {width * unroll_length:,} or more.",
                "Replay.capacity_transitions",
            )

    def add(self, rollout: Rollout) -> None:
        self.require_capacity(len(rollout.reward))
        index_here = self._adopt_frames(rollout)
        columns = {
            "frame_index": index_here[rollout.frame_index.numpy()],
            "next_frame_index": index_here[rollout.next_frame_index.numpy()],
            **{name: getattr(rollout, name).numpy() for name in ("action", "reward", "terminated", "ended")},
            **{name: each.numpy() for name, each in rollout.presence_columns().items()},
        }
        if self.hindsight:
            columns["episode"] = self._episode_numbers(columns["ended"])
        slots = self._slots(self._num_added, rollout.reward.numel())
        self._write(
            slots, {name: each.reshape(len(slots), *each.shape[2:]) for name, each in columns.items()}
        )
        if self._priorities:
            self._priorities.admit(slots, self._columns[PRESENT][slots] if PRESENT in columns else True)
        self._num_added += len(slots)
        oldest = self._slots(self._num_added - len(self), self._width)
        self._frames.discard_before(int(self._columns["frame_index"][oldest].min()))

    def sample(self, size: int, n_steps: int, env_steps: int, num_batches: int = 1) -> Sample:
        """Draw this rank's share of `num_batches` minibatches of `size` transitions, as one `Sample`.

        Each transition has the rewards of up to `n_steps` steps. `env_steps` sets the importance exponent.
        """
        size, share = num_batches * ranks.share_of(size), ranks.share_of(size) / size
        if self._priorities:
            slots, weight = self._priorities.draw(size, env_steps)
        else:
            slots, weight = self._draw_uniformly(size), np.ones(size)
        ahead = np.arange(n_steps)[:, None] * self._width
        path = (slots + ahead) % self.capacity  # [n, row]
        num_newer = (self._num_added - 1 - slots) % self.capacity
        goes_on = ~self._columns["ended"][path[:-1]] & (ahead[1:] <= num_newer)
        num_steps = 1 + goes_on.cumprod(axis=0).sum(axis=0)
        path = np.take_along_axis(path, np.minimum(np.arange(n_steps)[:, None], num_steps - 1), axis=0)

        def take(name: str, index: np.ndarray) -> Tensor:
            return torch.from_numpy(self._columns[name][index])

        columns = {"action": take("action", slots), "weight": torch.from_numpy(weight).float()}
        first = Batch(self._frames, take("frame_index", slots), columns, share)
        steps = Path(
            take("next_frame_index", path),
            take("reward", path),
            take("terminated", path),
            torch.from_numpy(num_steps),
        )
        if not self.hindsight:
            return Sample(slots, first, *steps.outcome(self._frames))
        if self._goal_rules is None:
            raise UserError(
                "hindsight needs a goal environment's rules. In your algorithm, build the replay with "
                "goal_rules=setup.goal_rules, and declare Needs(goals=True) to have the environment checked."
            )
        goal_slots = slots + self.hindsight.draw_delays(self._num_later_in_episode(slots)) * self._width
        goal_frames = self._columns["next_frame_index"][goal_slots % self.capacity, -1]
        return Sample(slots, *self.hindsight.relabel(first, steps, goal_frames, self._goal_rules))

    def update_priorities(self, slots: np.ndarray, error: Tensor) -> None:
        if self._priorities:
            self._priorities.update(slots, error)

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self._frames.state_dict(),
            "columns": {name: torch.from_numpy(each[: len(self)]) for name, each in self._columns.items()},
            "num_added": self._num_added,
            "priorities": self._priorities.state_dict(len(self)) if self._priorities else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._frames.load_state_dict(state["frames"])
        self._num_added = state["num_added"]
        self._write(np.arange(len(self)), {name: each.numpy() for name, each in state["columns"].items()})
        if self._priorities:
            self._priorities.load_state_dict(state["priorities"])

    def _draw_uniformly(self, size: int) -> np.ndarray:
        slots = torch.randint(len(self), (size,)).numpy()
        while PRESENT in self._columns and (is_vacant := ~self._columns[PRESENT][slots]).any():
            slots[is_vacant] = torch.randint(len(self), (int(is_vacant.sum()),)).numpy()
        return slots

    def _slots(self, first: int, count: int) -> np.ndarray:
        return np.arange(first, first + count) % self.capacity

    def _episode_numbers(self, ended: np.ndarray) -> np.ndarray:
        """Count each environment's episodes: return the number of each new step's, [time, environment]."""
        earlier = np.zeros(self._width, np.int64)
        if self._num_added:
            newest = self._slots(self._num_added - self._width, self._width)
            earlier = self._columns["episode"][newest] + self._columns["ended"][newest]
        return earlier + ended.cumsum(axis=0) - ended

    def _num_later_in_episode(self, slots: np.ndarray) -> np.ndarray:
        """Return how many stored transitions follow each one in its episode.

        An environment's episode numbers never fall, so a bisection finds where they change.
        """
        episode = self._columns["episode"]
        least, most = np.zeros_like(slots), (self._num_added - 1 - slots) % self.capacity // self._width
        while (least < most).any():
            middle = (least + most + 1) // 2
            is_same = episode[(slots + middle * self._width) % self.capacity] == episode[slots]
            least, most = np.where(is_same, middle, least), np.where(is_same, most, middle - 1)
        return least

    def _write(self, slots: np.ndarray, columns: Arrays) -> None:
        for name, values in columns.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            self._columns[name][slots] = values

    def _adopt_frames(self, rollout: Rollout) -> np.ndarray:
        """Store the rollout's frames that are new, and return the replay's index for each of its frames."""
        index_here = np.full(len(rollout.frames), -1)
        if self._num_added:
            newest, ended = self._slots(self._num_added - self._width, self._width), self._columns["ended"]
            ended[newest] |= rollout.follows_cut  # which counts as a truncation
            goes_on = ~ended[newest]
            carried = rollout.frame_index[0].numpy()[goes_on]
            index_here[carried] = self._columns["next_frame_index"][newest[goes_on]]
        used = np.union1d(rollout.frame_index.numpy(), rollout.next_frame_index.numpy())
        new = used[index_here[used] < 0]
        index_here[new] = self._frames.extend(rollout.frames, new)
        return index_here
