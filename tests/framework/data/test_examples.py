"""The buffer of labelled steps, and decoding ahead."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framework.data.example_buffer import ExampleBuffer
from framework.data.minibatch import Batch
from framework.data.read_ahead import read_ahead
from framework.data.store import ObservationStore
from tests.support import CPU, collect, load, through_a_file


def pictures(numbers):
    return {"picture": np.asarray(numbers, np.uint8)[:, None, None] * np.ones((1, 48, 48), np.uint8)}


class Steps:
    """Stands for a rollout of one environment whose step n sees the pictures n and n + 1."""

    def __init__(self, first, count):
        self.frames, self.numbers = ObservationStore(), torch.arange(first, first + count)[:, None]
        self.frames.append(pictures(range(first, first + count + 1)))
        self.frame_index = torch.arange(count)[:, None, None] + torch.arange(2)


@given(st.integers(1, 12), st.lists(st.integers(1, 15), min_size=1, max_size=8))
def test_the_buffer_holds_just_the_latest_steps_with_their_own_frames(capacity, counts):
    buffer, total = ExampleBuffer(capacity), 0
    for count in counts:
        buffer.add(steps := Steps(total, count), number=steps.numbers)
        saved, buffer, total = buffer.state_dict(), ExampleBuffer(capacity), total + count
        buffer.load_state_dict(through_a_file(saved))
    batch = buffer.sample(200)
    assert set(batch["number"].tolist()) == set(range(max(0, total - capacity), total))
    assert batch.read_frames()["picture"][:, 0, 0].view(-1, 2).tolist() == [
        [n, n + 1] for n in batch["number"].tolist()
    ]
    assert len(batch.frames) <= 2 * capacity


def test_an_accelerators_batches_are_decoded_one_ahead_and_once(accelerator, monkeypatch):
    store, reads, read = ObservationStore(), [], ObservationStore.read
    store.append(pictures(range(9)))
    monkeypatch.setattr(
        ObservationStore, "read", lambda self, index: reads.append(int(index[0])) or read(self, index)
    )
    batches = [Batch(store, each[:, None], {}) for each in torch.arange(9).split([2, 2, 2, 3])]
    assert list(read_ahead(batches, 2, CPU)) == batches and reads == []

    first, second = next(fed := read_ahead(batches, 2, accelerator)), next(fed)
    assert second.read_frames()["picture"][:, 0, 0].tolist() == [2, 3] and reads[:2] == [0, 2]
    assert first.read_frames()["picture"].is_pinned() == (accelerator.type == "cuda")
    third, too_large = fed
    assert third.read_frames() and reads == [0, 2, 4] and too_large.frames is store
    assert [part.read_frames()["picture"][0, 0, 0] for part in third.split(1)] == [4, 5]


def test_steps_are_drawn_in_proportion_to_their_priority():
    rollout, buffer = collect(load("ppo_cartpole"), 1), ExampleBuffer(3)
    priority = torch.zeros_like(rollout.reward)
    priority[0, -2:] = torch.tensor([1.0, 3.0])
    buffer.add(rollout, priority=priority)
    drawn = buffer.sample(4000)["priority"]
    assert drawn.min() == 1 and (drawn == 3).float().mean().item() == pytest.approx(0.75, abs=0.03)
