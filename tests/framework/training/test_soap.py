import torch
from torch import nn

from framework.training.soap import Soap
from tests.support import through_a_file


def descend(optimizer, loss, num_steps):
    for _ in range(num_steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
    return value.item()


def test_it_is_adam_until_the_first_bases_and_always_for_a_vector():
    for shape, interval in (((3, 2, 2), 100), ((5,), 1), ((), 1)):
        ours, theirs = (nn.Parameter(torch.ones(shape)) for _ in range(2))
        target = torch.randn(shape)
        descend(Soap([ours], 0.1, basis_interval=interval), lambda: (ours - target).pow(4).sum(), 9)  # noqa: B023
        descend(torch.optim.Adam([theirs], 0.1, (0.9, 0.99)), lambda: (theirs - target).pow(4).sum(), 9)  # noqa: B023
        torch.testing.assert_close(ours, theirs)


def test_a_step_in_the_eigenbases_is_the_gradient_without_its_singular_values():
    weight = nn.Parameter(torch.zeros(2, 2, dtype=torch.float64))
    rotation = torch.tensor([[0.6, -0.8], [0.8, 0.6]], dtype=torch.float64)
    weight.grad = rotation * torch.tensor([5.0, 0.1])
    optimizer = Soap([weight], lr=1.0, betas=(0.0, 0.0), eps=1e-6, basis_interval=1)
    optimizer.step()
    before = weight.detach().clone()
    optimizer.step()
    torch.testing.assert_close(before - weight, rotation, atol=1e-4, rtol=0)


def test_it_fits_correlated_inputs_sooner_than_adam():
    inputs = torch.randn(64, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    targets = inputs @ torch.randn(8, 4)

    def fitted(kind, **options):
        weight = nn.Parameter(torch.zeros(8, 4))
        optimizer = kind([weight], 0.3, (0.9, 0.99), **options)
        return descend(optimizer, lambda: (inputs @ weight - targets).square().mean(), 300)

    assert fitted(Soap, basis_interval=1) < fitted(torch.optim.Adam) / 3


def test_it_resumes_exactly():
    inputs, results = torch.randn(16, 600), []
    for parts in ([12], [5, 7]):
        torch.manual_seed(1)
        layer, saved = nn.Linear(600, 3), None
        for num_steps in parts:
            optimizer = Soap(layer.parameters(), basis_interval=4)
            if saved:
                optimizer.load_state_dict(saved)
            descend(optimizer, lambda: layer(inputs).square().mean(), num_steps)  # noqa: B023
            saved = through_a_file(optimizer.state_dict())
        results.append(layer.weight)
    assert torch.equal(*results)


def test_a_dead_input_leaves_no_subnormal_numbers():
    layer, inputs = nn.Linear(600, 3, bias=False), torch.randn(4, 600)
    optimizer = Soap(layer.parameters(), betas=(0.5, 0.5), basis_interval=4)
    for num_steps in (2, 130):
        descend(optimizer, lambda: layer(inputs).square().mean(), num_steps)
        inputs[:, 0] = 0
    assert not any(optimizer.state[layer.weight][name][:, 0].any() for name in ("mean", "square"))


def test_new_bases_take_over_the_mean_squares_by_their_overlap_with_the_old():
    weight = nn.Parameter(torch.zeros(2, 2, dtype=torch.float64))
    weight.grad = torch.tensor([[0.6, -0.8], [0.8, 0.6]], dtype=torch.float64) * torch.tensor([5.0, 1.0])
    (optimizer := Soap([weight], betas=(0.0, 0.0), basis_interval=1)).step()
    # The squares were [[9, 0.64], [16, 0.36]]. Both bases now have the weak direction first.
    expected = [
        [0.64 * 0.64 + 0.36 * 0.36, 0.64 * 9 + 0.36 * 16],
        [0.36 * 0.64 + 0.64 * 0.36, 0.36 * 9 + 0.64 * 16],
    ]
    torch.testing.assert_close(optimizer.state[weight]["square"], torch.tensor(expected, dtype=torch.float64))
