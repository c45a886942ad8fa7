import torch
from hypothesis import given
from hypothesis import strategies as st

from algorithms.returns import generalized_advantages


def advantages(terminated=(0, 0, 0), truncated=(0, 0, 0), td_lambda=0.5):
    reward, value, next_value = torch.tensor([[1.0, 2, 3], [10, 20, 30], [20, 100, 40]])[..., None]
    flags = torch.tensor([terminated, truncated]).bool()[..., None]
    return generalized_advantages(reward, value, next_value, *flags, 0.5, td_lambda).flatten().tolist()


def test_errors_decay_by_gamma_lambda():
    assert advantages(td_lambda=0) == [1, 32, -7]
    assert advantages() == [1 + 30.25 / 4, 32 - 7 / 4, -7]


def test_truncation_bootstraps_and_cuts_the_trace():
    assert advantages(truncated=(0, 1, 0)) == [1 + 32 / 4, 32, -7]


def test_termination_does_not_bootstrap_even_at_the_time_limit():
    assert advantages(terminated=(0, 1, 0)) == [1 - 18 / 4, -18, -7]
    assert advantages(terminated=(0, 1, 0), truncated=(0, 1, 0)) == [1 - 18 / 4, -18, -7]


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1))
def test_equals_the_sum_that_defines_it(seed, length, gamma, td_lambda):
    torch.manual_seed(seed)
    reward, value, next_value = torch.randn(3, length, 3)
    terminated, truncated = torch.rand(2, length, 3) < 0.2
    expected = torch.zeros(length, 3)
    for env in range(3):
        for start in range(length):
            for step in range(start, length):
                bootstrap = 0 if terminated[step, env] else gamma * next_value[step, env]
                error = reward[step, env] + bootstrap - value[step, env]
                expected[start, env] += (gamma * td_lambda) ** (step - start) * error
                if terminated[step, env] or truncated[step, env]:
                    break
    actual = generalized_advantages(reward, value, next_value, terminated, truncated, gamma, td_lambda)
    torch.testing.assert_close(actual, expected)
