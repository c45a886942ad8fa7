"""What a driver can see. Each observer fills in a batch from a `State`, of whichever simulator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Protocol

import gin
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from envs.driving import snake_case_name
from envs.sim.scene import Scene, Surroundings, try_on_a_scene
from envs.sim.state import State
from framework.core.annotations import Range
from framework.core.errors import UserError
from framework.core.spaces import Arrays, leaf_spaces

# A compressed picture is mostly edges, so it grows with its side. Drivers in dense traffic give 12 to 27.
_STORED_BYTES_PER_ROW = 30

LEGENDS = {
    "bev": "route and lines, own past positions, and traffic now and at two earlier times",
    "vel": "latest speeds, or their changes and then the newest",
    "ego": "speed, acceleration, yaw rate, sideways speed, steering, throttle, both edges, lane offset, "
    "angle to the route, distance to the goal",
    "route": "bearing, direction and room to the right, from 4 to 52 m ahead",
    "lines": "distance to a solid line, along rays from ahead round to the left",
    "lanes": "nearness and speed ahead and behind: left, own and right lane",
    "cars": "a row for each, nearest first: presence, position, direction, length, velocity, position and "
    "velocity along the route, nearness",
}


class Observer(Protocol):
    space: Space
    trail_steps: int  # for which it needs the agents' past poses

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        """Fill in its entries of `out`, each [len(rows), ...]."""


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
            to a fraction of a pixel.
        traffic_steps_apart: the steps of 0.1 s between its three frames of traffic.
        align_past: draw past traffic round the car's present pose, and not round the pose that it had then.
            A standing car then lies still in all three frames, even while the ego turns.
    """

    def __init__(
        self,
        velocity_steps: Annotated[int, Range(1, 100)] = 1,
        resolution: Annotated[int, Range(16, 512)] = 84,
        range_m: Annotated[float, Range(5, 200)] = 30.0,
        look_ahead_m: Annotated[float, Range(0, 200)] = 0.0,
        smooth: bool = False,
        traffic_steps_apart: Annotated[int, Range(1, 10)] = 5,
        align_past: bool = False,
    ) -> None:
        from envs.sim import birdeye  # only a run that uses numba pays for its import

        picture = Box(0, 255, (birdeye.NUM_CHANNELS, resolution, resolution), np.uint8)
        self.space: Space = Dict({"bev": picture, "vel": Box(0.0, 1.0, (velocity_steps,))})
        self.trail_steps = max(birdeye.TRAIL_STEPS + 1, velocity_steps)  # the present is one of them
        self.stored_bytes = _STORED_BYTES_PER_ROW * resolution
        self._draw = birdeye.observe_birdeye
        self._style = float(range_m), float(look_ahead_m), bool(smooth), traffic_steps_apart, bool(align_past)

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        self._draw(state, rows, *self._style, out["bev"], out["vel"])


@gin.configurable
class ObjectsObservation:
    """The ego, the route ahead, the solid lines and the nearest cars, as numbers of about ±1.

    Args:
        num_cars: the rows of the table `cars`.
    """

    trail_steps = 0

    def __init__(self, num_cars: Annotated[int, Range(1, 100)] = 8) -> None:
        from envs.sim import objects

        self._objects = objects
        shapes = {**objects.SIZES, "cars": (num_cars, objects.NUM_CAR_FEATURES)}
        self.space: Space = Dict(
            {key: Box(-np.inf, np.inf, np.r_[it].tolist()) for key, it in shapes.items()}
        )

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        entries = self._objects.Objects
        self._objects.observe_objects(state, rows, entries(*(out[key] for key in entries._fields)))

    def sketch(self, state: State, row: int) -> dict[str, list[np.ndarray]]:
        """Return the observation as lines to draw, each with points of the form ahead + i·left of the ego."""
        return self._objects.sketch(observe_row(self, state, row))


class SceneObservation:
    """A user's function from a `Scene` to an array, [batch, ...], or to a dict of such.

    An array's entry has the function's name. A blank scene shows the shapes.
    """

    trail_steps = 0

    def __init__(self, function: Callable[[Scene], Any], setting: str) -> None:
        self._function, self._name = function, snake_case_name(function)
        shapes = []
        for size in (3, 5):  # two, as a row may happen to be as long as the batch
            entries = try_on_a_scene(self._entries, f"the observation '{self._name}'", setting, size)
            shapes.append({key: each.shape[1:] or (1,) for key, each in entries.items()})
            if (
                not entries
                or shapes[-1] != shapes[0]
                or any(it.shape[:1] != (size,) for it in entries.values())
            ):
                raise UserError(
                    f"the observation '{self._name}' must give arrays with a row for each environment, but "
                    f"for {size} it gave {[it.shape for it in entries.values()]}. Join columns along axis 1.",
                    setting,
                )
        self.space: Space = Dict({key: Box(-np.inf, np.inf, shape) for key, shape in shapes[0].items()})

    def observe_into(self, out: Arrays, state: State, rows: np.ndarray) -> None:
        for key, each in self._entries(scene_of(state, rows)).items():
            out[key][:] = each.reshape(out[key].shape)

    def _entries(self, scene: Scene) -> Arrays:
        result = self._function(scene)
        entries = result if isinstance(result, Mapping) else {self._name: result}
        return {key: np.asarray(each, np.float32) for key, each in entries.items()}


def scene_of(state: State, rows: np.ndarray) -> Scene:
    return Scene(state.seats.reshape(-1)[rows], lambda: surroundings_of(state, rows))


def surroundings_of(state: State, rows: np.ndarray, out: Surroundings | None = None) -> Surroundings:
    from envs.sim.surroundings import describe_surroundings

    describe_surroundings(state, rows, out := out or Surroundings.allocate(len(rows)))
    return out


def joined_space(spaces: Sequence[Space], setting: str) -> Space:
    """Return the one space, or the entries of several in a Dict."""
    entries = [each for space in spaces for each in leaf_spaces(space).items()]
    keys = [key for key, _ in entries]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise UserError(f"two observations have an entry '{twice}'. Give yours another name.", setting)
    return Dict(dict(entries)) if spaces[1:] else spaces[0]


def allocate(space: Space, size: int) -> Arrays:
    return {key: np.zeros((size, *(it.shape or ())), it.dtype) for key, it in leaf_spaces(space).items()}


def observe_row(observer: Observer, state: State, row: int) -> Arrays:
    observer.observe_into(out := allocate(observer.space, 1), state, np.array([row]))
    return {key: each[0] for key, each in out.items()}
