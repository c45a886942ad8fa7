"""`HealthChecks`: which checks a run makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import gin

from framework.collect.environment import Environments
from framework.core.annotations import Operational
from framework.core.errors import UserError, suggest
from framework.core.spaces import Spaces, leaf_spaces
from framework.data.rollout import Rollout
from framework.monitor.health.cost_checks import LimitNotMet, LimitOutOfReach, MetByStandingStill, NoCost
from framework.monitor.health.data_checks import ConstantObservation, ObservationScale, RewardScale
from framework.monitor.health.driving_check import Creeping
from framework.monitor.health.finding import Finding, Metrics
from framework.monitor.health.memory_check import MemoryGrowth
from framework.monitor.health.policy_checks import (
    ConstantAction,
    EntropyCollapse,
    KlSpike,
    SaturatedAction,
    ValueDivergence,
)
from framework.monitor.health.return_checks import ConstantReturn, ReturnCollapse, Returns
from framework.training.algorithm import Algorithm

Check = Callable[[Metrics], Finding | None]
ExtraCheck = Callable[[Metrics, Rollout], Finding | None]

CODES = (
    "constant_observation", "observation_scale", "reward_scale", "constant_action", "saturated_action",
    "entropy_collapse", "kl_spike", "value_divergence", "constant_return", "return_collapse", "memory_growth",
    "no_cost", "limit_out_of_reach", "limit_not_met", "standing_still", "creeping",
)  # fmt: skip


@gin.configurable
@dataclass(frozen=True)
class HealthChecks:
    """The settings of a run's health checks. docs/troubleshooting.md explains each."""

    enabled: Operational[bool] = True
    ignore: Operational[Sequence[str]] = ()
    constant_entries: Operational[Sequence[str]] = ()
    solved_return: Operational[float | None] = None
    extra_checks: Operational[Sequence[ExtraCheck]] = ()

    def check_names(self, spaces: Spaces) -> None:
        known = {"ignore": CODES, "constant_entries": tuple(leaf_spaces(spaces.observation))}
        if self.extra_checks:  # their codes are not known until they report
            del known["ignore"]
        for setting, valid in known.items():
            for name in getattr(self, setting):
                if name not in valid:
                    raise UserError(
                        f"HealthChecks.{setting} names '{name}', which is unknown. {suggest(name, valid)}",
                        f"HealthChecks.{setting}",
                    )

    def built_in(
        self, algorithm: Algorithm, environments: Environments, start_up_bytes: float
    ) -> list[Check]:
        """Return new instances of the built-in checks, with causes before their symptoms.

        `start_up_bytes` is how much the memory plan expects the trainer to grow, buffers aside.
        """
        spaces, remedies, solved = algorithm.spaces, algorithm.remedies, self.solved_return
        returns = Returns(
            environments.total_size, environments.suite.solved_return if solved is None else solved
        )
        return [
            returns,  # first, as others consult it
            ConstantObservation(spaces, self.constant_entries),
            ObservationScale(algorithm.transformer.output_spaces),
            RewardScale(),
            KlSpike(remedies),
            *([] if algorithm.gamma is None else [ValueDivergence(algorithm.gamma, remedies)]),
            SaturatedAction(returns, remedies),
            *(ConstantAction(spaces.action, returns, remedies, is_greedy) for is_greedy in (False, True)),
            EntropyCollapse(returns, remedies),
            NoCost(),
            LimitOutOfReach(),
            LimitNotMet(),
            MetByStandingStill(returns),
            Creeping(environments.total_size, environments.suite),
            ConstantReturn(returns, remedies),
            ReturnCollapse(returns, remedies),
            MemoryGrowth(is_trainer=True, start_up_gb=start_up_bytes / 1e9),
            MemoryGrowth(is_trainer=False),
        ]
