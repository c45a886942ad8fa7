import pytest
import torch

from framework.networks.choices import Choices


def test_it_is_torchs_categorical_for_each_variable():
    log_probabilities = torch.randn(50, 2, 4).log_softmax(2)
    ours = Choices(log_probabilities)
    theirs = torch.distributions.Independent(torch.distributions.Categorical(logits=log_probabilities), 1)
    sample = ours.sample()
    torch.testing.assert_close(
        (ours.log_prob(sample), ours.entropy(), ours.mode),
        (theirs.log_prob(sample), theirs.entropy(), theirs.mode),
    )


def test_samples_follow_the_probabilities_and_skip_an_illegal_choice():
    choices = Choices(torch.tensor([[[0.2, 0.0, 0.8]]]).log().clamp_min(-1e30))
    shares = choices.sample([100_000]).flatten().bincount() / 100_000
    assert shares.tolist() == pytest.approx([0.2, 0, 0.8], abs=0.005) and shares[1] == 0
