import gin
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.rollout_buffer import RolloutBuffer
from framework.data.store import ObservationStore
from tests.support import CPU, through_a_file


def numbered_rollout(first, length, envs):
    """Each step's frames and reward hold its own number."""
    numbers, frames = np.arange(first, first + length * envs), ObservationStore()
    pictures = np.broadcast_to(numbers.astype(np.uint8)[:, None, None, None], (len(numbers), 5, 84, 84))
    index = torch.from_numpy(frames.append({"picture": pictures, "number": numbers})).view(length, envs, 1)
    reward = torch.from_numpy(numbers).view(length, envs)
    return Rollout(frames, index, index, reward, reward, reward < 0, reward < 0, {}, np.zeros(envs, bool))


@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from(["append", "extend", "reload", "discard"])),
        min_size=1,
        max_size=12,
    )
)
def test_a_store_returns_what_it_was_given(operations):
    random, store, given_frames = np.random.default_rng(0), ObservationStore(), []
    first = 0
    for count, operation in operations:
        frames = {
            "large": random.integers(0, 3, (count, 3, 32, 32), np.uint8),
            "channels_last": random.integers(0, 3, (count, 32, 24, 3), np.uint8),
            "large_float": random.random((count, 600)),
            "small": random.random((count, 2), np.float32),
            "scalar": random.integers(9, size=count),
        }
        given_frames.append({key: array.copy() for key, array in frames.items()})
        target = ObservationStore() if operation == "extend" else store
        target.append(frames)
        for array in frames.values():
            array.fill(0)
        if operation == "extend":
            store.extend(target, np.arange(count))
        if operation == "discard":
            first = sum(len(each["scalar"]) for each in given_frames) - 1
            store.discard_before(first)
        if operation == "reload":
            state, store = through_a_file(store.state_dict()), ObservationStore()
            store.load_state_dict(state)

    with pytest.raises(IndexError):
        store.read(np.array([first - 1]))
    index = first + random.integers(len(store), size=20)
    for key, tensor in store.read(index).items():
        expected = np.concatenate([frames[key] for frames in given_frames])[index]
        np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 3))
def test_a_buffer_keeps_rows_with_their_frames_in_sequences(rollouts, length, envs):
    buffer, expected = RolloutBuffer(CPU), []
    for number in range(rollouts):
        rollout = numbered_rollout(number * length * envs, length, envs)
        buffer.add(rollout, reward=rollout.reward)
        expected += rollout.reward.T.flatten().tolist()
        state, buffer = through_a_file(buffer.state_dict()), RolloutBuffer(CPU)
        buffer.load_state_dict(state)
    batch = buffer.gather_all()
    frames = batch.read_frames()
    assert (
        batch["reward"].tolist()
        == frames["number"].tolist()
        == frames["picture"][:, 4, 83, 83].tolist()
        == expected
    )


def test_pictures_are_kept_compressed():
    buffer = RolloutBuffer(CPU)
    buffer.add(numbered_rollout(0, 10, 10))
    assert buffer.nbytes < 100 * 5 * 84 * 84 / 100


def test_gather_all_moves_to_the_device_only_when_asked(accelerator):
    buffer, rollout = RolloutBuffer(accelerator), numbered_rollout(0, 3, 2)
    buffer.add(rollout, reward=rollout.reward)
    for convert, device in [(False, CPU), (True, accelerator)]:
        gin.bind_parameter("ReplayBuffer.gather_all.convert_to_default_device", convert)
        minibatch = next(iter(buffer.gather_all().minibatches(1, 3, 1)))
        assert {each.device for each in (minibatch["reward"], *minibatch.read_frames().values())} == {device}


@given(st.integers(1, 9), st.integers(1, 4), st.none() | st.integers(1, 12), st.integers(1, 3))
def test_each_epoch_deals_out_every_sequence_once(sequences, length, size, epochs):
    rows = torch.arange(sequences * length)
    minibatches = Batch(ObservationStore(), rows[:, None], {"row": rows}).minibatches(size, length, epochs)
    dealt = [minibatch["row"] for minibatch in minibatches]
    assert len(dealt) == len(minibatches)
    assert len(dealt[0]) == min(size or sequences, sequences) * length
    for epoch in torch.cat(dealt).view(epochs, sequences, length):
        assert sorted(epoch.tolist()) == rows.view(sequences, length).tolist()
