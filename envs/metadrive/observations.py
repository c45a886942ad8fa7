"""What the driver sees. Building one imports no simulator, so the trainer can learn the spaces cheaply."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Protocol

import gin
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from framework.core.annotations import Range
from framework.core.spaces import PLAIN_KEY, Arrays, entries_of, leaf_spaces

SPEED_UNIT = 100.0  # m/s
# A compressed picture is mostly edges, so it grows with its side. Drivers in dense traffic give 12 to 27.
_STORED_BYTES_PER_ROW = 30

Episodes = tuple[Any, Any, Any, np.ndarray]  # the twin's atlas, worlds and cars, and the rows to observe


class Observation(Protocol):
    """One way to see the simulator.

    Ours also serve the twin: `observe_into` fills in a batch from its episodes, and from their cars' poses
    over the latest `trail_steps` steps.
    """

    space: Space

    def reset(self, simulator: Any) -> None: ...

    def advance(self) -> None:
        """Called after each step of the simulator, also when the agent does not look."""

    def observe(self) -> Any: ...


@gin.configurable
class BirdEyeObservation:
    """The bird's-eye observation, a dict of `bev` and `vel`.

    `bev` is a uint8 picture from above with the car heading up, [5, resolution, resolution]. `vel` holds the
    latest speeds in units of 100 m/s, [velocity_steps], oldest first.

    Args:
        resolution: the picture's height and width in pixels.
        range_m: how far it reaches from its middle to each side.
        look_ahead_m: how far its middle lies ahead of the car.
        smooth: shade each pixel by the share of it that a shape covers, so that a small picture shows a gap
            to a fraction of a pixel. One kernel then draws it for MetaDrive and for the twin.
    """

    def __init__(
        self,
        velocity_steps: Annotated[int, Range(1, 100)] = 1,
        resolution: Annotated[int, Range(16, 512)] = 84,
        range_m: Annotated[float, Range(5, 200)] = 30.0,
        look_ahead_m: Annotated[float, Range(0, 200)] = 0.0,
        smooth: bool = False,
    ) -> None:
        from envs.metadrive.birdeye import NUM_CHANNELS, TRAIL_STEPS, BirdEyeView

        picture = Box(0, 255, (NUM_CHANNELS, resolution, resolution), np.uint8)
        self.space: Space = Dict({"bev": picture, "vel": Box(0.0, 1.0, (velocity_steps,))})
        self._extent_m, self.trail_steps = (
            (float(range_m), float(look_ahead_m)),
            max(TRAIL_STEPS, velocity_steps),
        )
        self.stored_bytes = _STORED_BYTES_PER_ROW * resolution
        self._is_smooth, self._view = smooth, BirdEyeView(resolution, range_m, look_ahead_m)
        self._speeds = deque([0.0] * velocity_steps, maxlen=velocity_steps)

    def reset(self, simulator: Any) -> None:
        if self._is_smooth:
            self._mirror = _mirror(simulator, self.trail_steps)
            return
        self._view.reset(simulator)
        self._ego = simulator.agent
        self._speeds.extend([self._speed()] * len(self._speeds))

    def advance(self) -> None:
        if self._is_smooth:
            self._mirror.advance()
            return
        self._view.advance()
        self._speeds.append(self._speed())

    def observe(self) -> dict[str, np.ndarray]:
        if self._is_smooth:
            return _observe_mirror(self, self._mirror)
        return {"bev": self._view.draw(), "vel": np.array(self._speeds, np.float32)}

    def observe_into(self, out: Arrays, episodes: Episodes, trails: np.ndarray) -> None:
        from envs.metadrive.twin.picture import observe_birdeye

        observe_birdeye(*episodes, trails, *self._extent_m, self._is_smooth, out["bev"], out["vel"])

    def _speed(self) -> float:
        return min(self._ego.speed / SPEED_UNIT, 1.0)


class StateObservation:
    """MetaDrive's own observation: 19 numbers on the car and its route, and 240 lidar rays."""

    trail_steps = 0

    def __init__(self) -> None:
        self.space: Space = Box(0.0, 1.0, (259,))

    def follow(self, config: Mapping[str, Any]) -> None:
        """Take the size that MetaDrive's options give it."""
        if config.keys() & {"vehicle_config", "random_agent_model"}:
            from metadrive.obs.state_obs import LidarStateObservation

            from envs.metadrive.simulator import Simulator

            stock = LidarStateObservation(Simulator.default_config().update(dict(config)))
            self.space = Box(0.0, 1.0, stock.observation_space.shape)

    def reset(self, simulator: Any) -> None:
        from metadrive.obs.state_obs import LidarStateObservation

        self._stock, self._ego = LidarStateObservation(simulator.config), simulator.agent

    def advance(self) -> None:
        """Do nothing, as this observation keeps no history."""

    def observe(self) -> np.ndarray:
        return self._stock.observe(self._ego)

    def observe_into(self, out: Arrays, episodes: Episodes, trails: np.ndarray) -> None:
        from envs.metadrive.twin.lidar import observe_state

        observe_state(*episodes, out[PLAIN_KEY])


