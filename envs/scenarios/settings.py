"""The settings of the task, and those that shape its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import gin
from gymnasium import Space

from envs.sim.actions import Actions
from envs.sim.observations import Observer
from framework.core.annotations import NonNegative, PositiveInt, Range, ShapesTraining

STARTING_STEPS = 600  # in which a scored world on a map replaces the agents that end


@dataclass(frozen=True)
class Settings:
    observers: Sequence[Observer]
    space: Space
    actions: Actions
    action_repeat: int
    num_agents: int
    num_recorded_agents: int
    num_seats: int
    others_react: bool


@gin.configurable
@dataclass(frozen=True)
class ScenarioTraining:
    """What shapes training, and never a score. docs/scenarios.md explains each."""

    line_margin_m: ShapesTraining[Annotated[float, Range(0, 1)]] = 0.0
    car_margin_m: ShapesTraining[Annotated[float, Range(0, 1)]] = 0.0
    failure_penalty: ShapesTraining[NonNegative] = 0.0
    arrival_bonus: ShapesTraining[NonNegative] = 0.0
    step_penalty: ShapesTraining[NonNegative] = 0.0
    speeding_penalty: ShapesTraining[NonNegative] = 0.0
    offset_penalty: ShapesTraining[NonNegative] = 0.0
    red_light_ends: ShapesTraining[bool] = False
    horizon: ShapesTraining[PositiveInt] = (
        2_000  # on a map, where two red lights can take most of these steps
    )
    num_idm_cars: ShapesTraining[Annotated[int, Range(0, 1000)]] = 0
    crowd_radius_m: ShapesTraining[Annotated[float, Range(30)] | None] = None
    scenes_in_memory: PositiveInt = 256


AS_SCORED = ScenarioTraining()
