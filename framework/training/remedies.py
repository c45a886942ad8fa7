"""The advice that an algorithm gives to health checks and error messages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remedies:
    """What to try, in terms of an algorithm's own settings."""

    explore_more: str = "make the algorithm explore more"
    learn_slower: str = "lower the optimiser's learning rate"
    steady_values: str = "lower the optimiser's learning rate"
    steady_aux_phase: str = "lower the auxiliary phase's learning rate"
    stay_in_bounds: str = "add @ObservationNormalizer to TrainerConfig.data_transformer_ctor"
