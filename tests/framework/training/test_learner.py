import math
import random
import threading
import time

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from pytest import approx
from torch import nn

from framework.core.random_streams import seed_random_streams
from framework.core.schedules import CosineSchedule, LinearSchedule, SignedSchedule
from framework.core.threads import torch_threads
from framework.data.minibatch import Batch
from framework.data.store import ObservationStore
from framework.networks.encoders import ImpalaEncoder, MlpEncoder
from framework.networks.policy_value import DisjointPolicyValueNetwork
from framework.training.learner import Learner
from framework.training.micro_batches import activation_bytes_per_row, choose_micro_batch_size
from framework.training.optimizers import SGD, Adam, AdamTF
from tests.support import CPU, through_a_file


def test_adam_tf_follows_its_formula_also_across_a_reload():
    weight = nn.Parameter(torch.zeros((), dtype=torch.float64))
    state, expected, m, v = AdamTF([weight], lr=0.1).state_dict(), 0, 0, 0
    for t, gradient in enumerate([1e-6, -3e-6, 2e-7, 1.0], start=1):  # small enough for ε to matter
        optimizer = AdamTF([weight])
        optimizer.load_state_dict(state)
        weight.grad = torch.tensor(gradient, dtype=torch.float64)
        optimizer.step()
        state = optimizer.state_dict()

        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        expected -= 0.1 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (math.sqrt(v) + 1e-7)
        assert weight.item() == approx(expected, rel=1e-9)


def test_schedules_hold_their_last_value():
    steps = [0, 25, 50, 100, 500]
    assert list(map(LinearSchedule(100, end=0.2), steps)) == approx([1, 0.8, 0.6, 0.2, 0.2])
    assert list(map(CosineSchedule(100), steps)) == approx([1, 0.853553, 0.5, 0, 0], abs=1e-6)
    assert list(map(SignedSchedule(100, end=-1.0), steps)) == [1, 0.5, 0, -1, -1]
    warm = CosineSchedule(100, warmup_env_steps=50)
    assert list(map(warm, steps)) == approx([0, 0.853553 / 2, 0.5, 0, 0], abs=1e-6)


@pytest.mark.parametrize(("max_grad_norm", "expected"), [(None, [-1.5, -2]), (1.0, [-0.3, -0.4])])
def test_a_step_applies_the_mean_gradient_clipped_and_scheduled(max_grad_norm, expected):
    layer = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(layer.weight)
    learner = Learner(layer, lambda weights: SGD(weights, lr=1), 2, LinearSchedule(100), max_grad_norm)
    batch = Batch(ObservationStore(), torch.zeros(3, 1), {"x": torch.tensor([[1.0, 0], [2, 0], [6, 12]])})
    assert learner.follow_schedule(50) == 0.5
    assert learner.step(batch, lambda part: {"total": layer(part["x"]).mean()})["grad_norm"].item() == approx(
        5
    )
    assert layer.weight.flatten().tolist() == approx(expected)


def test_pictures_get_small_micro_batches_and_vectors_large_ones():
    def choose(box, encoder):
        spaces = {"observation": box}
        network = DisjointPolicyValueNetwork(spaces, Discrete(2), encoder, True, True)
        return choose_micro_batch_size(activation_bytes_per_row(network, spaces), CPU)

    assert choose(Box(0, 255, (6, 84, 84), np.uint8), ImpalaEncoder) == 16
    assert choose(Box(0, 1, (4,)), MlpEncoder) > 10_000


def test_the_fused_adam_takes_torchs_steps_also_where_a_gradient_is_missing():
    weights = [[torch.ones(3, requires_grad=True), torch.ones(2, requires_grad=True)] for _ in range(2)]
    optimizers = (
        Adam(weights[0], 0.1, weight_decay=0.2, fused=True),
        torch.optim.AdamW(weights[1], 0.1, weight_decay=0.2),
    )
    for step in range(6):
        gradients = torch.randn(3), torch.randn(2) if step % 3 == 2 else None
        for optimizer, own in zip(optimizers, weights, strict=True):
            own[0].grad, own[1].grad = gradients
            optimizer.step()
    torch.testing.assert_close(*weights)


def weights_after_steps(num_threads, noise):
    seed_random_streams(0)
    network = nn.ModuleDict({"used": nn.Linear(3, 1), "unused": nn.Linear(1, 1)})
    learner, threads = Learner(network, lambda weights: Adam(weights, lr=0.1, weight_decay=0.1), 4), []
    batch = Batch(ObservationStore(), torch.zeros(18, 1), {"x": torch.randn(18, 3)})

    def loss(part):
        threads.append(threading.current_thread())
        time.sleep(0.01 * (len(threads) % 3))  # so that they end out of order
        return {"total": (network["used"](part["x"]) - noise(len(part), 1)).square().mean()}

    with torch_threads(num_threads):
        totals = [learner.step(batch, loss)["total"].item() for _ in range(2)]
        assert torch.get_num_threads() == num_threads
    return [totals, *(each.tolist() for each in network.parameters())], len(set(threads[-5:]))


@pytest.mark.parametrize(
    ("noise", "threads_used"),
    [(torch.ones, 2), (torch.randn, 1), (lambda *_: np.random.random(), 1), (lambda *_: random.random(), 1)],
)
def test_micro_batches_side_by_side_give_the_result_of_those_in_turn(noise, threads_used):
    assert weights_after_steps(2, noise) == (weights_after_steps(1, noise)[0], threads_used)


def test_fused_adam_goes_on_alike_in_another_memory_layout():
    gradients, results, saved = torch.randn(2, 4, 3, 2, 2), [], None
    for layout in (torch.contiguous_format, torch.channels_last):
        layer = nn.Conv2d(3, 4, 2, bias=False).to(memory_format=layout)
        optimizer = Learner(layer, lambda weights: Adam(weights, fused=True), 1).optimizer
        if saved is None:
            layer.weight.grad = gradients[0]
            optimizer.step()
            saved = through_a_file(optimizer.state_dict())
        optimizer.load_state_dict(through_a_file(saved))
        layer.weight.data.zero_()
        layer.weight.grad = gradients[1].contiguous(memory_format=layout)
        optimizer.step()
        results.append(layer.weight)
    torch.testing.assert_close(*results)
