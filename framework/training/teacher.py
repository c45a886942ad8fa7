"""Teachers, which say what they would do in each observation that the student meets."""

from typing import Protocol

import torch

from framework.collect.signals import ADVISED_ACTION
from framework.core.spaces import Spaces, describe_misfit
from framework.data.chain import newest_frames
from framework.data.store import Tensors
from framework.training.algorithm import Algorithm, policy_value_network
from framework.training.policy import Policy


class Teacher(Protocol):
    stack_size: int  # the latest frames that it looks at

    def advise(self, frames: Tensors, stack_size: int) -> Tensors:
        """Return its advice, each [batch, ...] on the training device, from raw frames, [batch × stack, ...].

        It has 'teacher_action', the greedy action, and may have 'teacher_value', in unscaled rewards, and
        'teacher_policy', the parameters of its distribution as the student's head reads them.
        """


class PolicyTeacher:
    """A trained policy, which reads its own entries of the observation through its own transformers."""

    def __init__(self, policy: Policy, student: Algorithm, spaces: Spaces) -> None:
        """`spaces` are the environment's. If they lack what the policy's critic reads, it gives no value."""
        self._algorithm, self.stack_size = policy.algorithm, policy.algorithm.transformer.stack_size
        lacks_entries = describe_misfit(policy.spaces, spaces, "it", "this run")
        self._has_value = policy.algorithm.has_values and not lacks_entries
        blanks = policy.critic_blanks if lacks_entries else {}
        self._blanks = {key: torch.from_numpy(each).to(student.device) for key, each in blanks.items()}
        self._network, students = policy_value_network(policy.algorithm), policy_value_network(student)
        self._has_distribution = (
            self._network and students and self._network.head.family == students.head.family
        )

    def advise(self, frames: Tensors, stack_size: int) -> Tensors:
        algorithm, frames = self._algorithm, newest_frames(frames, stack_size, self.stack_size)
        num_rows = len(next(iter(frames.values())))
        blanks = {key: each.expand(num_rows, *each.shape) for key, each in self._blanks.items()}
        observation = algorithm.live_input(frames | blanks)
        if self._network:
            parameters, value, _ = self._network(observation)
            advice = {"teacher_action": self._network.head.greedy_action(parameters)}
            advice |= {"teacher_policy": parameters} if self._has_distribution else {}
        else:
            advice = {"teacher_action": algorithm.greedy_action(observation)}
            value = algorithm.value(observation)
        return advice | (
            {"teacher_value": algorithm.transformer.restore_value(value)} if self._has_value else {}
        )


class DriverTeacher:
    """One of a suite's own drivers, whose advice the environment has added to each frame."""

    stack_size = 1

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def advise(self, frames: Tensors, stack_size: int) -> Tensors:
        return {"teacher_action": newest_frames(frames, stack_size, 1)[ADVISED_ACTION].to(self._device)}
