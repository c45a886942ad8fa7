"""Puts the compiled physics into a highway-env task. Its scenes, rewards and endings stay its own code."""

import abc
import copyreg
import functools
from collections.abc import Callable
from typing import Any

from highway_env.envs.common.abstract import AbstractEnv
from highway_env.envs.intersection_env import IntersectionEnv

from envs.highway.fast.compiling import unsupported
from envs.highway.fast.observations import speed_up
from envs.highway.fast.road import advance, prepare


@functools.cache
def compiled_class(task: Any) -> Any:
    """Return a subclass of a task's class that steps with compiled code."""
    if task._simulate is not AbstractEnv._simulate:
        raise unsupported(f"{task.__name__}, which has a _simulate of its own")
    has_warm_up = getattr(task, "_make_vehicles", None) is IntersectionEnv._make_vehicles
    return _CompiledType(task.__name__, (_WarmUp if has_warm_up else CompiledStepping, task), {})


class _CompiledType(abc.ABCMeta):
    """No module holds a class of this type, so it is pickled as the call that makes it."""


copyreg.pickle(_CompiledType, lambda kind: (compiled_class, (kind.__bases__[1],)))


class CompiledStepping(AbstractEnv):  # type: ignore[misc]
    """A mixin for a task.

    Attributes:
        record_velocity: gets the ego's, as a complex number in m/s, after each tick but a decision's last.
    """

    record_velocity: Callable[[complex], None] | None = None

    def reset(self, **kwargs: Any) -> Any:
        result = super().reset(**kwargs)
        # No tick passes. But a scene is refused now, and workers will find the compiled code in the cache.
        advance(self.road, 0, 1 / self.config["simulation_frequency"])
        return result

    @property
    def road(self) -> Any:
        return self._road

    @road.setter
    def road(self, road: Any) -> None:
        if road is not None:
            prepare(road)
        self._road = road

    def define_spaces(self) -> None:
        super().define_spaces()
        speed_up(self.observation_type)
        if hasattr(self, "observation_type_parking"):  # from which parking takes its reward
            speed_up(self.observation_type_parking)

    def _simulate(self, action: Any = None) -> None:
        frequency = self.config["simulation_frequency"]
        num_ticks = int(frequency // self.config["policy_frequency"])
        if action is not None:
            self.action_type.act(action)
        velocities = advance(self.road, num_ticks, 1 / frequency)
        if self.record_velocity:
            for velocity in velocities[:-1, self.road.vehicles.index(self.vehicle)].tolist():
                self.record_velocity(velocity)
        self.steps += num_ticks


class _WarmUp(CompiledStepping):
    """The intersection lets its traffic run for seconds before it spawns the last cars of a scene.

    Those ticks are only counted, and then all run in one call.
    """

    _ticks_due = 0

    def _make_vehicles(self, *args: Any, **kwargs: Any) -> None:
        self.road.act, self.road.step = lambda: None, self._count_tick
        super()._make_vehicles(*args, **kwargs)
        del self.road.act, self.road.step

    def _count_tick(self, seconds: float) -> None:
        self._ticks_due += 1

    def _spawn_vehicle(self, *args: Any, **kwargs: Any) -> Any:
        if self._ticks_due:
            advance(self.road, self._ticks_due, 1 / self.config["simulation_frequency"])
            self._ticks_due = 0
        return super()._spawn_vehicle(*args, **kwargs)