@gin.configurable
class ObjectsObservation:
    """The ego, the route ahead, the solid lines and the nearest cars, as numbers of about ±1.

    One compiled kernel computes it for MetaDrive and for the twin.

    Args:
        num_cars: the rows of the table `cars`.
    """

    trail_steps = 0

    def __init__(self, num_cars: Annotated[int, Range(1, 100)] = 8) -> None:
        from envs.metadrive.twin import objects

        self._objects = objects
        self._shapes = {
            **{key: (size,) for key, size in objects.SIZES.items()},
            "cars": (num_cars, objects.NUM_CAR_FEATURES),
        }
        self.space: Space = Dict({key: Box(-np.inf, np.inf, shape) for key, shape in self._shapes.items()})

    def reset(self, simulator: Any) -> None:
        self._mirror = _mirror(simulator, self.trail_steps)

    def advance(self) -> None:
        self._mirror.advance()

    def observe(self) -> dict[str, np.ndarray]:
        self._mirror.copy_cars()
        return _observe_mirror(self, self._mirror)

    def observe_into(self, out: Arrays, episodes: Episodes, trails: np.ndarray) -> None:
        self._objects.observe_objects(*episodes, *(out[key] for key in self._shapes))

    def sketch(self) -> dict[str, list[np.ndarray]]:
        """Return the observation as lines to draw, each with points of the form ahead + i·left of the ego."""
        return self._objects.sketch(self.observe())  # anew, as a video also shows the steps between actions


class JoinedObservation:
    """The entries of several observations in one dict. That of 'State' is called 'observation'."""

    def __init__(self, parts: Sequence[Observation]) -> None:
        self.parts = list(parts)
        self.space: Space = Dict(
            {key: each for part in parts for key, each in leaf_spaces(part.space).items()}
        )

    def reset(self, simulator: Any) -> None:
        for part in self.parts:
            part.reset(simulator)

    def advance(self) -> None:
        for part in self.parts:
            part.advance()

    def observe(self) -> dict[str, np.ndarray]:
        return {
            key: each for part in self.parts for key, each in entries_of(part.space, part.observe()).items()
        }


OBSERVATIONS: dict[str, type[Observation]] = {
    "BirdEye": BirdEyeObservation,
    "State": StateObservation,
    "Objects": ObjectsObservation,
}


def parts_of(observation: Observation) -> list[Observation]:
    return observation.parts if isinstance(observation, JoinedObservation) else [observation]


def _mirror(simulator: Any, trail_steps: int) -> Any:
    from envs.metadrive.twin.mirror import Mirror

    return Mirror(simulator, trail_steps)


def _observe_mirror(observer: BirdEyeObservation | ObjectsObservation, mirror: Any) -> dict[str, np.ndarray]:
    spaces = leaf_spaces(observer.space)
    out = {key: np.empty((1, *(space.shape or ())), space.dtype) for key, space in spaces.items()}
    observer.observe_into(out, mirror.episodes, mirror.trails)
    return {key: each[0] for key, each in out.items()}
