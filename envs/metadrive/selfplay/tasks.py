"""The six tasks as MetaDrive 0.4.3 has them by default, and what a conf chooses."""

from dataclasses import dataclass
from typing import NamedTuple

import gin
from gymnasium.spaces import Box

from envs.metadrive.sensors import Rays, Sensors
from envs.metadrive.twin.settings import Margin, TwinSettings
from envs.sim.actions import Actions
from envs.sim.restarts import RestartShare
from framework.core.annotations import NonNegative, Positive, ShapesTraining

HORIZON = 1000  # the steps that an agent may take, and those for which new ones start
NUM_TOLL_FLAGS = 2  # whether it is at the toll, and whether it has been there for long enough

_LIDAR = Rays.ring(72, 40)
_LINES = Rays.ring(4, 20, 90)


class Task(NamedTuple):
    class_name: str  # in metadrive.envs.marl_envs
    num_agents: int
    sensors: Sensors = Sensors(_LIDAR)
    speed_reward: float = 0.1
    has_toll: bool = False
    is_parking: bool = False  # cars reverse, and may cross white lines


TASKS = {
    "roundabout": Task("MultiAgentRoundaboutEnv", 40),
    "intersection": Task("MultiAgentIntersectionEnv", 30),
    "bottleneck": Task("MultiAgentBottleneckEnv", 20, Sensors(_LIDAR, Rays.ring(4, 50, 90), _LINES)),
    "tollgate": Task(
        "MultiAgentTollgateEnv",
        40,
        Sensors(Rays.ring(72, 20), Rays.ring(72, 20, 90), _LINES, has_route=False),
        speed_reward=0.0,
        has_toll=True,
    ),
    "parking": Task("MultiAgentParkingLotEnv", 10, is_parking=True),
    "roads": Task("MultiAgentMetaDrive", 15),
}


@dataclass(frozen=True)
class Settings:
    """The settings of `suite_selfplay.load`, which both simulators follow."""

    name: str
    num_agents: int
    actions: Actions
    action_repeat: int
    strangers: str | None
    stranger_share: float
    mend_parking: bool

    @property
    def task(self) -> Task:
        return TASKS[self.name]

    @property
    def observation_space(self) -> Box:
        return Box(0.0, 1.0, (self.task.sensors.size + NUM_TOLL_FLAGS * self.task.has_toll,))

    @property
    def num_seats(self) -> int:
        """One agent may start at each step of the simulator, and takes no seat that another has just left."""
        return self.num_agents + self.action_repeat


@gin.configurable
@dataclass(frozen=True)
class SelfPlayTwin(TwinSettings):
    """Settings for training alone.

    Args:
        line_margin_m, car_margin_m, restart_share: as in `MetaDriveTwin`.
        failure_penalty: for a crash or leaving the road, on top of the task's own. It is multiplied by
            `create_environment.difficulty`.
        arrival_bonus: on top of the task's own.
        step_penalty: for each 0.1 s. Without it, waiting for ever costs nothing.
        speed_limit_m_per_s: a metre that is gained above it costs 3, where the task pays 1.
        must_keep_right: a car whose centre is left of its road has left that, even over a broken line.
    """

    line_margin_m: ShapesTraining[Margin] = 0.0
    car_margin_m: ShapesTraining[Margin] = 0.0
    failure_penalty: ShapesTraining[NonNegative] = 0.0
    arrival_bonus: ShapesTraining[NonNegative] = 0.0
    step_penalty: ShapesTraining[NonNegative] = 0.0
    speed_limit_m_per_s: ShapesTraining[Positive | None] = None
    must_keep_right: ShapesTraining[bool] = False
    restart_share: RestartShare = 0.0
