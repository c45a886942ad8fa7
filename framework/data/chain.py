"""`create_data_transformer`, which chains a run's data transformers on one device."""

import math
from collections.abc import Callable, Sequence

import gin
import torch
from torch import Tensor, nn

from framework.core import ranks
from framework.core.annotations import Operational
from framework.core.devices import num_gpus
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.core.spaces import Spaces
from framework.data.encoding import SpaceEncoding
from framework.data.rollout import Rollout
from framework.data.store import Tensors
from framework.data.transformers import DataTransformer, FrameStacker

TransformerCtor = Callable[..., DataTransformer]

_ROWS_AT_ONCE = 256  # bounds the memory that decoded images take while statistics are updated


class TransformerChain(nn.Module):
    """Applies data transformers in order. Its methods are those of `DataTransformer`, for all stages."""

    def __init__(self, stages: Sequence[DataTransformer], device: torch.device) -> None:
        super().__init__()
        self._stages = list(stages)
        self.stages = nn.ModuleList(stages).to(device)
        self.device = device
        self.output_spaces = stages[-1].output_spaces
        self.stack_size = max((s.stack_size for s in stages if isinstance(s, FrameStacker)), default=1)

    def transform_observation(self, frames: Tensors) -> Tensors:
        """Turn raw frames, [batch × stack_size, ...], into a network's input, [batch, ...].

        No transformer sees an action mask: the newest one is passed on as bools.
        """
        mask = frames.get(MASK_KEY)
        for stage in self._stages:
            frames = stage.transform_observation(frames)
        if mask is None:
            return frames
        return frames | {MASK_KEY: mask[self.stack_size - 1 :: self.stack_size].bool()}

    def transform_reward(self, reward: Tensor) -> Tensor:
        for stage in self._stages:
            reward = stage.transform_reward(reward)
        return reward

    def restore_value(self, value: Tensor) -> Tensor:
        for stage in reversed(self._stages):
            value = stage.restore_value(value)
        return value

    def training_state(self) -> list[Tensors]:
        return [stage.training_state() for stage in self._stages]

    def load_training_state(self, states: list[Tensors]) -> None:
        for stage, state in zip(self._stages, states, strict=True):
            stage.load_training_state(state)

    def observe_rewards(self, rollout: Rollout) -> None:
        reward, ended = rollout.reward.to(self.device), rollout.ended.to(self.device)
        presence = [each.to(self.device) for each in rollout.presence_columns().values()]
        for stage in self._stages:
            stage.observe_rewards(reward, ended, *presence)
            reward = stage.transform_reward(reward)

    def observe_observations(self, rollout: Rollout) -> None:
        if all(type(s).observe_observations is DataTransformer.observe_observations for s in self._stages):
            return
        steps = rollout.of_agents(rollout.frame_index)
        parts = steps.split(_ROWS_AT_ONCE)
        if rollout.is_present is not None:  # each rank has its own number of steps, but needs as many parts
            counts = ranks.gather(len(steps))
            parts = steps.tensor_split(min(*counts, math.ceil(max(counts) / _ROWS_AT_ONCE)))
        for index in parts:
            frames = move(rollout.frames.read(index), self.device)
            for stage in self._stages:
                stage.observe_observations(frames)
                frames = stage.transform_observation(frames)


@gin.configurable(allowlist=["device", "join_image_stacks"])
def create_data_transformer(
    ctors: TransformerCtor | Sequence[TransformerCtor] | None,
    spaces: Spaces,
    default_device: torch.device,
    device: Operational[str | None] = None,
    join_image_stacks: Operational[bool] = True,
) -> TransformerChain:
    """Build the chain of a `SpaceEncoding` and then the transformers that `ctors` construct.

    Args:
        device: where they keep their state and work on stored data (default: the training device).
        join_image_stacks: make one image of an entry that stacks several. Otherwise it goes to the MLP.
    """
    stages: list[DataTransformer] = [SpaceEncoding(spaces, join_image_stacks)]
    for ctor in [ctors] if callable(ctors) else ctors or ():
        stages.append(ctor(stages[-1].output_spaces))
    if sum(isinstance(stage, FrameStacker) for stage in stages) > 1:
        raise UserError(
            "use one FrameStacker, and raise its stack_size.", "TrainerConfig.data_transformer_ctor"
        )
    return TransformerChain(stages, default_device if device is None else _available(device))


def newest_frames(frames: Tensors, stack_size: int, count: int) -> Tensors:
    """Return the last `count` frames of each stack: [batch × count, ...] from [batch × stack_size, ...]."""
    if count == stack_size:
        return frames
    return {
        key: each.unflatten(0, (-1, stack_size))[:, -count:].flatten(0, 1) for key, each in frames.items()
    }


def move(tensors: Tensors, device: torch.device) -> Tensors:
    """Return the tensors on `device`. A copy to an accelerator does not wait for its earlier work."""
    return {key: tensor.to(device, non_blocking=device.type != "cpu") for key, tensor in tensors.items()}


def _available(name: str) -> torch.device:
    present = ["cpu", *(f"cuda:{index}" for index in range(num_gpus()))]
    if name not in present and f"{name}:0" not in present:
        raise UserError(
            f"this machine has no device '{name}'. Set create_data_transformer.device to one of {present}.",
            "create_data_transformer.device",
        )
    return torch.device(name)
