"""Hindsight replay (Andrychowicz et al., 2017): learning as if a goal reached later had been the aim."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import gin
import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor

from framework.core.annotations import Fraction
from framework.core.errors import UserError
from framework.data.minibatch import Batch
from framework.data.store import Frames, ObservationStore, Tensors

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_SETTING = "Replay.hindsight"
_NUM_CHECKED_ROWS = 37  # unlike any likely size of a goal

# From achieved goals and desired goals, both [row, ...], and an array of info dicts, to [row].
GoalFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


@dataclass(frozen=True)
class GoalRules:
    """A goal environment's `compute_reward`, and its `compute_terminated` if it has one."""

    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None = None

    @classmethod
    def of(cls, env: gymnasium.Env) -> "GoalRules | None":
        found = {
            name: env.get_wrapper_attr(name)
            for name in ("compute_reward", "compute_terminated")
            if env.has_wrapper_attr(name)
        }
        return cls(**found) if "compute_reward" in found else None

    def judge(self, achieved: Tensor, desired: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reward for each pair of goals and whether it ends an episode, both [row]."""
        arguments = achieved.numpy(), desired.numpy(), np.full(len(achieved), {})
        reward = np.asarray(self.compute_reward(*arguments), np.float32)
        ends = np.asarray(self.compute_terminated(*arguments) if self.compute_terminated else False, bool)
        if ends.any() and ends.shape != (len(achieved),):  # one False may stand for all
            raise ValueError(f"compute_terminated gave shape {list(ends.shape)} for {len(achieved)} goals")
        return torch.tensor(reward), torch.tensor(np.broadcast_to(ends, len(achieved)))


class Path(NamedTuple):
    """The steps that follow each drawn transition, itself first. From `num_steps` on, its last repeats."""

    next_frame_index: Tensor  # [step, row, stack]
    reward: Tensor  # [step, row]
    terminated: Tensor  # [step, row]
    num_steps: Tensor  # [row]

    def outcome(self, frames: Frames) -> tuple[Batch, Tensor, Tensor, Tensor]:
        """Return the observation after the last step, the rewards, the length and whether it terminated."""
        last = self.num_steps - 1, torch.arange(len(self.num_steps))
        return (
            Batch(frames, self.next_frame_index[last], {}),
            self.reward,
            self.num_steps,
            self.terminated[last],
        )


@gin.configurable
@dataclass(frozen=True)
class Hindsight:
    """Replaces the desired goal of drawn transitions with one that their own episode achieved.

    Args:
        share: of the transitions that get a new goal.
        strategy: take it from any step from that one on, or from the episode's last so far.
    """

    share: Fraction = 0.8
    strategy: Literal["future", "final"] = "future"

    def draw_delays(self, num_later: np.ndarray) -> np.ndarray:
        """Return how many steps after each transition its goal is achieved, from 0 to `num_later`."""
        if self.strategy == "final":
            return num_later
        return (torch.rand(len(num_later), dtype=torch.float64).numpy() * (num_later + 1)).astype(np.int64)

    def relabel(
        self, first: Batch, path: Path, goal_frames: np.ndarray, rules: GoalRules
    ) -> tuple[Batch, Batch, Tensor, Tensor, Tensor]:
        """Return `first` and the path's `outcome`, with some rows' goals from the frames `goal_frames`.

        Only what the old goal accounts for is exchanged, so a crash keeps its penalty and still terminates.
        """
        frames = first.frames
        assert isinstance(frames, ObservationStore)
        goals, is_new = frames.only([ACHIEVED, DESIRED]), torch.rand(len(first)) < self.share
        goal, after = goals.read(goal_frames)[ACHIEVED], goals.read(path.next_frame_index[..., -1])
        (old_reward, old_end), (new_reward, new_end) = (
            [each.view_as(path.reward) for each in rules.judge(after[ACHIEVED], desired)]
            for desired in (after[DESIRED], torch.cat([goal] * len(path.reward)))
        )
        reward = torch.where(is_new, path.reward - old_reward + new_reward, path.reward)
        # A step that reached the old goal may also have crashed, which shows as a penalty beyond the goal's.
        is_penalised = (path.reward < old_reward) & ~torch.isclose(path.reward, old_reward, atol=1e-6)
        ends_anyway = path.terminated & (~old_end | is_penalised)
        terminated = torch.where(is_new, ends_anyway | new_end, path.terminated)
        num_steps = torch.minimum(path.num_steps, 1 + (terminated.cumsum(0) == 0).sum(0))
        last, reward, num_steps, terminated = Path(
            path.next_frame_index, reward, terminated, num_steps
        ).outcome(frames)
        return (
            _with_goals(first, goal, is_new),
            _with_goals(last, goal, is_new),
            reward,
            num_steps,
            terminated,
        )


@dataclass(frozen=True)
class _RelabelledFrames:
    """The frames of a batch, numbered row by row, where some rows have another desired goal."""

    batch: Batch
    goal: Tensor  # [row, ...]
    is_new: Tensor  # [row]

    def read(self, index: np.ndarray | Tensor) -> Tensors:
        index, stored = torch.as_tensor(index).flatten(), self.batch.frame_index
        frames, rows = self.batch.frames.read(stored.flatten()[index]), index // stored.shape[1]
        is_new = self.is_new[rows].view(-1, *[1] * (self.goal.dim() - 1))
        return frames | {DESIRED: torch.where(is_new, self.goal[rows], frames[DESIRED])}


def _with_goals(batch: Batch, goal: Tensor, is_new: Tensor) -> Batch:
    index = torch.arange(batch.frame_index.numel()).view_as(batch.frame_index)
    return replace(batch, frames=_RelabelledFrames(batch, goal, is_new), frame_index=index)


def check_goal_environment(env_name: str, space: gymnasium.Space, rules: GoalRules | None) -> None:
    """Raise `UserError` unless `Hindsight` can work with an environment whose observation has this space."""
    achieved, desired = (space.get(key) if isinstance(space, Dict) else None for key in (ACHIEVED, DESIRED))
    if not (isinstance(achieved, Box) and isinstance(desired, Box)) or (
        (achieved.shape, achieved.dtype) != (desired.shape, desired.dtype)
    ):
        raise UserError(
            f"hindsight needs '{ACHIEVED}' and '{DESIRED}', two Boxes of one shape and type, among the "
            f"entries that the policy reads of {env_name}. Add them, or set {_SETTING} to None.",
            _SETTING,
        )
    contract = (
        f"compute_reward({ACHIEVED}, {DESIRED}, info) must return one reward for each row of a batch of "
        "goals, and info is an array of empty dicts"
    )
    if rules is None:
        raise UserError(f"{env_name} has no compute_reward, which hindsight needs. {contract}.", _SETTING)
    blank = torch.from_numpy(np.ones((_NUM_CHECKED_ROWS, *achieved.shape), achieved.dtype))
    try:
        shape = list(rules.judge(blank, blank)[0].shape)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{env_name} failed on a batch of goals ({type(error).__name__}: {error}). {contract}. The same "
            "holds for any compute_terminated.",
            _SETTING,
        ) from None
    if shape != [_NUM_CHECKED_ROWS]:
        raise UserError(
            f"{env_name} gave rewards of shape {shape} for {_NUM_CHECKED_ROWS} goals. {contract}.", _SETTING
        )
