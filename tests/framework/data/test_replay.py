"""The replay, filled through the real collector, against a plain list of what the environments did."""

from collections import Counter, deque

import gin
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from framework.collect.collector import Collector, Decision
from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.core.errors import UserError
from framework.core.schedules import LinearSchedule
from framework.core.spaces import flatten
from framework.data.replay import Replay
from framework.data.sum_tree import SumTree
from tests.support import through_a_file

SIDE = 48


class Noise(gymnasium.Env):
    """No two of its observations or rewards are alike, and its pictures do not compress."""

    action_space = Discrete(3)

    def __init__(self, kind, end_chance):
        self.kind, self.end_chance = kind, end_chance
        picture = Box(0, 255, (SIDE, SIDE, 4) if kind == "stacked_last" else (4, SIDE, SIDE), np.uint8)
        vector = Box(0, 1, (2,), np.float64)
        self.observation_space = {"vector": vector, "dict": Dict(picture=picture, vector=vector)}.get(
            kind, picture
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pictures = deque([np.zeros((SIDE, SIDE), np.uint8)] * 4, maxlen=4)
        return self.observe(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < self.end_chance
        return self.observe(), self.np_random.random(dtype=np.float32), terminated, truncated, {}

    def observe(self):
        self.pictures.append(self.np_random.integers(256, size=(SIDE, SIDE), dtype=np.uint8))
        picture, vector = (
            np.stack(self.pictures, -1 if self.kind == "stacked_last" else 0),
            self.np_random.random(2),
        )
        return {"vector": vector, "dict": {"picture": picture, "vector": vector}}.get(self.kind, picture)


class Witnessed(gymnasium.Wrapper):
    """Keeps each transition whole in a list, with its own copies of the frame stacks."""

    def __init__(self, env, stack_size):
        super().__init__(env)
        self.stack_size, self.transitions = stack_size, []

    def reset(self, **kwargs):
        if self.transitions:
            self.transitions[-1]["is_last"] = True
        observation, info = self.env.reset(**kwargs)
        self.stack = [flatten(self.observation_space, observation)] * self.stack_size
        return observation, info

    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(action)
        before, self.stack = self.stack, [*self.stack[1:], flatten(self.observation_space, observation)]
        outcome = {"action": action, "reward": reward, "terminated": terminated, "is_last": False}
        self.transitions.append({"before": as_bytes(before), "after": as_bytes(self.stack), **outcome})
        return observation, reward, terminated, *rest


def as_bytes(stack):
    return b"".join(frame[key].tobytes() for frame in stack for key in frame)


def rows_as_bytes(batch):
    frames, stack_size = batch.read_frames(), batch.frame_index.shape[1]
    rows = [
        {key: each[row].numpy() for key, each in frames.items()} for row in range(len(batch) * stack_size)
    ]
    return [as_bytes(rows[start : start + stack_size]) for start in range(0, len(rows), stack_size)]


class Source:
    def __init__(self, make_env, num_envs, stack_size=1):
        self.envs = [Witnessed(make_env(), stack_size) for _ in range(num_envs)]
        buffers = StepBuffers.allocate(self.envs[0].observation_space, num_envs)
        self.batch = LocalBatch(iter(self.envs).__next__, range(num_envs), buffers)
        self.stack_size = stack_size
        self.collector = Collector(self.batch, stack_size, 0, [0] * num_envs)

    def restart(self):
        self.collector = Collector(self.batch, self.stack_size, 0, self.collector.episodes_started)

    def rollout(self, length):
        return self.collector.collect(lambda _: Decision(torch.randint(3, (len(self.envs),))), length)[0]

    def check(self, sample, n_steps, steps_held):
        """Each sampled row is a run of transitions that occurred lately, and is as long as it can be."""
        occurred = set()
        for env in self.envs:
            held = env.transitions[-steps_held:]
            for start, first in enumerate(held):
                run = [first]
                while len(run) < n_steps and not run[-1]["is_last"] and start + len(run) < len(held):
                    run.append(held[start + len(run)])
                rewards = tuple(float(each["reward"]) for each in run)
                occurred.add(
                    (first["before"], first["action"], rewards, run[-1]["after"], run[-1]["terminated"])
                )
        rewards = [tuple(sample.reward[:count, row].tolist()) for row, count in enumerate(sample.num_steps)]
        columns = (
            sample.first["action"].tolist(),
            rewards,
            rows_as_bytes(sample.last),
            sample.terminated.tolist(),
        )
        sampled = set(zip(rows_as_bytes(sample.first), *columns, strict=True))
        assert not len(sampled - occurred)
        return len(sampled) / len(occurred)


@settings(max_examples=200)
@given(
    kind=st.sampled_from(["vector", "stacked", "stacked_last", "dict"]),
    end_chance=st.sampled_from([0, 0.15, 1]),
    num_envs=st.integers(1, 3),
    stack_size=st.integers(1, 3),
    n_steps=st.integers(1, 6),
    capacity=st.integers(12, 30),
    prioritized=st.booleans(),
    iterations=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from(["on", "on", "reload", "resume"])),
        min_size=1,
        max_size=12,
    ),
)
def test_every_sampled_run_occurred(
    kind, end_chance, num_envs, stack_size, n_steps, capacity, prioritized, iterations
):
    torch.manual_seed(0)
    source = Source(lambda: Noise(kind, end_chance), num_envs, stack_size)
    replay = Replay(num_envs, capacity, prioritized)
    for length, then in iterations:
        replay.add(source.rollout(length))
        sample = replay.sample(16, n_steps, 0)
        source.check(sample, n_steps, capacity // num_envs)
        replay.update_priorities(sample.slots, 1 + torch.rand(16))
        if then != "on":
            state, replay = through_a_file(replay.state_dict()), Replay(num_envs, capacity, prioritized)
            replay.load_state_dict(state)
        if then == "resume":
            source.restart()
    assert source.check(replay.sample(400, n_steps, 0), n_steps, capacity // num_envs) == 1


@pytest.mark.parametrize(
    ("capacity", "num_envs", "stack_size", "n_steps"), [(1000, 1, 1, 1), (300, 1, 1, 1), (600, 2, 4, 3)]
)
def test_mountain_car_never_pairs_a_truncation_with_a_reset(capacity, num_envs, stack_size, n_steps):
    source = Source(lambda: gymnasium.make("MountainCar-v0"), num_envs, stack_size)
    replay = Replay(num_envs, capacity)
    for _ in range(20):
        replay.add(source.rollout(50 // num_envs))
    sample = replay.sample(10_000, n_steps, 0)
    assert source.check(sample, n_steps, capacity // num_envs) > 0.99
    assert not sample.terminated.any()


@pytest.mark.parametrize("kind", ["stacked", "stacked_last", "dict"])
@pytest.mark.parametrize(("unroll_length", "stack_size"), [(1, 1), (10, 3)])
def test_each_picture_is_kept_once_however_long_the_run(kind, unroll_length, stack_size):
    source, replay = Source(lambda: Noise(kind, 0.01), 2, stack_size), Replay(2, 200)
    for _ in range(400 // unroll_length):
        replay.add(source.rollout(unroll_length))
    reloaded = Replay(2, 200)
    reloaded.load_state_dict(through_a_file(replay.state_dict()))
    for each in (replay, reloaded):
        assert 1 < each.nbytes / (200 * SIDE * SIDE) < 1.2


@given(st.lists(st.sampled_from([0, 0, 1e-9, 0.1, 1, 3, 1e6]), min_size=1, max_size=40).filter(any))
def test_a_sum_tree_agrees_with_a_running_sum(weights):
    weights, tree = np.array(weights), SumTree(len(weights))
    tree[np.arange(len(weights))] = 1e12  # which must leave no trace
    tree[np.arange(len(weights))] = weights
    fractions = np.random.default_rng(0).random(100)
    expected = np.searchsorted(weights.cumsum(), fractions * weights.sum(), side="right")
    assert tree.find(fractions).tolist() == expected.tolist()
    assert weights[tree.find(np.array([0.0, 1.0]))].all()


def test_priorities_set_the_proportions_and_the_weights():
    source = Source(lambda: Noise("vector", 0), 1)
    gin.bind_parameter("Priorities.exponent", 0.5)
    gin.bind_parameter("Priorities.importance_exponent", LinearSchedule(100, 0.5, 1))
    replay = Replay(1, 8, prioritized=True)
    replay.add(source.rollout(4))
    replay.update_priorities(np.arange(4), torch.tensor([1.0, -4, 9, 16]))
    replay.add(source.rollout(1))  # a new transition gets the top priority
    state, replay = through_a_file(replay.state_dict()), Replay(1, 8, prioritized=True)
    replay.load_state_dict(state)

    priorities = np.array([1, 2, 3, 4, 4])
    counts = Counter(slot for _ in range(2000) for slot in replay.sample(5, 1, 0).slots)
    assert [counts[slot] / 10_000 for slot in range(5)] == pytest.approx(priorities / 14, abs=0.01)
    for env_steps, exponent in [(0, 0.5), (50, 0.75), (1000, 1)]:
        sample = replay.sample(100, 1, env_steps)
        assert sample.first["weight"].tolist() == pytest.approx(
            1 / priorities[sample.slots] ** exponent, 1e-5
        )


def test_without_priorities_all_are_alike():
    replay = Replay(2, 100)
    replay.add(Source(lambda: Noise("vector", 0), 2).rollout(2))
    replay.update_priorities(np.arange(4), torch.tensor([1.0, 100, 0, 0]))
    sample = replay.sample(10_000, 1, 0)
    assert np.bincount(sample.slots) / 10_000 == pytest.approx([0.25] * 4, abs=0.02)
    assert set(sample.first["weight"].tolist()) == {1}


def test_a_rollout_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match="Raise it to 10 or more"):
        Replay(2, 9).add(Source(lambda: Noise("vector", 0), 2).rollout(5))
