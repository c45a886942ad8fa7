"""`MetaDriveTwin`: where training in the twin differs from the task that is scored."""

from dataclasses import dataclass, fields
from typing import Annotated, Self

import gin

from envs.sim.restarts import RestartShare
from framework.core.annotations import NonNegative, Positive, Range, ShapesTraining

Margin = Annotated[float, Range(0, 0.7)]  # a car has 0.78 m to either line of its lane
Factor = Annotated[float, Range(0, 4)]
Speed = Annotated[float, Range(5, 80)]


@dataclass(frozen=True)
class TwinSettings:
    """Settings for training alone, whose defaults leave the task as it is."""

    @classmethod
    def as_scored(cls) -> Self:
        """Return the defaults, whatever a conf binds."""
        return cls(**{each.name: each.default for each in fields(cls)})


@gin.configurable
@dataclass(frozen=True)
class MetaDriveTwin(TwinSettings):
    """Settings for training alone.

    A policy trained in the twin passes cars and lines with centimetres to spare, which is too close in
    MetaDrive. Margins prevent that.

    Args:
        line_margin_m: coming so near to a solid line counts as leaving the road.
        car_margin_m: coming so near to a car counts as a crash.
        traffic_factors: each episode multiplies its traffic density by a number between these two.
        success_reward, crash_penalty, out_of_road_penalty: in place of those of `suite_metadrive.load`.
        crashes_end_episodes: also in a task that drives on after a crash.
        driver_speeds_km_h: each of the traffic's drivers draws the speed that it wants from this range.
        driver_gap_factors: and a factor on the time that it keeps to the car ahead.
        driver_eagerness: and a factor on how soon, and for how small a gain, it changes lane. With 0 it does
            so only where its lane ends.
        restart_share: of the environments, whose episodes start shortly before a failure of the others.
        stall_s: an episode times out when its car has stood for so long, as the rest would teach little.
    """

    line_margin_m: ShapesTraining[Margin] = 0.0
    car_margin_m: ShapesTraining[Margin] = 0.0
    traffic_factors: ShapesTraining[tuple[Factor, Factor]] = (1.0, 1.0)
    success_reward: ShapesTraining[NonNegative | None] = None
    crash_penalty: ShapesTraining[NonNegative | None] = None
    out_of_road_penalty: ShapesTraining[NonNegative | None] = None
    crashes_end_episodes: ShapesTraining[bool] = False
    driver_speeds_km_h: ShapesTraining[tuple[Speed, Speed]] = (30.0, 30.0)
    driver_gap_factors: ShapesTraining[tuple[Factor, Factor]] = (1.0, 1.0)
    driver_eagerness: ShapesTraining[tuple[Factor, Factor]] = (1.0, 1.0)
    restart_share: RestartShare = 0.0
    stall_s: ShapesTraining[Positive | None] = None
