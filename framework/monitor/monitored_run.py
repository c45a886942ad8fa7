"""What the monitor needs to know of a run."""

from typing import Protocol

from framework.collect.environment import Environments
from framework.monitor.callbacks import Logging
from framework.monitor.health.checks import HealthChecks
from framework.training.algorithm import Algorithm
from framework.training.config import TrainerConfig
from framework.training.run_state import RunState


class MonitoredRun(Protocol):
    """The parts of `framework.run.experiment.Experiment` that the monitor reads."""

    @property
    def config(self) -> TrainerConfig: ...

    @property
    def environments(self) -> Environments: ...

    @property
    def algorithm(self) -> Algorithm: ...

    @property
    def health_checks(self) -> HealthChecks: ...

    @property
    def logging(self) -> Logging: ...

    def end_iteration(self, state: RunState) -> int: ...

    @property
    def steps_per_iteration(self) -> int: ...

    @property
    def rollout_size(self) -> int: ...
