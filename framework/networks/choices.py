"""Draws discrete actions with torch's own `Categorical` and `multinomial`."""

import torch
from torch import Tensor
from torch.distributions import Categorical, Independent


class Choices(Independent):
    """torch's `Categorical` for each variable, from finite log-probabilities [batch, variable, choice]."""

    def __init__(self, log_probabilities: Tensor) -> None:
        categorical = Categorical(logits=log_probabilities, validate_args=False)
        # They are normalised already. Doing that again would cost a backward pass, and change their rounding.
        categorical.logits, categorical.probs = log_probabilities, log_probabilities.exp()
        super().__init__(categorical, 1, validate_args=False)


def draw_index(probabilities: Tensor) -> Tensor:
    """Draw an index along the last axis. Rows of NaN give any, and are left for the learner to report."""
    rows = probabilities.nan_to_num(1.0).reshape(-1, probabilities.shape[-1])
    return torch.multinomial(rows, 1).view(probabilities.shape[:-1])
