"""Teachers, which say what they would do in each observation that the student meets."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from framework.collect.advice import ADVISED_ACTION
from framework.collect.collector import Decision
from framework.core.spaces import Spaces, describe_misfit, leaf_spaces
from framework.data.chain import newest_frames
from framework.data.signals import STATE_KEY, TEACHER_ACTION, TEACHER_FEATURES, TEACHER_POLICY, TEACHER_VALUE
from framework.data.store import Tensors
from framework.data.transformers import RewardClipping
from framework.training.algorithm import Algorithm, has_trained_values, policy_value_network
from framework.training.policy import Policy


class PolicyTeacher:
    """A trained policy, which reads its own entries of the observation through its own transformers."""

    def __init__(self, policy: Policy, student: Algorithm, spaces: Spaces) -> None:
        """`spaces` are the environment's. If they lack what the policy's critic reads, it gives no value."""
        self._policy, self.stack_size = policy, policy.algorithm.transformer.stack_size
        self.state_size = policy.algorithm.needs.state_size
        self._lacks_entries = bool(describe_misfit(policy.spaces, spaces, "it", "this run"))
        self._has_value = has_trained_values(policy.algorithm) and not self._lacks_entries
        self._has_value &= have_like_rewards(policy.algorithm, student)
        self._gives_features = TEACHER_FEATURES in student.needs.signals
        self._network, students = policy_value_network(policy.algorithm), policy_value_network(student)
        self._has_distribution = (
            self._network and students and self._network.head.family == students.head.family
        )

    def advise(self, frames: Tensors, stack_size: int, state: Tensor | None = None) -> Tensors:
        """Return what it can give of the `ADVICE`, each [batch, ...], from raw frames, [batch × stack, ...].

        A recurrent teacher is given its `state`, [batch, state], and returns the next under `STATE_KEY`.
        """
        algorithm, frames = self._policy.algorithm, newest_frames(frames, stack_size, self.stack_size)
        if self._lacks_entries:
            frames = frames | self._policy.critic_blanks(len(next(iter(frames.values()))))
        observation = algorithm.live_input(frames if state is None else frames | {STATE_KEY: state})
        if self._network:
            head = self._network.head
            (parameters, value, _), features = self._network.predict_with_features(observation)
            encoded = features.policy[:, : self._network.num_features]  # without a memory's output
            advice = {TEACHER_ACTION: head.greedy_action(parameters)}
            advice |= {TEACHER_POLICY: head.as_target(parameters)} if self._has_distribution else {}
            advice |= {TEACHER_FEATURES: encoded} if self._gives_features else {}
            advice |= {} if features.next_state is None else {STATE_KEY: features.next_state}
        else:
            advice = {TEACHER_ACTION: algorithm.greedy_action(observation)}
            advice |= {STATE_KEY: algorithm.next_recurrent_state(observation)} if self.state_size else {}
            value = algorithm.value(observation)
        return advice | (
            {TEACHER_VALUE: algorithm.transformer.restore_value(value)} if self._has_value else {}
        )


class DriverTeacher:
    """One of a suite's own drivers, whose advice the environment has added to each frame."""

    stack_size, state_size = 1, 0

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def advise(self, frames: Tensors, stack_size: int, state: Tensor | None = None) -> Tensors:
        return {TEACHER_ACTION: newest_frames(frames, stack_size, 1)[ADVISED_ACTION].to(self._device)}


Teacher = PolicyTeacher | DriverTeacher


class Lesson:
    """A student that explores under a teacher's eye. To the collector the two are one policy.

    Their frame stacks overlap, and their recurrent states lie side by side, the student's first.
    """

    def __init__(self, student: Algorithm, teacher: Teacher) -> None:
        self._student, self._teacher = student, teacher
        self._own_keys = leaf_spaces(student.spaces.observation)
        self.stack_size = max(student.transformer.stack_size, teacher.stack_size)
        self.state_size = student.needs.state_size + teacher.state_size

    def explore(self, frames: Tensors) -> Decision:
        student, size = self._student, self._student.needs.state_size
        state = frames.pop(STATE_KEY, torch.empty(0, 0))
        advice = self._teacher.advise(
            frames, self.stack_size, state[:, size:] if self._teacher.state_size else None
        )
        teacher_state = advice.pop(STATE_KEY, None)
        own = {key: frames[key] for key in self._own_keys}
        own = newest_frames(own, self.stack_size, student.transformer.stack_size)
        decision = student.explore(
            student.live_input(own | ({STATE_KEY: state[:, :size]} if size else {})) | advice
        )
        states = [each for each in (decision.next_state, teacher_state) if each is not None]
        return replace(decision, next_state=torch.cat(states, 1) if states else None, signals=advice)


def have_like_rewards(one: Algorithm, other: Algorithm) -> bool:
    """Return whether two algorithms learn from the same rewards but for a scale, which alone can be undone.

    What a shift adds to a value depends on how long the episode will last.
    """
    chains = one.transformer, other.transformer
    offsets = [each.restore_value(each.transform_reward(torch.zeros(1))).item() for each in chains]
    clips = [any(isinstance(stage, RewardClipping) for stage in each.stages) for each in chains]
    return math.isclose(*offsets, rel_tol=1e-4) and clips[0] == clips[1]
